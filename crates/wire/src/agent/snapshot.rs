//! What the host says to an agent, and to a snapshot's server, to save a sandbox and restore it in another.

use serde::{Deserialize, Serialize};

use super::{Channel, Pid, User, ViewId, ViewPlan};

/// The `argv[0]` that tells the sandtest binary to be a snapshot's server.
pub const SERVER_PROGRAM: &str = "sandtest-snapshot";

/// A request to an agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Replies with [`AgentState`] and [`Handles`], which are valid until the stream ends.
    Export,
    /// Keeps the process ids up to this one free for a restore. Replies with `()`.
    ReservePids(i32),
    /// Takes on another agent's state, once that agent's files have been restored. Replies with [`Handles`], which
    /// are valid until the stream ends.
    Import(AgentState),
    /// Replies, and goes on, as if it had just started this imported process.
    Adopt(Pid),
}

/// What an agent knows of its sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentState {
    /// The open views, each after its base.
    pub views: Vec<(ViewId, ViewPlan)>,
    /// The id of the next view.
    pub next_view: u64,
    /// The processes that it started and that still run.
    pub processes: Vec<ProcessState>,
    /// The host names that have been looked up, in the order of their addresses.
    pub names: Vec<String>,
}

/// How a process was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessState {
    /// Its id.
    pub pid: Pid,
    /// Its view.
    pub view: ViewId,
    /// Its user.
    pub user: User,
    /// As in [`Spawn`](super::Spawn).
    pub emulate_root: bool,
    /// As in [`Spawn`](super::Spawn).
    pub merge_stderr: bool,
    /// As in [`Spawn`](super::Spawn).
    pub batch_output: bool,
}

impl ProcessState {
    /// The channels that have a pipe of their own.
    pub fn channels(&self) -> &'static [Channel] {
        if self.merge_stderr { &[Channel::Stdout] } else { &[Channel::Stdout, Channel::Stderr] }
    }
}

/// The agent's descriptors for each of [`AgentState::processes`].
pub type Handles = Vec<ProcessHandles>;

/// The numbers of the agent's descriptors for one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessHandles {
    /// Its user namespace.
    pub user_namespace: i32,
    /// Its view.
    pub mount_namespace: i32,
    /// Says which seccomp filters it has.
    pub emulate_root: bool,
    /// An end of the pipe of each of its channels.
    pub outputs: Vec<i32>,
}

/// A command to a helper, which is a fork of the server that has joined one sandbox. It is a line of JSON, and
/// so is its [`Reply`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Freezes the sandbox and saves it.
    Save(Handles),
    /// Writes the saved files.
    RestoreFiles,
    /// Restores the processes, and leaves them frozen.
    Restore {
        /// From [`Request::Import`].
        handles: Handles,
        /// Whether to read them again, and compare them with what was saved.
        verify: bool,
    },
    /// Lets the processes go on, and ends the helper.
    Thaw {
        /// After a save, whether the server is to keep the snapshot. If not, it takes another save.
        keep: bool,
    },
}

/// A helper's reply to a [`Command`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The command succeeded.
    Done,
    /// The save succeeded.
    Saved {
        /// The last process id that was given out.
        last_pid: i32,
        /// The remote port, and the bytes sent and received, of each connection that leaves the sandbox.
        outbound: Vec<(u16, u64, u64)>,
    },
    /// It failed for this reason, which is likely to pass.
    Busy(String),
    /// It failed for this reason.
    Refused(String),
}
