//! `[suites.NAME]` and `[tests] openapi`: checks that come from other tools' files.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::parse::{CWD, ENV, RUN, TIMEOUT};
use super::{Config, Env, Run};
use crate::node::{Entry, Node, Result, parse_timeout};
use crate::schema::{Key, key, string};

pub(super) const KEYS: &[Key] =
    &[RUN, CWD, ENV, TIMEOUT, key("junit", "The JUnit report that it writes", string)];

/// Another test runner, which runs in the stack.
#[derive(Clone, Debug, PartialEq)]
pub struct Suite {
    /// The command.
    pub run: Run,
    /// Where it runs; by default [`Config::dir`].
    pub cwd: PathBuf,
    /// Its own variables.
    pub env: Env,
    /// How long it may take.
    pub timeout: Duration,
    /// The report that it writes, inside the sandbox. Without one, it is a single test.
    pub junit: Option<PathBuf>,
}

impl Suite {
    pub(super) fn read(entry: &Entry) -> Result<(String, Self)> {
        let name = super::parse::table_name(entry, "suite")?;
        let (node, table) = (&entry.value, entry.value.table(KEYS)?);
        let timeout = table.optional("timeout", |node| node.parse(parse_timeout))?;
        let suite = Self {
            run: Run::read(table.required("run")?)?,
            cwd: table.optional("cwd", Node::path)?.unwrap_or_else(|| node.span.folder().to_owned()),
            env: table.or_default("env", Env::read)?,
            timeout: timeout.unwrap_or(Duration::from_mins(15)),
            junit: table.optional("junit", report_path)?,
        };
        Ok((name, suite))
    }
}

impl Config {
    /// The lines on which the suite `name` is written.
    pub fn suite_lines(&self, name: &str) -> RangeInclusive<usize> {
        let first = self.locate(&format!("suites.{name}")).line();
        let ends = KEYS.iter().map(|key| self.locate(&format!("suites.{name}.{}", key.name)).last_line());
        first..=ends.fold(first, usize::max)
    }
}

fn report_path(node: &Node) -> Result<PathBuf> {
    if node.scalar()?.contains('*') {
        return Err(node
            .error("`junit` names one file, not a glob")
            .help("have the runner write a single report"));
    }
    node.path()
}

/// Where the OpenAPI document is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpenApi {
    /// In a file on the host.
    File(PathBuf),
    /// Served at this path by the tests' service.
    Served(String),
}

impl OpenApi {
    pub(super) fn read(node: &Node) -> Result<Self> {
        const HELP: &str =
            "write a relative path for a file, or a path on the service such as \"/openapi.json\"";
        match node.scalar()? {
            text if text.contains("://") => Err(node.error("`openapi` takes no URL").help(HELP)),
            text if !text.starts_with('/') => node.path().map(Self::File),
            text if text.parse::<http::uri::PathAndQuery>().is_ok() => Ok(Self::Served(text.to_owned())),
            _ => Err(node.error("this is not a path that can be requested").help(HELP)),
        }
    }
}
