//! Why a stack could not do what was asked.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use sandtest_spec::config::{Config, FILE_NAME};
use sandtest_spec::{Diagnostic, Diagnostics};
use serde::{Deserialize, Serialize};

use crate::model::Tail;
use crate::{Advice, Code, Mismatch, Name, Published, ServiceExit};

/// This crate's result type.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from this crate. Where the remedy is one of a front end's own commands, the message leaves it to
/// [`Advice`].
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields are")]
pub enum Error {
    #[error("{0}")]
    Invalid(#[from] Diagnostics),
    #[error("{0}")]
    Usage(String),
    #[error("there is no {FILE_NAME} in {} or above", .0.display())]
    NoConfig(PathBuf),
    #[error("this stack has no database")]
    NoDatabase,
    #[error("snapshot `{name}`: there is none of that name{}", alternatives(others))]
    NoSnapshot { name: String, others: Vec<String> },

    #[error("sandbox `{0}` not found")]
    NotFound(Name),
    #[error("sandbox `{0}` is not running")]
    NotRunning(Name),
    #[error("sandbox `{0}` is not running yet")]
    Starting(Name),
    #[error("sandbox `{0}` does not respond")]
    Unresponsive(Name),
    #[error("sandbox `{name}` has files that belong to {mismatch}")]
    Mismatch { name: Name, mismatch: Mismatch },
    #[error("`{name}` is in {place}, whose files cannot be kept")]
    KeepsNoFiles { name: Name, place: &'static str },
    #[error("volume `{0}` not found")]
    NoVolume(Name),
    #[error("{kind} `{name}` already exists")]
    AlreadyExists { kind: &'static str, name: Name },
    #[error("sandbox `{name}` {problem}")]
    Keeper { name: Name, problem: String },
    #[error("{} {problem}; use the sandtest that wrote it, or remove what it describes", path.display())]
    State { path: PathBuf, problem: String },

    #[error("{what} {failure}{}{}", Tail(tail), Hidden(hidden))]
    StepFailed {
        what: String,
        failure: String,
        tail: Vec<String>,
        hidden: Vec<PathBuf>,
        met_private_address: bool,
    },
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
    Resource(#[from] sandtest_resource::Error),
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
    #[error(transparent)]
    Packages(#[from] sandtest_packages::Error),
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
    /// What kind of error this is.
    pub fn code(&self) -> Code {
        use sandtest_resource::Error::{Invalid, Usage};
        match self {
            Self::Invalid(_) | Self::Usage(_) | Self::NoVolume(_) | Self::AlreadyExists { .. } => {
                Code::Invalid
            }
            Self::Resource(Invalid(_) | Usage(_)) => Code::Invalid,
            Self::Packages(error) if error.is_usage() => Code::Invalid,
            Self::Image(error) if error.is_usage() => Code::Invalid,
            Self::NoConfig(_) => Code::NoConfig,
            Self::NoDatabase => Code::NoDatabase,
            Self::NoSnapshot { others, .. } if others.is_empty() => Code::NoSnapshots,
            Self::NoSnapshot { .. } => Code::Invalid,
            Self::NotFound(_) => Code::NotFound,
            Self::NotRunning(_) => Code::NotRunning,
            Self::Starting(_) => Code::Starting,
            Self::Unresponsive(_) => Code::Unresponsive,
            Self::Mismatch { name, .. } => Code::Mismatch(name.clone()),
            Self::KeepsNoFiles { .. } => Code::KeepsNoFiles,
            Self::StepFailed { met_private_address: true, .. } => Code::PrivateAddress,
            Self::ServiceExited { .. } | Self::NotReady(_) => Code::ServiceFailed,
            Self::Reported(reported) => reported.code.clone(),
            _ => Code::Failed,
        }
    }

    /// The message, and then the front end's `advice` if it has any.
    pub fn explain(&self, advice: Advice) -> String {
        self.code().explain(self, advice)
    }

    /// An error in the value of a dotted `key` of the configuration.
    pub(crate) fn at(config: &Config, key: &str, message: String, help: &str) -> Self {
        Self::Invalid(Diagnostic::new(message, config.locate(key)).help(help).into())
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
    code: Code,
}

impl From<&Error> for Reported {
    fn from(error: &Error) -> Self {
        // The message is redacted here, because the client that prints it may not know the keeper's
        // credentials.
        let message = sandtest_spec::Redactor::current().text(&error.to_string()).into_owned();
        Self { message, code: error.code() }
    }
}

/// A service that was running, but not ready, when its `timeout` expired.
#[derive(Debug)]
pub struct NotReady {
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    /// The readiness probe and its last result.
    pub(crate) probe: String,
    pub(crate) listening: Vec<u16>,
    pub(crate) tail: Vec<String>,
    pub(crate) hidden: Vec<PathBuf>,
}

impl NotReady {
    /// The service's name.
    pub fn service(&self) -> &str {
        &self.name
    }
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

fn alternatives(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!(", only `{}`", names.join("`, `")) }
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
        if self.0.len() > SHOWN {
            names.push(format!("and {} more", self.0.len() - SHOWN));
        }
        write!(f, "\nHidden from the sandbox: {}. `hide` in `[sandbox]` changes that.", names.join(", "))
    }
}
