//! Reading `sandtest.toml`. A table that has a module of its own is read there.

use serde_json::{Value, json};

use super::{
    Config, Env, Kubernetes, Mongodb, Mysql, Network, Origins, Postgres, Rabbitmq, Run, S3, Sandbox, Secret,
    Service, SetupStep, Suite, Tests, Valkey, kubernetes, mongodb, mysql, network, postgres, rabbitmq, s3,
    sandbox, service, suites, testing, valkey,
};
use crate::node::{Entry, Kind, Node, Result, Table, parse_timeout};
use crate::pattern::PatternBudget;
use crate::schema::{
    Key, any_of, boolean, document, duration, key, list, map, named, one_or_more, required, string, strings,
    table, text,
};
use crate::{Diagnostics, Invalid, limits, paths};

const TABLES: &[Key] = &[
    key("sandbox", "What the sandbox is made of", || table(sandbox::KEYS)),
    key("env", "Variables for every command", || named("env")),
    key("setup", "Steps that run in order before anything starts; what they write is cached", || {
        list(table(SETUP_STEP))
    }),
    key("postgres", "Run a Postgres server", || table(postgres::KEYS)),
    key("mysql", "Run a MySQL server", || table(mysql::KEYS)),
    key("mongodb", "Run a MongoDB server", || table(mongodb::KEYS)),
    key("valkey", "Run a Valkey server, which clients of Redis work with too", || table(valkey::KEYS)),
    key("s3", "Run an object store that speaks S3's protocol", || table(s3::KEYS)),
    key("rabbitmq", "Run a RabbitMQ broker", || table(rabbitmq::KEYS)),
    key("services", "Long-running processes, by name", || map(table(service::KEYS))),
    key("network", "What may leave the sandbox and come in", || table(network::KEYS)),
    key("secrets", "Variables whose real values never enter the sandbox", || {
        map(table(network::SECRET_KEYS))
    }),
    key("tests", "Where the tests are and how they run", || table(testing::KEYS)),
    key("suites", "Other test runners that run in the stack, by name", || map(table(suites::KEYS))),
    key("kubernetes", "Where and how pods run, when the backend is kubernetes", || table(kubernetes::KEYS)),
];

pub(super) const RUN: Key = required("run", "A script for sh -c, or a list of arguments", || named("run"));
pub(super) const CWD: Key = key("cwd", "The folder that it runs in", string);
pub(super) const ENV: Key = key("env", "Its own variables", || named("env"));
pub(super) const TIMEOUT: Key = key("timeout", "How long it may take; 15m by default", duration);
const INPUTS: Key = key("inputs", "Globs of files that it depends on, besides those it reads", strings);

pub(super) const CACHED_COMMAND: &[Key] = &[RUN, CWD, ENV, TIMEOUT, INPUTS];
const SETUP_STEP: &[Key] = &[
    RUN,
    CWD,
    ENV,
    TIMEOUT,
    INPUTS,
    key("postgres", "Give the step an empty scratch database and psql", boolean),
    key("pass_env", "Globs for the entries of [env] that it gets; all by default", strings),
    key("portable", "Run it at /workspace, so that other checkouts can use its result", boolean),
];

pub(crate) fn schema() -> Value {
    let definitions = json!({
        "env": map(text()),
        "run": one_or_more(text()),
        "sql": one_or_more(any_of([string(), table(CACHED_COMMAND)])),
    });
    document("sandtest.toml", TABLES, definitions)
}

impl Config {
    pub(crate) fn read(root: &Node) -> Result<Self, Diagnostics> {
        root.table(TABLES)?;
        let mut config = Self::new(root.span.folder());
        let mut errors = Diagnostics::default();
        for entry in root.entries()? {
            let read = config.read_table(entry, &mut errors);
            errors.keep(read);
            config.origins.record(&entry.key, &entry.value);
        }
        errors.or_ok(config)?.finish()
    }

