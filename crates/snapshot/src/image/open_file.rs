//! A saved open file description, which many descriptors in many processes may lead to.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenFile {
    pub kind: FileKind,
    pub flags: u32,
    pub position: u64,
    /// The first process and descriptor that lead to it. A file that is only mapped has none.
    pub holder: Option<(i32, i32)>,
    /// Its `f_owner_ex` and the signal, if input and output raise one.
    pub signal_owner: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FileKind {
    Named(NamedFile),
    /// An index into the image's shared memory.
    Unnamed(usize),
    /// An index into the image's pipes.
    Pipe(usize),
    Socket(Socket),
    Epoll(Vec<EpollWatch>),
    Event {
        count: u64,
        is_semaphore: bool,
    },
    Timer {
        clock: i32,
        /// How often it has fired since it was last read. Erlang never reads its own.
        ticks: u64,
        left: Duration,
        interval: Duration,
    },
    Inotify {
        confinement: usize,
        watches: Vec<InotifyWatch>,
    },
    /// The rest refer to processes, so the process that holds one opens it itself.
    Signals {
        mask: u64,
    },
    Process {
        pid: i32,
    },
    ProcFile(OsString),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NamedFile {
    pub confinement: usize,
    pub path: OsString,
    /// A regular file's size and time of modification, by which a restore notices that the host has changed it.
    pub version: Option<(i64, i64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Pipe {
    /// An index into [`Sandbox::outputs`](crate::Sandbox::outputs).
    Output(usize),
    Private {
        capacity: usize,
        contents: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord, Serialize, Deserialize)]
pub(crate) struct EpollWatch {
    pub descriptor: i32,
    pub events: u32,
    pub data: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InotifyWatch {
    pub number: u32,
    pub path: OsString,
    pub mask: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Socket {
    pub family: u16,
    pub kind: u32,
    pub protocol: u32,
    pub address: Address,
    pub state: SocketState,
    /// Those that differ from a new socket's.
    pub options: Vec<SocketOption>,
    /// What has arrived on a stream and has not been read.
    pub unread: Vec<u8>,
    /// How many bytes a TCP connection has sent and received.
    pub traffic: (u64, u64),
    /// Bit 0 is set if a Unix socket is shut for reading, and bit 1 if it is for writing.
    pub shutdown: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Address {
    Unbound,
    Internet(SocketAddr),
    /// A Unix or netlink `sockaddr`, with the mode of its file if it has one.
    Local {
        bytes: Vec<u8>,
        file_mode: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SocketState {
    Unconnected,
    Listening {
        backlog: i32,
    },
    /// Its other end is this open file.
    Paired(usize),
    /// A UDP socket that sends to this address.
    Directed(SocketAddr),
    /// A TCP connection to this address outside the sandbox.
    Outbound(SocketAddr),
    /// Its other end has been closed. Tomcat keeps such connections for a long time.
    Ended {
        is_shut_for_writing: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SocketOption {
    pub level: i32,
    pub name: i32,
    pub value: Vec<u8>,
}
