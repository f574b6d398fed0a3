//! Why a server could not do what was asked.

use std::path::PathBuf;

use sandtest_resource::sql_files::Unusable;
use sandtest_resource::{CommandError, Ended};
use sandtest_sandbox::Output;

/// The result of a call on a server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or a setting cannot be used.
    #[error(transparent)]
    Unusable(#[from] Unusable),
    /// A migration, a seed or one of the server's programs failed.
    #[error("{0}")]
    Failed(String),
    /// A command in `migrations` or `seed` failed.
    #[error(transparent)]
    Command(CommandError),
    /// A connection could not be made, or a query of ours failed.
    #[error("cannot use {server}: {reason}")]
    Client {
        /// Its name in messages.
        server: &'static str,
        /// What its client says.
        reason: String,
    },
    /// What a stopped stack kept cannot be read.
    #[error("{} {problem}; use the sandtest that wrote it, or remove the stack", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
    /// The sandbox failed.
    #[error(transparent)]
    Sandbox(#[from] sandtest_sandbox::Error),
}

impl Error {
    /// Fails with the last lines of a program that did not succeed.
    pub fn check(what: &str, output: Output) -> Result<Output> {
        if output.success() {
            return Ok(output);
        }
        let how =
            if output.timed_out { "did not finish in time".to_owned() } else { output.exit.to_string() };
        let text = output.stderr.text();
        let lines: Vec<_> = text.lines().collect();
        Err(Self::Failed(format!("{what} {how}{}", quote(&lines[lines.len().saturating_sub(20)..]))))
    }

    pub(crate) fn ended_early(server: &str, Ended { exit, tail }: &Ended) -> Self {
        Self::Failed(format!("{server} {exit} as it started{}", quote(tail)))
    }
}

impl From<Error> for sandtest_resource::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Unusable(_) => Self::Usage(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}

fn quote(lines: &[impl AsRef<str>]) -> String {
    lines.iter().map(|line| format!("\n  | {}", sandtest_spec::clip(line.as_ref(), 500))).collect()
}
