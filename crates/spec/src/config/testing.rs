//! `[tests]`.

use std::time::Duration;

use super::OpenApi;
use super::parse::glob;
use crate::node::{Node, Result, parse_duration, parse_timeout};
use crate::schema::{Key, boolean, duration, key, one_of, string, strings};

pub(super) const KEYS: &[Key] = &[
    key("files", "Globs of the test files", strings),
    key("service", "Where a request with only a path goes", string),
    Reset::KEY,
    key(
        "snapshot",
        "Whether a fresh stack may be restored from a snapshot of the first; false by default",
        boolean,
    ),
    key(
        "quiet",
        "How long nothing more must come for a count of calls or mail to pass; 500ms by default",
        duration,
    ),
    key("unstubbed", "Which refused calls fail their test; `near` by default", || one_of(Unstubbed::NAMES)),
    key("timeout", "How long one step may take; 30s by default", duration),
    key("openapi", "A file, or a path on the service: check every response against it", string),
];

/// `[tests]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Tests {
    /// Globs of the test files.
    pub files: Vec<String>,
    /// The `service` key as written. [`Config::default_service`](super::Config::default_service) resolves it.
    pub service: Option<String>,
    /// What happens between tests, unless a file says otherwise.
    pub reset: Reset,
    /// Whether a fresh stack may be restored from a snapshot, in place of a real start.
    pub snapshot: bool,
    /// How long the stack must be idle before a `calls` or `mail` step with an upper bound passes.
    pub quiet: Duration,
    /// Which refused calls fail their test.
    pub unstubbed: Unstubbed,
    /// How long one step may take, unless a file or step says otherwise.
    pub timeout: Duration,
    /// The document that the service's responses are checked against.
    pub openapi: Option<OpenApi>,
}

impl Default for Tests {
    fn default() -> Self {
        Self {
            files: vec!["tests/**/*.sandtest.yaml".into(), "tests/**/*.sandtest.yml".into()],
            service: None,
            reset: Reset::default(),
            snapshot: false,
            quiet: Duration::from_millis(500),
            unstubbed: Unstubbed::default(),
            timeout: Duration::from_secs(30),
            openapi: None,
        }
    }
}

impl Tests {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        let default = Self::default();
        Ok(Self {
            files: table.optional("files", |node| node.each(glob))?.unwrap_or(default.files),
            service: table.optional("service", Node::non_blank_text)?,
            reset: table.or_default("reset", |node| node.choice("mode", Reset::NAMES))?,
            snapshot: table.optional("snapshot", Node::bool)?.unwrap_or(default.snapshot),
            quiet: table.optional("quiet", |node| node.parse(parse_duration))?.unwrap_or(default.quiet),
            unstubbed: table.or_default("unstubbed", |node| node.choice("rule", Unstubbed::NAMES))?,
            openapi: table.optional("openapi", OpenApi::read)?,
            timeout: table.optional("timeout", |node| node.parse(parse_timeout))?.unwrap_or(default.timeout),
        })
    }
}

/// What is reset between tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reset {
    /// The data of every resource.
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
    /// The key `reset`, of `[tests]` and of a test file.
    pub const KEY: Key = key("reset", "What is put back between tests", || one_of(Self::NAMES));
}

/// Which refused outbound calls fail their test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
