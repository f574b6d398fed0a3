//! What a [`Stack`](crate::Stack) asks of its engine, in this process or through a keeper's socket.

use std::time::Duration;

use sandtest_outside::Cursor;
use sandtest_sandbox::{Command, ViewId};
use sandtest_spec::Stub;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::database::Mark;
use crate::{LogQuery, Reset};

/// Changes whenever a message here or to the agent does, because a keeper can outlive an upgrade.
pub(crate) const PROTOCOL: &str = "sandtest-keeper/3";

/// Each is sent by the method of `Stack` with the same name, which also knows the reply's type.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Info,
    HostVariables,
    View,
    Credentials,
    Psql,
    Reset(Reset),
    Snapshot(String),
    Restart(Option<String>),
    Cursors,
    Logs(LogQuery),
    Log(String, String),
    DatabaseTrace(Mark),
    Tally,
    DatabaseIsBusy,
    DatabaseIsUnchanged,
    Exits,
    NextExit,
    Warnings,
    Outdated,
    PrivatePaths,
    Overridden,
    SetStubs(Vec<Stub>, Option<String>),
    SetAddedStubs(Vec<Stub>),
    AddedStubs,
    HasPendingCall,
    Calls(Cursor, Option<Duration>),
    Mail(Cursor, Option<Duration>),
    StartRecording,
    NextRecorded,
}

/// The first message on a stream to a keeper.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Opening {
    Request(Request),
    /// Answered with whether it was granted. It is held until the stream closes.
    Lease {
        wait: bool,
    },
}

impl Request {
    /// Whether it must run to its end even if the asker goes away.
    pub fn changes_the_stack(&self) -> bool {
        matches!(self, Self::Reset(_) | Self::Snapshot(_) | Self::Restart(_) | Self::NextRecorded)
    }
}

/// What a keeper answers.
pub(crate) type Reply = Result<Value, crate::error::Reported>;

/// A command, and the view that it must run in.
pub(crate) type Placed = (ViewId, Command);
