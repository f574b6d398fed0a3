//! `[tests]`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::OpenApi;
use super::parse::glob;
use crate::node::{Node, Result, parse_duration, parse_timeout};

/// `[tests]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tests {
    /// Globs of the test files.
    pub files: Vec<String>,
    /// As written; use [`Config::default_service`].
    pub service: Option<String>,
    /// What happens between tests, unless a file says otherwise.
    pub reset: Reset,
    /// How long nothing more must come before a `calls` or `mail` step with an upper bound passes.
    #[serde(default = "default_quiet")]
    pub quiet: Duration,
    /// Which refused calls fail their test.
    #[serde(default)]
    pub unstubbed: Unstubbed,
    /// How long one step may take, unless a file or step says otherwise.
    pub timeout: Duration,
    /// The document that the service's answers are checked against.
    #[serde(default)]
    pub openapi: Option<OpenApi>,
}

impl Default for Tests {
    fn default() -> Self {
        Self {
            files: vec!["tests/**/*.sandtest.yaml".into(), "tests/**/*.sandtest.yml".into()],
            service: None,
            reset: Reset::default(),
            quiet: default_quiet(),
            unstubbed: Unstubbed::default(),
            timeout: Duration::from_secs(30),
            openapi: None,
        }
    }
}

impl Tests {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(&["files", "service", "reset", "quiet", "unstubbed", "timeout", "openapi"])?;
        let default = Self::default();
        Ok(Self {
            files: table.optional("files", |node| node.each(glob))?.unwrap_or(default.files),
            service: table.optional("service", Node::word)?,
            reset: table.or_default("reset", |node| node.choice("mode", Reset::NAMES))?,
            quiet: table.optional("quiet", |node| node.parse(parse_duration))?.unwrap_or(default.quiet),
            unstubbed: table.or_default("unstubbed", |node| node.choice("rule", Unstubbed::NAMES))?,
            openapi: table.optional("openapi", OpenApi::read)?,
            timeout: table.optional("timeout", |node| node.parse(parse_timeout))?.unwrap_or(default.timeout),
        })
    }
}

fn default_quiet() -> Duration {
    Duration::from_millis(500)
}

/// What is put back between tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reset {
    /// The database.
    Database,
    /// Everything: each test gets a stack that has just started.
    #[default]
    Restart,
    /// Nothing.
    None,
}

impl Reset {
    /// Each mode, with the name that users type.
    pub const NAMES: &[(&str, Self)] =
        &[("database", Self::Database), ("restart", Self::Restart), ("none", Self::None)];
}

/// Which refused outbound calls fail their test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unstubbed {
    /// Those that a stub was probably meant for, such as a call to a host that a stub names.
    #[default]
    Near,
    /// All of them.
    Fail,
    /// None. They are only reported.
    Report,
}

impl Unstubbed {
    pub(crate) const NAMES: &[(&str, Self)] =
        &[("near", Self::Near), ("fail", Self::Fail), ("report", Self::Report)];
}
