//! The open files of all processes, each once.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, OFlags, Stat};
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::sockets::Sockets;
use crate::error::{Context, busy, refuse};
use crate::image::{FileKind, NamedFile, OpenFile, Pipe};
use crate::sys::{self, Shared};
use crate::{Confinement, Result, Sandbox, proc};

/// The major number of `/dev/null`, `/dev/zero` and `/dev/urandom`, which have no state.
const MEMORY_DEVICES: u32 = 1;
const SYSFS_MAGIC: rustix::fs::FsWord = 0x6265_6572;
const SQLITE_HEADER: &[u8; 16] = b"SQLite format 3\0";

pub(super) struct OpenFiles<'a> {
    sandbox: &'a Sandbox,
    list: Vec<OpenFile>,
    /// The indexes of those that a descriptor leads to, by inode.
    held: HashMap<u64, Vec<usize>>,
    /// The indexes of the others, by confinement, path and flags.
    named: HashMap<(usize, PathBuf, i32), usize>,
    pipes: Vec<FoundPipe>,
    sockets: Sockets,
}

struct FoundPipe {
    inode: u64,
    pipe: Pipe,
    /// For its reading end and its writing end: whether a saved process holds it, and whether any process does.
    is_held: [bool; 2],
    is_open: [bool; 2],
}

