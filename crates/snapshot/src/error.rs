//! Why a snapshot cannot be saved or restored.

use std::fmt::Display;
use std::io;

/// The result of a save or a restore.
pub type Result<T> = std::result::Result<T, Error>;

/// Each message is a clause that names the process, if one is at fault, and the cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The state is likely to pass, so another try may succeed.
    #[error("{0}")]
    Busy(String),
    /// Another try would fail too.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Puts the process in front of a message such as "has a terminal".
    pub(crate) fn about(self, name: &str, pid: i32) -> Self {
        match self {
            Self::Busy(cause) => Self::Busy(format!("`{name}` (process {pid}) {cause}")),
            Self::Refused(cause) => Self::Refused(format!("`{name}` (process {pid}) {cause}")),
        }
    }
}

macro_rules! refuse {
    ($($message:tt)+) => { return Err($crate::Error::Refused(format!($($message)+))) };
}
macro_rules! busy {
    ($($message:tt)+) => { return Err($crate::Error::Busy(format!($($message)+))) };
}
pub(crate) use {busy, refuse};

pub(crate) trait Context<T> {
    /// Names the action that failed, in words that follow "cannot".
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|error| Error::Refused(format!("cannot {action}: {}", error.into())))
    }
}
