//! Reading one step: finding its kind, and the keys that all kinds share.

use std::sync::Arc;

use jiff::Timestamp;
use sandtest_spec::read::{Entry, Names, Node, Result, Scope, Shape, Table, either, parse_timeout, shorten};
use sandtest_spec::schema::{Key, any_of, anything, duration, key, table, text};
use sandtest_spec::{Diagnostic, Diagnostics, Invalid, Matcher, Span};
use serde_json::Value;

use super::{Bindings, Defaults, FlowCall, KINDS, Kind, StackState, Step, capture};

const COMMON_KEYS: &[Key] = &[
    key("expect", "An example of the result", anything),
    key("capture", "Values to keep for later steps, by name", capture::schema),
    key("timeout", "How long it may take", duration),
    key("within", "Repeat it for this long until it passes", duration),
    key("for", "It must hold for this long", duration),
    key("name", "What reports call it", text),
    key("as", "The user whose cookies and captures it has", text),
];

/// A checked step that may still hold variables.
#[derive(Clone, Debug)]
pub(crate) struct StepTemplate {
    /// The step as typed, on one line: `GET /items/${id}`, `sql: select 1`.
    pub title: String,
    /// The value of its `request`, `sql` or other main key.
    pub span: Span,
    /// The `use` steps that lead to it, outermost first.
    pub calls: Vec<Arc<FlowCall>>,
    node: Node,
    defaults: Arc<Defaults>,
}

impl StepTemplate {
    /// The step as it was typed, with its file's default headers and service.
    pub fn as_typed(&self) -> Value {
        let mut step = self.node.to_json();
        self.defaults.add_to(&mut step);
        step
    }

    /// Finds every mistake that shows before the variables have their values.
    pub fn read(
        scope: &Scope<'_>,
        node: &Node,
        defaults: &Arc<Defaults>,
        declared: Declared<'_>,
    ) -> Result<Self> {
        let span = read([scope; 2], node, defaults, declared, None)?.span;
        let (kind, main, table) = classify(node)?;
        let text = |part: &Node| part.scalar().map_or_else(|_| part.to_json().to_string(), str::to_owned);
        let parts: Vec<_> = main.one_or_more().iter().map(text).collect();
        let words: Vec<_> = parts.iter().flat_map(|part| part.split_whitespace()).collect();
        let title = format!("{}{}", kind.title_prefix, shorten(&words.join(" "), 100));
        let title =
            table.optional("name", Node::non_blank_text)?.map_or(title, |name| shorten(&name, 100).into());
        Ok(Self { title, span, calls: Vec::new(), node: node.clone(), defaults: defaults.clone() })
    }

    /// The step as one of the flows `calls`.
    pub fn within(self, calls: &[Arc<FlowCall>]) -> Self {
        Self { calls: calls.to_vec(), ..self }
    }

    /// Puts the variables and the file's `defaults` in. It fails only where a variable's value
    /// does not suit its place, such as an object in a header.
    pub fn resolve(&self, bindings: &mut Bindings) -> Result<Step, Diagnostics> {
        let checked_already = Declared { stubs: None, streams: None, is_test_variable: &|_| false };
        let user = bindings.enter(&self.calls, self.node.get("as"))?;
        let (scope, own) = (bindings.scope(&user), bindings.own_scope(&user));
        let step = read([&scope, &own], &self.node, &self.defaults, checked_already, Some(&bindings.stack))?;
        Ok(Step { user, ..step })
    }
}

/// The names that the file has declared before a step. `None` allows any name.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'a> {
    pub stubs: Option<&'a Names>,
    pub streams: Option<&'a Names>,
    /// Whether a variable is the test's own, and so in no command's environment.
    pub is_test_variable: &'a dyn Fn(&str) -> bool,
}

/// The input to the reader of a kind of step.
pub(super) struct Input<'a> {
    pub scope: &'a Scope<'a>,
    /// The same without what other users have captured.
    pub own_scope: &'a Scope<'a>,
    /// The whole step, whose keys have been checked.
    pub table: Table<'a>,
    /// The value of its main key.
    pub main: &'a Node,
    pub defaults: &'a Defaults,
    pub declared: Declared<'a>,
    /// `None` while the file is checked.
    pub stack: Option<&'a StackState>,
    expect_keys: &'static [Key],
}

