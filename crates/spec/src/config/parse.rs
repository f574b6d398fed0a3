//! Reading `sandtest.toml`. A table that has a module of its own is read there.

use super::network::parse_port;
use super::{
    Config, Env, Kubernetes, Network, Origins, Postgres, Ready, Run, Sandbox, Secret, Service, SetupStep,
    Suite, Tests,
};
use crate::node::{Entry, Kind, Node, Result, Table, parse_timeout};
use crate::pattern::Budget;
use crate::{Diagnostics, Invalid, limits, paths};

const TABLES: &[&str] = &[
    "sandbox",
    "env",
    "setup",
    "postgres",
    "services",
    "network",
    "secrets",
    "tests",
    "suites",
    "kubernetes",
];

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

    /// Tables with several items note an error for each in `errors`.
    fn read_table(&mut self, Entry { key, value: node, .. }: &Entry, errors: &mut Diagnostics) -> Result<()> {
        match &**key {
            "sandbox" => self.sandbox = Sandbox::read(node)?,
            "env" => self.env = Env::read(node)?,
            "setup" => {
                let steps = node.list().map_err(|error| error.help("start each step with `[[setup]]`"))?;
                self.setup = steps.iter().filter_map(|step| errors.keep(setup_step(step))).collect();
            }
            "postgres" => self.postgres = Some(Postgres::read(node)?),
            "services" => {
                let patterns = Budget::of(limits::PATTERN_MIB);
                self.services = node
                    .entries()?
                    .iter()
                    .filter_map(|entry| errors.keep(service(entry, &patterns)))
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
            _ => self.tests = Tests::read(node)?,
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
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let argument = |node: &Node| match node.scalar()? {
            text if text.contains('\0') => node.word(),
            text => Ok(text.to_owned()),
        };
        match &node.kind {
            Kind::List(items) => {
                items.first().ok_or_else(|| node.error("a command needs a program"))?.word()?;
                node.each(argument).map(Self::Args)
            }
            Kind::Null | Kind::Map(_) => Err(node.expected("a command, as text or a list of arguments")),
            _ => node.word().map(Self::Shell),
        }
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
    cached_command(node, node.table(&["run", "cwd", "env", "timeout", "inputs", "postgres"])?)
}

pub(super) fn cached_command(node: &Node, table: Table<'_>) -> Result<SetupStep> {
    let default = SetupStep::new(Run::read(table.required("run")?)?, node.span.folder());
    Ok(SetupStep {
        cwd: table.optional("cwd", Node::path)?.unwrap_or(default.cwd),
        env: table.or_default("env", Env::read)?,
        timeout: table.optional("timeout", |node| node.parse(parse_timeout))?.unwrap_or(default.timeout),
        inputs: table.optional("inputs", |node| node.each(glob))?,
        postgres: table.or_default("postgres", Node::bool)?,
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

fn service(entry: &Entry, patterns: &Budget) -> Result<(String, Service)> {
    let (name, node) = (table_name(entry, "service")?, &entry.value);
    let table = node.table(&["run", "cwd", "env", "env_file", "port", "ready", "after", "timeout"])?;
    let port = table.optional("port", |node| node.parse(parse_port))?;
    let default = Service::new(Run::read(table.required("run")?)?, node.span.folder(), port);
    let service = Service {
        cwd: table.optional("cwd", Node::path)?.unwrap_or(default.cwd),
        env: table.or_default("env", Env::read)?,
        env_file: table.optional("env_file", Node::path)?,
        port,
        ready: table.optional("ready", |node| ready(node, port, patterns))?.unwrap_or(default.ready),
        after: table.or_default("after", |node| node.one_or_more().iter().map(Node::word).collect())?,
        timeout: table.optional("timeout", |node| node.parse(parse_timeout))?.unwrap_or(default.timeout),
        run: default.run,
    };
    Ok((name, service))
}

fn ready(node: &Node, port: Option<u16>, patterns: &Budget) -> Result<Ready> {
    match &node.kind {
        Kind::Map(_) => {
            let Entry { key, value, .. } = node.table(&["log", "run"])?.exactly_one(&["log", "run"])?;
            if &**key == "log" {
                value.parse(|text| patterns.spend(|| text.parse())).map(Ready::Log)
            } else {
                Run::read(value).map(Ready::Run)
            }
        }
        Kind::Text(path) if path.starts_with('/') && path.parse::<http::uri::PathAndQuery>().is_ok() => {
            match port {
                Some(_) => Ok(Ready::Http(path.to_string())),
                None => Err(node.error("a `ready` path needs a `port` to ask it on")),
            }
        }
        _ => {
            Err(node
                .expected("a path such as \"/healthz\", `{ log = \"REGEX\" }` or `{ run = \"COMMAND\" }`"))
        }
    }
}
