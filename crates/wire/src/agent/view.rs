use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Names a view within its sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ViewId(pub u64);

/// How to build a mount namespace. The host decides everything; the agent only applies it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewPlan {
    /// The view to start from, whose files stay shared. Without one, the first step mounts `/`.
    pub base: Option<ViewId>,
    /// Applied in order.
    pub steps: Vec<Step>,
    /// Gives the view's processes an empty network in place of the sandbox's.
    pub offline: bool,
    /// The likely user of its first command, whose user namespace the agent prepares early.
    pub user: Option<super::User>,
}

/// One change to a view.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Mounts something, creating the mount point if need be.
    Mount(Attachment),
    /// Makes all that is mounted so far read-only.
    FreezeAll,
}

/// A mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// Where it appears in the view.
    pub target: PathBuf,
    /// What appears there.
    pub source: Source,
    /// Refuses writes, also to mounts beneath it.
    pub read_only: bool,
    /// Refuses to run programs from it.
    pub no_exec: bool,
}

impl Attachment {
    /// A mount with no restriction.
    pub fn new(target: impl Into<PathBuf>, source: Source) -> Self {
        Self { target: target.into(), source, read_only: false, no_exec: false }
    }
}

/// What can be mounted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// Layers.
    Overlay(Overlay),
    /// A file or folder of the host.
    Host(PathBuf),
    /// A device of the host, which unlike a [`Host`](Self::Host) path can be opened.
    Device(PathBuf),
    /// A file or folder as the base view has it.
    Base(PathBuf),
    /// A throwaway folder that is the same in every view which mounts this name.
    Shared(String),
    /// An empty folder in memory, with a size limit in bytes.
    Memory(Option<u64>),
    /// A file with these contents.
    File(Vec<u8>),
    /// The sandbox's `/proc`.
    Proc,
    /// The sandbox's `/dev`.
    Dev,
    /// The sandbox's `/sys`.
    Sys,
}

/// Read-only layers, and maybe one that takes the writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    /// The topmost comes first.
    pub lower: Vec<Lower>,
    /// Without it the mount is read-only.
    pub upper: Option<Upper>,
    /// Reads the layers as [`UNPRIVILEGED_ID`](super::UNPRIVILEGED_ID), so that root's private files stay
    /// unreadable.
    pub public_only: bool,
}

/// A read-only layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lower {
    /// A folder of the host.
    Folder(PathBuf),
    /// Entries by relative path. Folders that lead to them take their mode from the layers below.
    Generated(Vec<(PathBuf, Entry)>),
}

/// One thing in a generated layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// A folder with this mode.
    Folder(u32),
    /// A text file that anyone may read.
    Text(String),
    /// A symbolic link to this target.
    Link(PathBuf),
    /// Hides what the layers below have here.
    Whiteout,
}

/// Where an overlay's writes go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Upper {
    /// They end with the sandbox.
    Scratch,
    /// They are kept on the host.
    Folder {
        /// Receives the changes.
        changes: PathBuf,
        /// The kernel's working space, on the same file system.
        work: PathBuf,
    },
}