impl<'a> Input<'a> {
    /// The time on the stack's clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.stack.map(|stack| stack.clock_offset).unwrap_or_default()
    }

    /// The step's `expect`, which it may leave out.
    pub fn expect(&self) -> Result<Option<Table<'a>>> {
        self.table.optional("expect", |node| node.table(self.expect_keys))
    }

    /// The matcher at `key` of `expect`, if it is there.
    pub fn matcher(&self, key: &str, shape: Shape) -> Result<Option<Matcher>> {
        match self.expect()? {
            Some(table) => table.optional(key, |node| self.scope.matcher(node, shape)),
            None => Ok(None),
        }
    }

    /// Fails if the step has one of `keys`, which it cannot take for the reason `why`.
    pub fn refuse(&self, keys: &[&str], why: &str) -> Result<()> {
        let entry = keys.iter().find_map(|key| self.table.entry(key));
        entry.map_or(Ok(()), |entry| Err(entry.error(format!("{why}, so it takes no `{}`", entry.key))))
    }

    /// `settings`, unless the configuration lacks the table `name` that they are from.
    pub fn resource<T>(&self, name: &str, settings: Option<T>) -> Result<T> {
        let help = || format!("add a `[{name}]` table to sandtest.toml");
        settings.ok_or_else(|| self.main.error(format!("the stack has no `{name}`")).help(help()))
    }

    /// The main key's value, which must name a service or a resource.
    pub fn service_or_resource(&self) -> Result<String> {
        let config = &self.defaults.config;
        let names =
            config.services.keys().cloned().chain(config.resources().map(|it| it.name.into())).collect();
        let name = self.scope.text(self.main)?;
        let known = if self.scope.is_unresolved(self.main) { None } else { Some(&names) };
        check_declared(self.main, name, "service", known, "add it to sandtest.toml")
    }

    /// The main key's value, which must be among `names`. `advice` says how to declare the first `what`.
    pub fn declared_name(&self, what: &str, names: Option<&Names>, advice: &str) -> Result<String> {
        check_declared(self.main, self.main.non_blank_text()?, what, names, advice)
    }
}

/// Returns `name`, which is written at `node`, if it is among `names`.
pub(super) fn check_declared(
    node: &Node,
    name: String,
    what: &str,
    names: Option<&Names>,
    advice: &str,
) -> Result<String> {
    let names = match names {
        Some(names) if !names.contains(&name) => names,
        _ => return Ok(name),
    };
    let unknown = Invalid::unknown(what, &name, names.iter().map(String::as_str));
    Err(if names.is_empty() { unknown.help(advice) } else { unknown }.at(&node.span))
}

/// The JSON Schema of a step.
pub(crate) fn schema() -> Value {
    let steps = KINDS.iter().map(|kind| {
        let mut step = table(&[&[kind.main], kind.keys, COMMON_KEYS].concat());
        let expect = &mut step["properties"]["expect"];
        let description = expect["description"].take();
        *expect = table(kind.expect);
        expect["description"] = description;
        step
    });
    any_of(steps.chain([table(FlowCall::KEYS)]))
}

fn read(
    [scope, own_scope]: [&Scope<'_>; 2],
    node: &Node,
    defaults: &Defaults,
    declared: Declared<'_>,
    stack: Option<&StackState>,
) -> Result<Step> {
    let (kind, main, table) = classify(node)?;
    let action = (kind.read)(&Input {
        scope,
        own_scope,
        table,
        main,
        defaults,
        declared,
        stack,
        expect_keys: kind.expect,
    })?;
    let duration = |key| table.optional(key, |node| scope.parse(node, "1s", parse_timeout));
    Ok(Step {
        within: duration("within")?,
        hold: duration("for")?.filter(|_| !action.watches()),
        user: table.optional("as", |node| scope.text(node))?,
        captures: table.or_default("capture", |node| capture::read_all(scope, node, &*action))?,
        action,
        span: main.span.clone(),
        timeout: defaults.timeout(scope, table.get("timeout"))?,
    })
}

/// Finds the step's kind and the value of its main key, and checks its other keys against that kind.
fn classify(node: &Node) -> Result<(&'static Kind, &Node, Table<'_>)> {
    let entries = node.entries().map_err(|_| node.expected("a step, such as `request: GET /items`"))?;
    let main_keys: Vec<_> = KINDS.iter().map(|kind| kind.main).collect();
    let present: Vec<_> = KINDS.iter().filter(|kind| node.get(kind.main.name).is_some()).collect();
    let candidates = if present.is_empty() { KINDS.iter().collect() } else { present.clone() };
    let keys: Vec<_> = candidates.iter().flat_map(|kind| kind.keys).chain(COMMON_KEYS).copied().collect();
    if let Some(unknown) = entries.iter().find(|entry| !has(&keys, entry) && !has(&main_keys, entry)) {
        return Err(unknown_key(unknown, if present.is_empty() { &main_keys } else { &keys }));
    }
    let table = node.table(&[&*keys, &main_keys].concat())?;
    let main = table.exactly_one(&Vec::from_iter(main_keys.iter().map(|key| key.name)))?;
    Ok((present[0], &main.value, table))
}

fn has(keys: &[Key], entry: &Entry) -> bool {
    keys.iter().any(|key| *key.name == *entry.key)
}

fn unknown_key(entry: &Entry, allowed: &[Key]) -> Diagnostic {
    let (key, allowed) = (&*entry.key, allowed.iter().map(|key| key.name));
    if let Some(kind) = KINDS.iter().find(|kind| has(kind.keys, entry)) {
        entry
            .error(format!("only a `{}` step takes `{key}`", kind.main.name))
            .help(format!("this one takes {}", either(allowed)))
    } else if KINDS.iter().any(|kind| has(kind.expect, entry)) {
        entry.error(format!("`{key}` belongs under `expect`"))
    } else {
        Invalid::unknown("key", key, allowed).at(&entry.key_span)
    }
}
