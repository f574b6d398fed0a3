//! What the host asks of a sandbox's agent.
//!
//! The reply to each [`Request`] is a `Result<T, Fault>`, where the request's documentation names `T`.

mod fault;
mod files;
pub mod pod;
mod process;
pub mod snapshot;
mod view;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use fault::{Context, Fault};
pub use files::{BlockOp, DirEntry, FileKind, FileOp, MAX_BLOCK_BYTES, Metadata, WriteMode};
pub use process::{
    Access, Activity, Channel, Event, EventCodec, Exit, Pid, Reads, ResourceLimit, Spawn, TerminalSize,
    Usage, User,
};
pub use view::{Attachment, Entry, Lower, Overlay, Source, Step, Upper, ViewId, ViewPlan};

/// The version is a digest of the messages' definitions, which the `protocol::` tests check. A keeper's
/// sandbox can outlive an upgrade, so the two ends of a connection may differ.
pub const PROTOCOL: &str = "sandtest-agent/0f6b17f4";

/// The first message on a stream to the agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Prepares the sandbox; comes first and once. Gives [`Interception`].
    Start(Start),
    /// Builds a view. Gives [`ViewId`].
    CreateView(ViewPlan),
    /// Ends a view's processes (SIGTERM, then SIGKILL after the grace period) and removes it. Gives `()`.
    CloseView(ViewId, Duration),
    /// Forgets a view and leaves its processes running. Gives `()`.
    ReleaseView(ViewId),
    /// Starts a process. Gives [`Pid`]; then the stream carries its input one way and [`Event`]s the other.
    Spawn(ViewId, Spawn),
    /// Signals a process alone. Gives whether it was still there.
    Signal(Pid, i32),
    /// Signals a process's group. Gives whether any of it was still there.
    SignalGroup(Pid, i32),
    /// Resizes a process's terminal. Gives `()`.
    Resize(Pid, TerminalSize),
    /// Gives a process's [`Activity`].
    Inspect(Pid),
    /// Stops [observing](Spawn::observe) a process. Gives its [`Reads`].
    TakeReads(Pid),
    /// Works on a view's files.
    File(ViewId, FileOp),
    /// Connects to a loopback port. Gives `()`; then the stream is the connection.
    Dial(u16),
    /// Like `Dial`, for a connection that no [`NetworkFault`] applies to.
    DialPastFaults(u16),
    /// Connects to any host, as a process in the sandbox would. Gives the same as `Dial`.
    Connect(Destination),
    /// Opens something for a host on the same kernel to copy. Gives the number of the agent's
    /// descriptor, which stays open until the stream ends.
    Lend(Loan),
    /// Has these names lead to the loopback. One that starts with a dot stands for all that end so. Gives `()`.
    SetLocalNames(Vec<String>),
    /// Gives the TCP ports that listen, as `Vec<u16>`.
    ListeningPorts,
    /// Waits for a connection to the outside. Gives [`Destination`]; then the stream is the connection.
    AcceptOutbound,
    /// Listens on a loopback port, or on a free one for 0, until the stream ends. Gives the port.
    Listen(u16),
    /// Has `Accept` get the connections to the outside too, until the stream ends. Gives `()`.
    DivertOutbound,
    /// Waits for a connection to a port of `Listen`. Gives [`Accepted`]; then the stream is the connection.
    Accept,
    /// Gives the process that connects from this port and then its ancestors, as `Vec<Pid>`.
    Callers(u16),
    /// Has connections to this loopback port count as connections to the outside, unless a process listens there.
    /// Gives `()`.
    Intercept(u16),
    /// Applies a fault to the connections to a loopback port, or ends the one that they have. Gives `()`.
    SetFault(u16, Option<NetworkFault>),
    /// Resets the open connections to a loopback port. Gives `()`.
    ResetConnections(u16),
    /// Gives the paths of the Unix sockets that have a connection, as `Vec<PathBuf>`.
    ConnectedUnixSockets,
    /// Puts the wall clock of every process this many nanoseconds ahead of the real one. Gives `()`.
    SetClockOffset(i64),
    /// Gives what the wall clock shows to the processes, as a `SystemTime`.
    Now,
    /// Gives the sandbox's [`Usage`].
    Usage,
    /// Gives whether any thread is running, or waiting for a processor or a disk, or a fault is delaying data.
    IsComputing,
    /// Kills every process. Gives `()` once they are all gone.
    KillAll,
    /// Has no reply. The stream carries lists of [`CleanupItem`]s, each replacing the one before, and ends
    /// with an empty list. If it breaks before that, the sender has died, and the items of the last list are
    /// removed.
    CleanupList,
    /// Starts the agent's own log with this setting. Gives `()`; then the stream carries its lines.
    FollowLog(String),
    /// A request that only an agent in a pod handles.
    Pod(pod::Request),
    /// A request about saving the sandbox, or restoring another in it.
    Snapshot(snapshot::Request),
}

/// Something to remove if the process that registered it dies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CleanupItem {
    /// A view, with all that runs in it.
    View(ViewId),
    /// A folder in a view, if it is empty. It comes after the folders above it.
    Folder(ViewId, PathBuf),
}

/// A descriptor that the host copies from the agent, so that its I/O bypasses the agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Loan {
    /// The socket of a [`Request::Dial`].
    Dial(u16),
    /// The socket of a [`Request::DialPastFaults`].
    DialPastFaults(u16),
    /// The socket of a [`Request::Connect`].
    Connect(Destination),
    /// The top folder of a view's files.
    Root(ViewId),
}

/// The settings that are fixed for a sandbox's whole life.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The sandbox's host name.
    pub hostname: String,
    /// A host folder for writes that are thrown away; without one they are kept in memory.
    pub scratch: Option<PathBuf>,
    /// A cgroup file with an `oom_kill` count, when memory is limited.
    pub oom_events: Option<PathBuf>,
    /// Whether to leave the kernel's packet filter alone, as if it had none.
    pub declared_ports_only: bool,
    /// Outside ports to catch when not every port can be caught.
    pub declared_ports: Vec<u16>,
}

/// Which outgoing connections the agent hands over. The rest are refused inside the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interception {
    /// Every TCP connection.
    Everything,
    /// Only connections by name to the declared ports.
    DeclaredPorts {
        /// Why not every connection can be caught.
        reason: String,
    },
}

/// What happens to the connections to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetworkFault {
    /// What clients send arrives this much later.
    Latency(Duration),
    /// New connections are refused, and open ones are reset once their client sends.
    Down,
    /// Connections can be opened, but no data arrives in either direction until the fault ends.
    Hang,
}

/// Where a process in the sandbox wanted to connect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The name that it looked up, in lower case, or else the literal address without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

/// A connection that a process in the sandbox has made to the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    /// Its host is [`Destination::LOOPBACK`] unless the connection was diverted.
    pub destination: Destination,
    /// The port that it comes from.
    pub source_port: u16,
}

impl Destination {
    /// The host of a destination in the sandbox itself.
    pub const LOOPBACK: &str = "localhost";

    /// A port in the sandbox itself.
    pub fn loopback(port: u16) -> Self {
        Self { host: Self::LOOPBACK.into(), port }
    }
}

/// The address of the sandbox's own name server, for `resolv.conf`.
pub const NAME_SERVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 53);

/// The id inside the sandbox that maps to the host's `nobody` when the caller is root. See
/// [`Overlay::public_only`].
pub const UNPRIVILEGED_ID: u32 = 1;