    /// Reads one top-level table. A table with several items adds each item's error to `errors`.
    fn read_table(&mut self, Entry { key, value: node, .. }: &Entry, errors: &mut Diagnostics) -> Result<()> {
        match &**key {
            "sandbox" => self.sandbox = Sandbox::read(node)?,
            "env" => self.env = Env::read(node)?,
            "setup" => {
                let steps = node.list().map_err(|error| error.help("start each step with `[[setup]]`"))?;
                self.setup = steps.iter().filter_map(|step| errors.keep(setup_step(step))).collect();
            }
            "postgres" => self.postgres = Some(Postgres::read(node)?),
            "mysql" => self.mysql = Some(Mysql::read(node)?),
            "mongodb" => self.mongodb = Some(Mongodb::read(node)?),
            "valkey" => self.valkey = Some(Valkey::read(node)?),
            "s3" => self.s3 = Some(S3::read(node)?),
            "rabbitmq" => self.rabbitmq = Some(Rabbitmq::read(node)?),
            "services" => {
                let patterns = PatternBudget::of(limits::PATTERN_MIB);
                self.services = node
                    .entries()?
                    .iter()
                    .filter_map(|entry| errors.keep(Service::read(entry, &patterns)))
                    .collect()
            }
            "kubernetes" => self.kubernetes = Kubernetes::read(node)?,
            "network" => self.network = Network::read(node)?,
            "secrets" => {
                self.secrets =
                    node.entries()?.iter().filter_map(|entry| errors.keep(Secret::read(entry))).collect()
            }
            "suites" => {
                self.suites = node.entries()?.iter().filter_map(|it| errors.keep(Suite::read(it))).collect()
            }
            "tests" => self.tests = Tests::read(node)?,
            other => unreachable!("`{other}` is in `TABLES` and has no reader"),
        }
        Ok(())
    }
}

impl Origins {
    fn record(&mut self, key: &str, node: &Node) {
        self.0.insert(key.to_owned(), node.span.clone());
        for entry in node.entries().unwrap_or_default() {
            self.record(&format!("{key}.{}", entry.key), &entry.value);
        }
        for (index, item) in node.list().unwrap_or_default().iter().enumerate() {
            self.record(&format!("{key}.{index}"), item);
        }
    }
}

impl Run {
    /// Reads a script, or a list of arguments.
    pub fn read(node: &Node) -> Result<Self> {
        match &node.kind {
            Kind::List(items) => {
                items.first().ok_or_else(|| node.error("a command needs a program"))?.non_blank_text()?;
                node.each(argument).map(Self::Args)
            }
            Kind::Null | Kind::Map(_) => Err(node.expected("a command, as text or a list of arguments")),
            _ => node.non_blank_text().map(Self::Shell),
        }
    }
}

pub(super) fn argument(node: &Node) -> Result<String> {
    match node.scalar()? {
        text if text.contains('\0') => node.non_blank_text(),
        text => Ok(text.to_owned()),
    }
}

pub(super) fn glob(node: &Node) -> Result<String> {
    node.parse(|text| {
        paths::parse(text)?;
        match globset::Glob::new(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(error) => Err(Invalid::new(format!("not a glob: {}", error.kind()))),
        }
    })
}

fn setup_step(node: &Node) -> Result<SetupStep> {
    cached_command(node, node.table(SETUP_STEP)?)
}

pub(super) fn cached_command(node: &Node, table: Table<'_>) -> Result<SetupStep> {
    let default = SetupStep::new(Run::read(table.required("run")?)?, node.span.folder());
    Ok(SetupStep {
        cwd: table.optional("cwd", Node::path)?.unwrap_or(default.cwd),
        env: table.or_default("env", Env::read)?,
        timeout: table.optional("timeout", |node| node.parse(parse_timeout))?.unwrap_or(default.timeout),
        inputs: table.optional("inputs", |node| node.each(glob))?,
        postgres: table.or_default("postgres", Node::bool)?,
        pass_env: table.optional("pass_env", |node| node.each(glob))?,
        portable: table.or_default("portable", Node::bool)?,
        run: default.run,
    })
}

/// The name in `[services.NAME]` or `[suites.NAME]`.
pub(super) fn table_name(entry: &Entry, kind: &str) -> Result<String> {
    let Entry { key: name, value: node, .. } = entry;
    if !node.is_map() {
        return Err(node
            .expected(&format!("a {kind}'s table"))
            .help(format!("start each {kind} with `[{kind}s.NAME]`")));
    }
    let is_plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
    if name.is_empty() || name.starts_with('-') || name.len() > 63 || !name.chars().all(is_plain) {
        return Err(entry
            .error(format!("`{name}` is not a name for a {kind}"))
            .help("use up to 63 letters, digits, `_` and `-`"));
    }
    Ok(name.to_string())
}
