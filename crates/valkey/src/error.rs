//! Why Valkey could not do what was asked.

use std::path::PathBuf;

use sandtest_resource::Ended;

use crate::dump::MAX_GIB;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("Valkey {} as it started{}", .0.exit, quote(&.0.tail))]
    Start(Ended),
    #[error("Valkey did not finish {0} in time")]
    Timeout(&'static str),
    #[error("cannot use Valkey: {0}")]
    Client(#[from] redis::RedisError),
    #[error("Valkey holds more than {MAX_GIB} GiB, which is too much to copy; delete some keys")]
    TooLarge,
    #[error("the reset left other keys in Valkey than it should have; is a service still writing to it?")]
    Verification,
    #[error("{} {problem}; use the sandtest that wrote it, or remove the stack", path.display())]
    Unreadable { path: PathBuf, problem: String },
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
    #[error(transparent)]
    Sandbox(#[from] sandtest_sandbox::Error),
}

impl From<Error> for sandtest_resource::Error {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

fn quote(lines: &[String]) -> String {
    lines.iter().map(|line| format!("\n  | {line}")).collect()
}
