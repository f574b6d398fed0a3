//! A saved sandbox, as plain data. The contents of its pages and files are in a [data file](crate::data).

mod open_file;
mod process;

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::open_file::*;
pub(crate) use self::process::*;

pub(crate) const PAGE: u64 = 4096;

/// All of a saved sandbox but the contents of its pages and files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    /// A parent comes before its children.
    pub(crate) processes: Vec<Process>,
    pub(crate) open_files: Vec<OpenFile>,
    pub(crate) pipes: Vec<Pipe>,
    pub(crate) shared_memory: Vec<SharedMemory>,
    /// A folder comes before its entries.
    pub(crate) files: Vec<FileEntry>,
    /// `CLOCK_MONOTONIC` and `CLOCK_BOOTTIME`, which go on from here after a restore.
    pub(crate) clocks: [Duration; 2],
    /// The last process id that was given out. Postgres remembers the ids of backends that have ended.
    pub last_pid: i32,
}

impl Image {
    /// The connections that leave the sandbox, each with its remote port and the bytes that it has sent and
    /// received. A restore makes each of them anew.
    pub fn outbound_connections(&self) -> impl Iterator<Item = (u16, u64, u64)> {
        self.open_files.iter().filter_map(|file| match &file.kind {
            FileKind::Socket(Socket {
                state: SocketState::Outbound(remote),
                traffic: (sent, received),
                ..
            }) => Some((remote.port(), *sent, *received)),
            _ => None,
        })
    }
}

/// `size` bytes that belong at `offset`, and are at `position` in the data file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: u64,
    pub size: u64,
    pub position: u64,
}

/// Shared anonymous memory, a System V segment, or a file that has no name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SharedMemory {
    pub size: u64,
    pub contents: Vec<Extent>,
    pub segment: Option<Segment>,
    /// Only a file that is open has one. gunicorn's workers show by it that they are alive.
    pub metadata: Option<Metadata>,
}

/// The identity of a System V segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub id: i32,
    pub key: i32,
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Metadata {
    /// With the type's bits.
    pub mode: u32,
    pub owner: (u32, u32),
    /// In seconds and nanoseconds.
    pub accessed: (i64, i64),
    pub modified: (i64, i64),
}

/// One entry of the folder that holds the sandbox's writes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub path: OsString,
    pub kind: EntryKind,
    pub metadata: Metadata,
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum EntryKind {
    Folder,
    File {
        size: u64,
        contents: Vec<Extent>,
    },
    SymbolicLink(OsString),
    /// Another name of an earlier entry.
    HardLink(OsString),
    /// A socket, a named pipe, or overlayfs's mark for a deleted file.
    Node,
}
