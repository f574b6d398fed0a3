//! Why a resource could not do what was asked.

use sandtest_spec::Diagnostics;

/// The result of a call on a resource.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A resource's own error, sorted by whose fault it is.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A key of `sandtest.toml` is wrong.
    #[error(transparent)]
    Invalid(#[from] Diagnostics),
    /// Another of the user's files is wrong, or the request is.
    #[error(transparent)]
    Usage(Box<dyn std::error::Error + Send + Sync>),
    /// Something failed.
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

impl From<sandtest_sandbox::Error> for Error {
    fn from(error: sandtest_sandbox::Error) -> Self {
        Self::Failed(error.into())
    }
}
