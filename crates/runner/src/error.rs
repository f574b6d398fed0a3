//! Errors that stop a run. A failed test is not an error.

use std::io;

use sandtest_spec::Diagnostics;
use sandtest_stack::{Advice, Code};

use crate::Verdict;

/// The result of something that can stop a run.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A test file is wrong.
    #[error(transparent)]
    Files(#[from] Diagnostics),
    /// The arguments or options are invalid.
    #[error("{0}")]
    Usage(String),
    /// There is no test to run.
    #[error("{0}")]
    NoTests(String),
    /// The stack failed.
    #[error(transparent)]
    Stack(#[from] sandtest_stack::Error),
    /// The stack could not be reset.
    #[error("cannot reset the stack for `{test}`: {source}")]
    Reset {
        /// The test that was to run next.
        test: String,
        /// The cause.
        source: Box<sandtest_stack::Error>,
    },
    /// The stack of a suite could not be saved or restored with its processes.
    #[error(
        "cannot keep what shared set-up left in the services: {0}; `reset = \"database\"` leaves them running"
    )]
    SharedSetup(sandtest_sandbox::snapshot::Error),
    /// A stack was stopped from outside, and its test cannot be retried on another.
    #[error("{0}")]
    StackLost(String),
    /// The service did not serve a usable OpenAPI document.
    #[error("{0}")]
    OpenApi(Diagnostics),
    /// The user stopped the run.
    #[error("interrupted")]
    Interrupted,
    /// In watch mode, an edit stopped the run.
    #[error("stopped early, because files were edited")]
    Superseded,
    /// The project cannot be watched for edits.
    #[error("cannot watch the project: {0}")]
    Watch(String),
    /// No port of the host's loopback could be had.
    #[error("cannot listen on the loopback: {0}")]
    Listen(io::Error),
    /// A file could not be read or written.
    #[error("cannot {action} {}: {source}", path.display())]
    File {
        /// A verb.
        action: &'static str,
        /// The file.
        path: std::path::PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A report could not be written.
    #[error("cannot write the report: {0}")]
    Report(io::Error),
}

impl Error {
    /// The code of the stack's error behind this one, from which a front end chooses its advice.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Stack(error) => Some(error.code()),
            Self::Reset { source, .. } => Some(source.code()),
            _ => None,
        }
    }

    /// The message, and then the front end's `advice` if it has any.
    pub fn explain(&self, advice: Advice) -> String {
        self.code().map_or_else(|| self.to_string(), |code| code.explain(self, advice))
    }

    /// The verdict of a run that ends in this error.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Files(_) | Self::Usage(_) => Verdict::Invalid,
            Self::Stack(error) if error.code().is_usage() => Verdict::Invalid,
            Self::NoTests(_) => Verdict::Empty,
            Self::Interrupted | Self::Superseded => Verdict::Interrupted,
            Self::Stack(_)
            | Self::OpenApi(_)
            | Self::Reset { .. }
            | Self::SharedSetup(_)
            | Self::StackLost(_)
            | Self::Watch(_)
            | Self::Listen(_)
            | Self::File { .. }
            | Self::Report(_) => Verdict::Broken,
        }
    }
}
