//! `[services.NAME]`.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::network::parse_port;
use super::parse::{CWD, ENV, argument, glob, table_name};
use super::{Env, HostPattern, Image, Run, hosts};
use crate::Pattern;
use crate::node::{Entry, Kind, Node, Result, Table, parse_timeout};
use crate::pattern::PatternBudget;
use crate::schema::{
    Key, any_of, boolean, duration, integer, key, list, named, one_of, one_or_more, string, table, text,
};

pub(super) const KEYS: &[Key] = &[
    key("run", "A script for sh -c, or a list of arguments; by default its image's command", || named("run")),
    key("image", "An image of its own", string),
    key("args", "Arguments for its image's ENTRYPOINT, in place of the CMD", || list(text())),
    key("user", "Who it runs as in its image", text),
    hosts::KEY,
    CWD,
    ENV,
    key("env_file", "A dotenv file", string),
    key("port", "Where it listens; also given to it as PORT", integer),
    key("scheme", "What it speaks on its port; http by default", || one_of(Scheme::NAMES)),
    key("ready", "A path whose status is below 400, a log line or a command", || {
        any_of([string(), table(READY)])
    }),
    key("after", "Services that must be ready first", || one_or_more(string())),
    key("timeout", "How long to wait for it; 60s by default", duration),
    key("preload", "For Python: keep its libraries imported from one start to the next", boolean),
    key("collect", "Globs of the files that `test --artifacts` copies out once it has ended", || {
        one_or_more(string())
    }),
];
const READY: &[Key] = &[
    key("log", "A regular expression for a line of its output", string),
    key("run", "A command that succeeds once it is ready", || named("run")),
];

/// A long-running process.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// The command. `None` comes only with an `image`, and means that image's own command.
    pub run: Option<Run>,
    /// An image that it runs in, in place of the sandbox's.
    pub image: Option<ServiceImage>,
    /// The names that lead to it, besides its own.
    pub hosts: Vec<HostPattern>,
    /// Where it runs; by default [`Config::dir`].
    pub cwd: PathBuf,
    /// Its own variables.
    pub env: Env,
    /// A dotenv file on the host, for [`Loader::env_file`](crate::Loader::env_file).
    pub env_file: Option<PathBuf>,
    /// Where it listens; also given to it as `PORT`.
    pub port: Option<u16>,
    /// What it speaks there.
    pub scheme: Scheme,
    /// How to tell that it is ready.
    pub ready: Ready,
    /// Other services that must be ready first. Resources always are.
    pub after: Vec<String>,
    /// How long to wait for it to be ready.
    pub timeout: Duration,
    /// Whether a Python process that has imported its libraries is kept for later starts.
    pub preload: bool,
    /// Globs of the files to copy out after each clean end. They start from `cwd`.
    pub collect: Vec<String>,
}

/// What a service speaks on its port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// HTTP/1.1.
    #[default]
    Http,
    /// The same in TLS, with any certificate.
    Https,
    /// HTTP/2 without TLS.
    H2c,
}

impl Scheme {
    const NAMES: &[(&str, Self)] = &[("http", Self::Http), ("https", Self::Https), ("h2c", Self::H2c)];

    /// The URL of a service on `port`, with no path.
    pub fn origin(self, port: u16) -> String {
        format!("{}://localhost:{port}", if self == Self::Https { "https" } else { "http" })
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A service's own image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceImage {
    /// Never [`Image::Host`].
    pub source: Image,
    /// Replaces the image's `CMD`. It never comes with a `run`.
    pub args: Option<Vec<String>>,
    /// In the form of an image's `USER`.
    pub user: Option<String>,
}

/// How to tell that a service is ready. `Port` and `Http` come only with a port.
#[derive(Clone, Debug, PartialEq)]
pub enum Ready {
    /// It has been started.
    AtOnce,
    /// Its port accepts a connection.
    Port,
    /// A request for this path gets a status below 400.
    Http(String),
    /// A line of its output matches.
    Log(Pattern),
    /// This command exits with 0.
    Run(Run),
}

impl Service {
    pub(super) fn read(entry: &Entry, patterns: &PatternBudget) -> Result<(String, Self)> {
        let (name, node) = (table_name(entry, "service")?, &entry.value);
        let table = node.table(KEYS)?;
        let (port, image) = (table.optional("port", |node| node.parse(parse_port))?, image(table)?);
        let run = if image.is_some() { table.get("run") } else { Some(table.required("run")?) };
        if let (None, Some(cwd)) = (run, table.entry("cwd")) {
            return Err(cwd
                .error("an image's own command starts in its `WORKDIR`")
                .help("add `run`, or remove `cwd`"));
        }
        if let (None, Some(scheme)) = (port, table.entry("scheme")) {
            return Err(scheme.error("`scheme` is for a service with a `port`"));
        }
        let usual_probe = if port.is_some() { Ready::Port } else { Ready::AtOnce };
        let service = Self {
            run: run.map(Run::read).transpose()?,
            image,
            hosts: table.or_default("hosts", hosts::read)?,
            cwd: table.optional("cwd", Node::path)?.unwrap_or_else(|| node.span.folder().into()),
            env: table.or_default("env", Env::read)?,
            env_file: table.optional("env_file", Node::path)?,
            port,
            scheme: table.or_default("scheme", |node| node.choice("scheme", Scheme::NAMES))?,
            ready: table.optional("ready", |node| ready(node, port, patterns))?.unwrap_or(usual_probe),
            after: table
                .or_default("after", |node| node.one_or_more().iter().map(Node::non_blank_text).collect())?,
            timeout: table
                .optional("timeout", |node| node.parse(parse_timeout))?
                .unwrap_or(Duration::from_mins(1)),
            preload: table.or_default("preload", Node::bool)?,
            collect: table.or_default("collect", |node| node.one_or_more().iter().map(glob).collect())?,
        };
        Ok((name, service))
    }
}

fn image(table: Table<'_>) -> Result<Option<ServiceImage>> {
    let Some(node) = table.get("image") else {
        return match table.entry("args").or(table.entry("user")) {
            Some(entry) => {
                Err(entry.error(format!("`{}` is for a service with an `image` of its own", entry.key)))
            }
            None => Ok(None),
        };
    };
    table.check_exclusive(&["args"], &["run"], "`run` replaces the image's whole command")?;
    table.check_exclusive(&["preload"], &["image"], "only a service on the sandbox's image is preloaded")?;
    let source = node.parse(str::parse::<Image>)?.relative_to(node.span.folder());
    if source == Image::Host {
        return Err(node.error("a service's own image cannot be `host`").help("leave `image` out"));
    }
    Ok(Some(ServiceImage {
        source,
        args: table.optional("args", |node| node.each(argument))?,
        user: table.optional("user", Node::non_blank_text)?,
    }))
}

fn ready(node: &Node, port: Option<u16>, patterns: &PatternBudget) -> Result<Ready> {
    match &node.kind {
        Kind::Map(_) => {
            let Entry { key, value, .. } = node.table(READY)?.exactly_one(&["log", "run"])?;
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

impl super::Config {
    /// What the service on `port` speaks.
    pub fn scheme(&self, port: u16) -> Scheme {
        self.services
            .values()
            .find(|service| service.port == Some(port))
            .map(|it| it.scheme)
            .unwrap_or_default()
    }
}
