//! Error codes. A front end chooses its exit code and its advice by the code, never by the message.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::name::Name;

/// What a front end tells its user to do about a [`Code`], in the terms of its own commands.
pub type Advice = fn(&Code) -> Option<String>;

/// The kind of an [`Error`](crate::Error). It is the same whether the stack is in this process or in a keeper.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    /// The request or one of the user's files is wrong. The message says what to do.
    Invalid,
    /// There is no `sandtest.toml`.
    NoConfig,
    /// The stack has no database.
    NoDatabase,
    /// The stack has no snapshot at all.
    NoSnapshots,
    /// There is no long-lived stack of that name.
    NotFound,
    /// The long-lived stack is stopped.
    NotRunning,
    /// The long-lived stack is not ready yet.
    Starting,
    /// The long-lived stack's keeper does not respond.
    Unresponsive,
    /// The long-lived stack of this name has files that belong to another project, image or machine.
    Mismatch(Name),
    /// The stack cannot be stopped without losing its files.
    KeepsNoFiles,
    /// Files that the long-lived stack read at its start have changed. This is only ever a warning.
    Outdated(Change),
    /// A set-up step failed, and had been refused a connection to the host's private network.
    PrivateAddress,
    /// A service ended as it started, or did not become ready.
    ServiceFailed,
    /// Something else failed. The message says what.
    Failed,
}

impl Code {
    /// Whether the request or one of the user's files is wrong, as opposed to something failing.
    pub fn is_usage(&self) -> bool {
        !matches!(
            self,
            Self::Starting | Self::Unresponsive | Self::PrivateAddress | Self::ServiceFailed | Self::Failed
        )
    }

    /// `message`, and then the front end's `advice` if it has any.
    pub fn explain(&self, message: impl Display, advice: Advice) -> String {
        match advice(self) {
            Some(advice) => format!("{message}; {advice}"),
            None => message.to_string(),
        }
    }
}
