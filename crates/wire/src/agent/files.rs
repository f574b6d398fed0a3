use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Work on a view's files, done as the sandbox's root. Links never lead out of the view.
#[derive(Debug, Serialize, Deserialize)]
pub enum FileOp {
    /// Gives the number of bytes, as `u64`, that then follow on the stream.
    Read {
        /// A regular file.
        path: PathBuf,
        /// Where to start.
        offset: u64,
        /// The most to read.
        limit: u64,
    },
    /// Gives `()` once the file is open, takes the rest of the stream, and gives `()` again.
    Write(PathBuf, WriteMode),
    /// Gives `()` once a regular file is open, and then replies to each [`BlockOp`] on the stream.
    Open {
        /// The file.
        path: PathBuf,
        /// Creates or empties it, to be written rather than read.
        replace: bool,
    },
    /// Gives the [`Metadata`] of what a path leads to.
    Stat(PathBuf),
    /// Gives the [`Metadata`] of a path itself, even if it is a link.
    StatLink(PathBuf),
    /// Gives a folder's entries as `Vec<DirEntry>`, by name.
    List(PathBuf),
    /// Gives a path with its links resolved.
    Canonicalize(PathBuf),
    /// Gives a link's target.
    ReadLink(PathBuf),
    /// Creates one folder. Gives `()`, as do all that follow.
    CreateDir(PathBuf),
    /// Creates a folder and its parents, unless they exist.
    CreateDirAll(PathBuf),
    /// Removes a file, a link or an empty folder.
    Remove(PathBuf),
    /// Removes a file, a link or a whole folder.
    RemoveAll(PathBuf),
    /// Moves the first path to the second, also between mounts.
    Rename(PathBuf, PathBuf),
    /// Copies the first path to the second: a folder with all it holds, a link as a link.
    Copy(PathBuf, PathBuf),
    /// Creates a link.
    Link {
        /// The link itself.
        path: PathBuf,
        /// The path that the link points to.
        target: PathBuf,
    },
    /// Sets permission bits.
    SetMode(PathBuf, u32),
}

/// The most bytes that one [`BlockOp`] reads or writes.
pub const MAX_BLOCK_BYTES: u32 = 1 << 20;

/// Work on a file that [`FileOp::Open`] holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BlockOp {
    /// Gives the number of bytes, as `u32`, that then follow. It is less only at the file's end.
    Read {
        /// Where to start.
        offset: u64,
        /// How many to read.
        length: u32,
    },
    /// Takes the bytes that follow, and gives `()`.
    Write {
        /// Where they go.
        offset: u64,
        /// How many follow.
        length: u32,
    },
}

/// What happens to a file's old contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteMode {
    /// They are dropped; the file keeps its mode.
    Replace,
    /// They are kept, and new bytes go after them.
    Append,
}

/// What a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, pipe or socket.
    Other,
}

/// Facts about a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// What it is.
    pub kind: FileKind,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When it was last written, unless that was before 1970.
    pub modified: Option<SystemTime>,
    /// When it was created, where the file system knows.
    pub created: Option<SystemTime>,
}

/// One entry of a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirEntry {
    /// Its name, with invalid UTF-8 replaced.
    pub name: String,
    /// Facts about the entry itself, even if it is a link.
    pub metadata: Metadata,
}
