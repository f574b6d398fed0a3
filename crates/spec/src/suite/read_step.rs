//! Reading one step.

use super::defaults::Defaults;
use super::read_expect::{self, Expect};
use super::{Action, Calls, Command, Mail, Sql, Step, Stream, capture, read_request};
use crate::config::{Env, Run};
use crate::matcher::Shape;
use crate::node::{Entry, Node, Result, Table, parse_timeout};
use crate::scope::Scope;
use crate::template::Template;
use crate::text::{either, shorten};
use crate::{Diagnostic, Invalid};

/// Each kind of step, with the keys that only it takes.
const KINDS: &[(&str, &[&str])] = &[
    (
        "request",
        &[
            "headers",
            "query",
            "basic",
            "service",
            "follow",
            "open",
            "json",
            "form",
            "multipart",
            "body",
            "file",
        ],
    ),
    ("stream", &[]),
    ("sql", &["params", "role", "claims"]),
    ("run", &["env", "stdin"]),
    ("calls", &[]),
    ("mail", &[]),
];
const COMMON_KEYS: &[&str] = &["expect", "capture", "timeout", "within"];
const EXPECT_KEYS: &[&str] = &[
    "status",
    "events",
    "no_events",
    "ends",
    "rows",
    "count",
    "error",
    "exit",
    "stdout",
    "stderr",
    "requests",
    "messages",
];

pub(super) fn read(scope: &Scope<'_>, node: &Node, defaults: &Defaults) -> Result<Step> {
    let (Entry { key: kind, value: main, .. }, table) = classify(node)?;
    let action = match &**kind {
        "request" => Action::Request(Box::new(read_request::read(scope, table, main, defaults)?)),
        "stream" => Action::Stream(Stream {
            name: main.word()?,
            expect: read_expect::stream(scope, table.required("expect")?)?,
        }),
        "sql" if defaults.config.postgres.is_none() => {
            return Err(main
                .error("there is no database to run this on")
                .help("add a `[postgres]` table to sandtest.toml"));
        }
        "sql" => Action::Sql(sql(scope, table, main)?),
        "run" => Action::Run(command(scope, table, main)?),
        "calls" => Action::Calls(calls(scope, table, main)?),
        _ => Action::Mail(mail(scope, table, main)?),
    };
    Ok(Step {
        captures: table.or_default("capture", |node| capture::read_all(scope, node, &action))?,
        action,
        span: main.span.clone(),
        timeout: defaults.timeout(scope, table.get("timeout"))?,
        within: table.optional("within", |node| scope.parse(node, "1s", parse_timeout))?,
    })
}

/// Finds the key that says what kind of step this is, and checks the others against that kind.
pub(super) fn classify(node: &Node) -> Result<(&Entry, Table<'_>)> {
    let entries = node.entries().map_err(|_| node.expected("a step, such as `request: GET /items`"))?;
    let kinds: Vec<_> = KINDS.iter().map(|&(kind, _)| kind).collect();
    let present = KINDS.iter().filter(|(kind, _)| node.get(kind).is_some());
    let mut keys: Vec<_> = present.flat_map(|(_, keys)| keys.iter().copied()).collect();
    let has_kind = kinds.iter().any(|kind| node.get(kind).is_some());
    if !has_kind {
        keys.extend(KINDS.iter().flat_map(|(_, keys)| *keys));
    }
    keys.extend(COMMON_KEYS);
    if let Some(stray) =
        entries.iter().find(|entry| !keys.contains(&&*entry.key) && !kinds.contains(&&*entry.key))
    {
        return Err(stray_key(stray, if has_kind { &keys } else { &kinds }));
    }
    let table = node.table(&[keys, kinds.clone()].concat())?;
    Ok((table.exactly_one(&kinds)?, table))
}

fn stray_key(entry: &Entry, keys: &[&str]) -> Diagnostic {
    let key = &*entry.key;
    if EXPECT_KEYS.contains(&key) {
        entry.error(format!("`{key}` belongs under `expect`"))
    } else if let Some((kind, _)) = KINDS.iter().find(|(_, keys)| keys.contains(&key)) {
        entry
            .error(format!("only a `{kind}` step takes `{key}`"))
            .help(format!("this one takes {}", either(keys.iter().copied())))
    } else {
        Invalid::unknown("key", key, keys.iter().copied()).at(&entry.key_span)
    }
}

