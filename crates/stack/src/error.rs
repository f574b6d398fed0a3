//! Why a stack could not do what was asked.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use sandtest_spec::config::{Config, FILE_NAME, SqlSource};
use sandtest_spec::{Diagnostic, Diagnostics};
use sandtest_store::packages;
use serde::{Deserialize, Serialize};

use crate::model::Tail;
use crate::{Name, Published, ServiceExit};

/// The result of most things here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text is the whole message, with what to do next.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields are")]
pub enum Error {
    #[error("{0}")]
    Invalid(#[from] Diagnostics),
    #[error("{0}")]
    Usage(String),
    #[error("there is no {FILE_NAME} in {} or above; `sandtest init` writes one", .0.display())]
    NoConfig(PathBuf),
    #[error("this stack has no database; add a `[postgres]` table, or start it with `--postgres`")]
    NoDatabase,

    #[error("sandbox `{0}` not found; `sandtest up` starts one, and `sandtest ls` lists them")]
    NotFound(Name),
    #[error("sandbox `{0}` is not running; `sandtest up` starts it again")]
    NotRunning(Name),
    #[error("volume `{0}` not found")]
    NoVolume(Name),
    #[error("{kind} `{name}` already exists")]
    AlreadyExists { kind: &'static str, name: Name },
    #[error("sandbox `{name}` {problem}")]
    Keeper { name: Name, problem: String },
    #[error("{} {problem}; use the sandtest that wrote it, or remove what it describes", path.display())]
    State { path: PathBuf, problem: String },

    #[error("{what} {failure}{}{}", Tail(tail), Hidden(hidden))]
    StepFailed { what: String, failure: String, tail: Vec<String>, hidden: Vec<PathBuf> },
    #[error("{what} could not start: {cause}")]
    CannotRun { what: String, cause: sandtest_sandbox::Error },
    #[error("{exit}{}", Hidden(hidden))]
    ServiceExited { exit: ServiceExit, hidden: Vec<PathBuf> },
    #[error("{0}")]
    NotReady(Box<NotReady>),
    #[error("cannot publish port {} on {}: {cause}; choose another host port, or leave it out to get a free one", wanted.port, wanted.host)]
    Publish { wanted: Published, cause: io::Error },
    #[error("the output of service `{0}` does not arrive from the sandbox")]
    Stalled(String),
    #[error("the sandbox has ended")]
    Ended,

    #[error("cannot {action} {}: {cause}{}", path.display(), sandtest_store::advice(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot talk to the sandbox's keeper: {0}")]
    Connection(io::Error),
    #[error("{}", .0.message)]
    Reported(Reported),
    #[error(transparent)]
    Sandbox(#[from] sandtest_sandbox::Error),
    #[error(transparent)]
    Postgres(#[from] sandtest_postgres::Error),
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
    #[error(transparent)]
    Packages(#[from] packages::Error),
    #[error(transparent)]
    Image(#[from] sandtest_store::images::Error),
    #[error(transparent)]
    Unpack(#[from] sandtest_store::unpack::Error),
    #[error(transparent)]
    Trust(#[from] sandtest_egress::TrustError),
    #[error(transparent)]
    Recording(#[from] sandtest_egress::RecordingError),
}

impl Error {
    /// Whether the command line or one of the user's files is wrong, as opposed to something failing.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Invalid(_) | Self::Usage(_) | Self::NoConfig(_) | Self::NoDatabase => true,
            Self::NotFound(_) | Self::NotRunning(_) | Self::NoVolume(_) | Self::AlreadyExists { .. } => true,
            Self::Reported(reported) => reported.is_usage,
            Self::Postgres(error) => error.is_usage(),
            Self::Packages(packages::Error::InvalidSpec { .. } | packages::Error::Unsolvable { .. }) => true,
            Self::Image(error) => error.is_usage(),
            _ => false,
        }
    }

    /// A fault in the value of a dotted `key` of the configuration.
    pub(crate) fn at(config: &Config, key: &str, message: String, help: &str) -> Self {
        Self::Invalid(Diagnostic::new(message, config.locate(key)).help(help).into())
    }

    /// Adds the position in `sandtest.toml` to a fault that Postgres found in one of its keys.
    pub(crate) fn in_postgres(config: &Config, error: sandtest_postgres::Error) -> Self {
        let (sandtest_postgres::Error::Unusable { place, problem, help }, Some(postgres)) =
            (&error, &config.postgres)
        else {
            return error.into();
        };
        let item = |list: &str, sources: &[SqlSource]| {
            let is_it = |source: &SqlSource| matches!(source, SqlSource::Files(path) if Path::new(path) == Path::new(place));
            sources.iter().position(is_it).map(|index| format!("postgres.{list}.{index}"))
        };
        let key = place.starts_with("postgres.").then(|| place.clone());
        let key = key
            .or_else(|| item("migrations", &postgres.migrations))
            .or_else(|| item("seed", postgres.seed.as_deref()?));
        match key {
            Some(key) => Self::at(config, &key, format!("{place}: {problem}"), help),
            None => error.into(),
        }
    }

    /// For `map_err`. `action` is a verb that takes `path` as its object.
    pub(crate) fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

/// An [`Error`] that happened in a keeper.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reported {
    message: String,
    is_usage: bool,
}

impl From<&Error> for Reported {
    fn from(error: &Error) -> Self {
        // The process that shows it may not know the keeper's credentials.
        let message = sandtest_spec::Redactor::current().text(&error.to_string()).into_owned();
        Self { message, is_usage: error.is_usage() }
    }
}

/// A service that was still running when its time to get ready was up.
#[derive(Debug)]
pub struct NotReady {
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    /// What was probed, and what that showed.
    pub(crate) probe: String,
    pub(crate) listening: Vec<u16>,
    pub(crate) tail: Vec<String>,
    pub(crate) hidden: Vec<PathBuf>,
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, timeout, probe, listening, tail, hidden } = self;
        writeln!(
            f,
            "service `{name}` was not ready within its `timeout` of {}",
            humantime::format_duration(*timeout)
        )?;
        writeln!(f, "Probed {probe}")?;
        match listening.iter().map(u16::to_string).collect::<Vec<_>>().join(", ") {
            ports if ports.is_empty() => f.write_str("Nothing listens on any port of the sandbox.")?,
            ports => write!(f, "Ports that listen in the sandbox: {ports}")?,
        }
        write!(f, "{}{}", Tail(tail), Hidden(hidden))
    }
}

/// Names the hidden files below a message, since their absence may be the cause.
struct Hidden<'a>(&'a [PathBuf]);

impl fmt::Display for Hidden<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 10;
        if self.0.is_empty() {
            return Ok(());
        }
        let mut names: Vec<_> = self.0.iter().take(SHOWN).map(|path| path.display().to_string()).collect();
        names.extend((self.0.len() > SHOWN).then(|| format!("and {} more", self.0.len() - SHOWN)));
        write!(f, "\nHidden from the sandbox: {}. `hide` in `[sandbox]` changes that.", names.join(", "))
    }
}