impl<'a> OpenFiles<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Result<Self> {
        let mut pipes = Vec::new();
        for (index, output) in sandbox.outputs.iter().enumerate() {
            let inode = rustix::fs::fstat(output).context("identify a pipe")?.st_ino;
            pipes.push(FoundPipe {
                inode,
                pipe: Pipe::Output(index),
                is_held: [true; 2],
                is_open: [true; 2],
            });
        }
        let (list, held, named, sockets) = Default::default();
        Ok(Self { sandbox, list, held, named, pipes, sockets })
    }

    pub fn confinement(&self, index: usize) -> &'a Confinement {
        &self.sandbox.confinements[index]
    }

    /// The open file that a descriptor leads to, if an earlier descriptor has led to it too.
    pub fn find(&self, pid: i32, number: i32, inode: u64) -> Result<Option<usize>> {
        for &index in self.held.get(&inode).into_iter().flatten() {
            if let Some((holder, first)) = self.list[index].holder
                && sys::is_shared(pid, holder, Shared::OpenFile(number, first))
                    .context("compare descriptors")?
            {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub fn add_held(&mut self, file: OpenFile, inode: u64) -> usize {
        self.held.entry(inode).or_default().push(self.list.len());
        self.list.push(file);
        self.list.len() - 1
    }

    /// The file that the link `/proc/PID/{link}` leads to.
    pub fn add_linked(&mut self, confinement: usize, pid: i32, link: &str, flags: i32) -> Result<usize> {
        let link = format!("{pid}/{link}");
        self.add_named(confinement, &proc::link(&link)?, flags, proc::inode(&link)?)
    }

    /// A file that is in use without a descriptor, which a restore opens with `flags`.
    pub fn add_named(&mut self, confinement: usize, path: &Path, flags: i32, inode: u64) -> Result<usize> {
        let key = (confinement, path.to_owned(), flags);
        if let Some(&index) = self.named.get(&key) {
            return Ok(index);
        }
        let kind @ FileKind::Named(_) = self.named_kind(confinement, path, inode)? else {
            refuse!("uses {}", path.display())
        };
        self.named.insert(key, self.list.len());
        self.list.push(OpenFile {
            kind,
            flags: flags.cast_unsigned(),
            position: 0,
            holder: None,
            signal_owner: None,
        });
        Ok(self.list.len() - 1)
    }

    /// Checks that `path` still leads to `inode`, and that opening it again is enough to restore it.
    pub fn named_kind(&self, confinement: usize, path: &Path, inode: u64) -> Result<FileKind> {
        // The agent opens a command's `/dev/null` by a path of its own.
        let path = if path.starts_with("/dev") && path.ends_with("dev/null") {
            Path::new("/dev/null")
        } else {
            path
        };
        let file = self.confinement(confinement).open(path, OFlags::PATH)?;
        let found = rustix::fs::fstat(&file).context(format_args!("read {}", path.display()))?;
        let system = rustix::fs::fstatfs(&file).context(format_args!("read {}", path.display()))?.f_type;
        if system == rustix::fs::PROC_SUPER_MAGIC {
            return Ok(FileKind::ProcFile(path.into()));
        }
        if found.st_ino != inode {
            refuse!("holds {}, which has been replaced", path.display());
        }
        let version = match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile if system == SYSFS_MAGIC => None,
            // SQLite knows its files by device and inode, which a restore changes, and then refuses to write.
            FileType::RegularFile if is_sqlite(&file) => {
                refuse!("holds the SQLite database {}", path.display())
            }
            FileType::RegularFile => Some(version(&found)),
            FileType::Directory => None,
            FileType::CharacterDevice if rustix::fs::major(found.st_rdev) == MEMORY_DEVICES => None,
            _ => refuse!("holds {}, which is a device or a named pipe", path.display()),
        };
        Ok(FileKind::Named(NamedFile { confinement, path: path.into(), version }))
    }

    /// Returns the index of the pipe that `end` belongs to.
    pub fn add_pipe(&mut self, end: &OwnedFd, inode: u64, flags: u32) -> Result<usize> {
        let flags = OFlags::from_bits_retain(flags);
        if flags.intersects(OFlags::DIRECT | OFlags::RDWR) {
            refuse!("holds a pipe in an unusual mode");
        }
        let index = self.pipes.iter().position(|pipe| pipe.inode == inode).unwrap_or(self.pipes.len());
        if index == self.pipes.len() {
            let capacity = rustix::pipe::fcntl_getpipe_size(end).context("show a pipe")?;
            let pipe = Pipe::Private { capacity, contents: Vec::new() };
            self.pipes.push(FoundPipe { inode, pipe, is_held: [false; 2], is_open: [false; 2] });
        }
        let (found, side) = (&mut self.pipes[index], usize::from(flags.contains(OFlags::WRONLY)));
        found.is_held[side] = true;
        found.is_open[1 - side] = !poll(end, PollFlags::empty())?.intersects(PollFlags::HUP | PollFlags::ERR);
        if let (0, Pipe::Private { capacity, contents }) = (side, &mut found.pipe) {
            *contents = peek(end, *capacity).context("show a pipe's contents")?;
        }
        Ok(index)
    }

    /// `holder` is the process and its confinement. The socket is the next file that is added.
    pub fn add_socket(
        &mut self,
        socket: &OwnedFd,
        holder: (i32, usize),
        inode: u64,
        info: &str,
    ) -> Result<FileKind> {
        let (pid, confinement) = (holder.0, self.confinement(holder.1));
        if proc::field::<u64>(info, "scm_fds:", 10).is_ok_and(|count| count > 0) {
            busy!("has not received a descriptor that was sent to it");
        }
        Ok(FileKind::Socket(self.sockets.add(self.list.len(), socket, inode, pid, confinement)?))
    }

    pub fn finish(mut self) -> Result<(Vec<OpenFile>, Vec<Pipe>)> {
        if self.pipes.iter().any(|pipe| (0..2).any(|side| pipe.is_open[side] && !pipe.is_held[side])) {
            busy!("a process holds a pipe of a command that has ended");
        }
        self.sockets.pair(&mut self.list)?;
        Ok((self.list, self.pipes.into_iter().map(|found| found.pipe).collect()))
    }
}

/// A regular file's size and time of modification.
pub(crate) fn version(found: &Stat) -> (i64, i64, u64) {
    (found.st_size, found.st_mtime, found.st_mtime_nsec)
}

fn is_sqlite(file: &OwnedFd) -> bool {
    let mut header = [0; SQLITE_HEADER.len()];
    File::open(proc::path_of(file)).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header == *SQLITE_HEADER
}

pub(super) fn is_readable(file: impl AsFd) -> Result<bool> {
    Ok(poll(file, PollFlags::IN)?.contains(PollFlags::IN))
}

pub(super) fn poll(file: impl AsFd, wanted: PollFlags) -> Result<PollFlags> {
    let mut polled = [PollFd::new(&file, wanted)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())).context("poll a descriptor")?;
    Ok(polled[0].revents())
}

/// Copies a pipe's contents and leaves them there. Some are never empty: libuv keeps a lock in one.
fn peek(pipe: &OwnedFd, capacity: usize) -> std::io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    if rustix::io::ioctl_fionread(pipe)? > 0 {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::pipe::fcntl_setpipe_size(&writer, capacity)?;
        rustix::pipe::tee(pipe, writer, capacity, SpliceFlags::NONBLOCK)?;
        File::from(reader).read_to_end(&mut contents)?;
    }
    Ok(contents)
}