/// The step as typed, on one line.
pub(super) fn title(Entry { key: kind, value, .. }: &Entry) -> String {
    let words =
        value.one_or_more().iter().flat_map(|part| part.scalar().unwrap_or_default().split_whitespace());
    let text = words.collect::<Vec<_>>().join(" ");
    let text = shorten(&text, 100);
    if &**kind == "request" { text.into_owned() } else { format!("{kind}: {text}") }
}

fn sql(scope: &Scope<'_>, table: Table<'_>, main: &Node) -> Result<Sql> {
    let text = main.word()?;
    if let Some((span, name)) = scope.variable_in(main) {
        return Err(Diagnostic::new("variables are not put into SQL", span)
            .help(format!("write `$1` here, and add `params: [\"${{{name}}}\"]`")));
    }
    let expect = Expect::new(scope, table.get("expect"), &["rows", "count", "error"])?;
    if let Some(table) = expect.table {
        table.keep_apart(&["error"], &["rows", "count"], "a statement that fails has no rows")?;
    }
    Ok(Sql {
        text,
        params: table.or_default("params", |node| node.each(|param| scope.json(param)))?,
        role: table.optional("role", |node| node.word().and_then(|_| scope.text(node)))?,
        claims: table.optional("claims", |node| scope.object(node))?,
        rows: expect.matcher("rows", Shape::ROWS)?,
        count: expect.matcher("count", Shape::Integer)?,
        error: expect.matcher("error", Shape::Text)?,
    })
}

fn command(scope: &Scope<'_>, table: Table<'_>, main: &Node) -> Result<Command> {
    let run = Run::read(main)?;
    let variable = |entry: &Entry| match scope.text(&entry.value)? {
        value if value.contains('\0') => Err(entry.value.error("a variable cannot hold a zero character")),
        value => Ok((entry.key_node().parse(Env::check_name)?, value)),
    };
    let env: Vec<_> = table.or_default("env", |node| node.entries()?.iter().map(variable).collect())?;
    let expect = Expect::new(scope, table.get("expect"), &["exit", "stdout", "stderr", "json"])?;
    Ok(Command {
        run,
        env,
        stdin: table.optional("stdin", |node| scope.text(node))?,
        exit: expect.matcher("exit", Shape::Integer)?,
        stdout: expect.matcher("stdout", Shape::Text)?,
        stderr: expect.matcher("stderr", Shape::Text)?,
        json: expect.matcher("json", Shape::Any)?,
    })
}

/// Refuses a test's own variable in a command, where the shell would silently make it empty.
pub(super) fn check_command(node: &Node, is_test_variable: impl Fn(&str) -> bool) -> Result<()> {
    for part in node.get("run").map(Node::one_or_more).unwrap_or_default() {
        let script = part.scalar()?;
        let is_set = |name: &str| {
            node.get("env").is_some_and(|env| env.get(name).is_some()) || script.contains(&format!("{name}="))
        };
        if let Some(name) = Template::names_in(script).find(|name| is_test_variable(name) && !is_set(name)) {
            return Err(Diagnostic::new(
                "a test's variables are not put into a command",
                part.span.narrow(&format!("${{{name}}}")),
            )
            .help(format!("pass it to the shell with `env: {{ {name}: \"${{{name}}}\" }}`")));
        }
    }
    Ok(())
}

fn calls(scope: &Scope<'_>, table: Table<'_>, main: &Node) -> Result<Calls> {
    let expect = Expect::new(scope, table.get("expect"), &["count", "requests"])?;
    Ok(Calls {
        stub: main.word()?,
        count: expect.matcher("count", Shape::Integer)?,
        requests: expect.matcher("requests", Shape::REQUESTS)?,
    })
}

fn mail(scope: &Scope<'_>, table: Table<'_>, main: &Node) -> Result<Mail> {
    // A mistyped address would satisfy `count: 0` whatever the app did.
    let address = |text: &str| match text.split_once('@') {
        Some((user, domain)) if !user.is_empty() && !domain.is_empty() && !text.contains([' ', '<', '>']) => {
            Ok(text.to_owned())
        }
        _ => Err(Invalid::new(format!("`{text}` is not a mail address"))),
    };
    let expect = Expect::new(scope, table.get("expect"), &["count", "messages"])?;
    Ok(Mail {
        address: scope.parse(main, "a@b", address)?,
        count: expect.matcher("count", Shape::Integer)?,
        messages: expect.matcher("messages", Shape::MESSAGES)?,
    })
}
