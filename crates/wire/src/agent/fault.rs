use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// Why the agent could not do what was asked.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {action}: {reason}")]
pub struct Fault {
    /// What was tried, such as `mount /usr`.
    pub action: String,
    /// What went wrong.
    pub reason: String,
    /// The operating system's error number, if it gave one.
    pub errno: Option<i32>,
    /// Whether a command was fully set up, and only executing its program failed.
    pub is_exec_failure: bool,
}

impl Fault {
    /// A fault that no system call reported.
    pub fn new(action: impl Display, reason: impl Display) -> Self {
        Self { action: action.to_string(), reason: reason.to_string(), errno: None, is_exec_failure: false }
    }

    /// The kind of the underlying error.
    pub fn kind(&self) -> io::ErrorKind {
        self.errno.map_or(io::ErrorKind::Other, |errno| io::Error::from_raw_os_error(errno).kind())
    }
}

/// Turns an I/O error into a [`Fault`].
pub trait Context<T> {
    /// Names the action that failed, in words that follow "cannot".
    fn context(self, action: impl Display) -> Result<T, Fault>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T, Fault> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            let text = error.to_string();
            let reason = text.split_once(" (os error").map_or(text.as_str(), |(reason, _)| reason);
            Fault { errno: error.raw_os_error(), ..Fault::new(action, reason) }
        })
    }
}
