//! A process's table of descriptors.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::fs::FileType;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::inotify;
use super::open_files::{OpenFiles, is_readable};
use super::remote::Remote;
use super::shared_memory::SharedMemories;
use crate::error::{Context, busy, refuse};
use crate::image::{Descriptor, EpollWatch, FileKind, Lock, OpenFile};
use crate::syscall::syscall;
use crate::{Result, proc, sys};

const GET_SIGNAL: i32 = 11;
const GET_OWNER: i32 = 16;
/// `open` adds this to every file's flags, and `libc` has it as 0.
const LARGE_FILE: u32 = if cfg!(target_arch = "aarch64") { 0o400_000 } else { 0o100_000 };

pub(super) fn save(
    remote: &Remote,
    confinement: usize,
    open_files: &mut OpenFiles<'_>,
    shared: &mut SharedMemories,
) -> Result<Vec<Descriptor>> {
    let pid = remote.pid;
    let process = Pid::from_raw(pid).ok_or(rustix::io::Errno::SRCH);
    let process =
        process.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty())).context("be opened")?;
    let mut descriptors = Vec::new();
    for number in proc::numbers(format_args!("{pid}/fd")) {
        let info = proc::text(format_args!("{pid}/fdinfo/{number}"))?;
        let flags: u32 = proc::field(&info, "flags:", 8)?;
        let close_on_exec = libc::O_CLOEXEC.cast_unsigned();
        let inode = proc::field(&info, "ino:", 10)?;
        let open_file = if let Some(known) = open_files.find(pid, number, inode)? {
            known
        } else {
            let copy = rustix::process::pidfd_getfd(&process, number, PidfdGetfdFlags::empty());
            let copy = copy.context("lend a descriptor")?;
            let held = Held { pid, number, confinement, flags, info: &info, copy: &copy };
            let file = OpenFile {
                kind: held.kind(open_files, shared)?,
                flags: flags & !(close_on_exec | LARGE_FILE),
                position: proc::field(&info, "pos:", 10)?,
                holder: Some((pid, number)),
                signal_owner: signal_owner(remote, number, flags)?,
            };
            open_files.add_held(file, inode)
        };
        let locks =
            info.lines().filter_map(|line| line.strip_prefix("lock:")).map(lock).collect::<Result<_>>()?;
        descriptors.push(Descriptor { number, open_file, close_on_exec: flags & close_on_exec != 0, locks });
    }
    Ok(descriptors)
}

/// A descriptor of a frozen process.
struct Held<'a> {
    pid: i32,
    number: i32,
    confinement: usize,
    flags: u32,
    /// Its entry in `fdinfo`.
    info: &'a str,
    /// Our own descriptor for the same open file.
    copy: &'a OwnedFd,
}

impl Held<'_> {
    fn kind(&self, open_files: &mut OpenFiles<'_>, shared: &mut SharedMemories) -> Result<FileKind> {
        let Self { pid, number, confinement, flags, info, copy } = *self;
        let path = proc::link(format_args!("{pid}/fd/{number}"))?;
        let found = rustix::fs::fstat(copy).context("show an open file")?;
        Ok(match path.as_os_str().as_bytes() {
            [b'/', ..] if found.st_nlink == 0 && FileType::from_raw_mode(found.st_mode).is_file() => {
                FileKind::Unnamed(shared.add_open(copy, &path)?)
            }
            [b'/', ..] => open_files.named_kind(confinement, &path, found.st_ino)?,
            name if name.starts_with(b"pipe:") => {
                FileKind::Pipe(open_files.add_pipe(copy, found.st_ino, flags)?)
            }
            name if name.starts_with(b"socket:") => {
                open_files.add_socket(copy, (pid, confinement), found.st_ino, info)?
            }
            b"anon_inode:[eventpoll]" => FileKind::Epoll(self.epoll_watches()?),
            b"anon_inode:[signalfd]" => FileKind::Signals { mask: proc::field(info, "sigmask:", 16)? },
            b"anon_inode:[eventfd]" => FileKind::Event {
                count: proc::field(info, "eventfd-count:", 16)?,
                is_semaphore: proc::field::<u8>(info, "eventfd-semaphore:", 10)? != 0,
            },
            b"anon_inode:[timerfd]" => self.timer()?,
            b"anon_inode:[pidfd]" => match proc::field(info, "Pid:", 10)? {
                pid @ 1.. => FileKind::Process { pid },
                _ => busy!("holds a pidfd of a process that has ended"),
            },
            b"anon_inode:inotify" if is_readable(copy)? => busy!("has not read its inotify events"),
            b"anon_inode:inotify" => {
                let watches = inotify::watches(info, pid, open_files.confinement(confinement))?;
                FileKind::Inotify { confinement, watches }
            }
            _ => refuse!("holds {}", path.display()),
        })
    }

    fn timer(&self) -> Result<FileKind> {
        // Asking for the setting also brings the count of a periodic timer up to date.
        let read = || -> Result<_> {
            let setting = rustix::time::timerfd_gettime(self.copy).context("show a timer")?;
            let info = proc::text(format_args!("{}/fdinfo/{}", self.pid, self.number))?;
            Ok((setting, proc::field(&info, "ticks:", 10)?))
        };
        let ((_, ticks_before), (setting, ticks)) = (read()?, read()?);
        if ticks != ticks_before {
            busy!("has a timer that is firing");
        }
        let [left, interval] = [setting.it_value, setting.it_interval].map(Duration::try_from);
        let clock = proc::field(self.info, "clockid:", 10)?;
        Ok(FileKind::Timer {
            clock,
            ticks,
            left: left.unwrap_or_default(),
            interval: interval.unwrap_or_default(),
        })
    }

    fn epoll_watches(&self) -> Result<Vec<EpollWatch>> {
        let mut watches = Vec::new();
        for line in self.info.lines().filter(|line| line.starts_with("tfd:")) {
            let descriptor = proc::number_after(line, "tfd:", 10)?;
            let is_watched = |nth| sys::epoll_watches(self.pid, self.number, descriptor, nth);
            if !is_watched(0).unwrap_or(false) || is_watched(1).is_ok() {
                refuse!("has an epoll that watches a descriptor which it has closed");
            }
            // `epoll_ctl` always adds these, also to a one-shot watch that has fired and so has lost them.
            let always = (libc::EPOLLERR | libc::EPOLLHUP).cast_unsigned();
            let events = proc::number_after::<u32>(line, "events:", 16)? | always;
            watches.push(EpollWatch { descriptor, events, data: proc::number_after(line, "data:", 16)? });
        }
        watches.sort_unstable();
        Ok(watches)
    }
}

/// nginx's master learns by SIGIO that a worker has written.
fn signal_owner(remote: &Remote, number: i32, flags: u32) -> Result<Option<(u64, u64)>> {
    if flags & libc::O_PATH.cast_unsigned() != 0 {
        return Ok(None);
    }
    let [owner] = remote.query(remote.pid, syscall!(SYS_fcntl, number, GET_OWNER, remote.buffer))?;
    if owner >> 32 == 0 {
        return Ok(None);
    }
    Ok(Some((owner, remote.call(remote.pid, syscall!(SYS_fcntl, number, GET_SIGNAL))?)))
}

/// From a line such as `1: POSIX ADVISORY WRITE 7 00:2a:19 0 EOF`.
fn lock(line: &str) -> Result<Lock> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [_, kind, _, access, _, _, start, end] = words[..] else {
        refuse!("holds a lock of an unknown kind")
    };
    let command = match kind {
        "POSIX" => Some(libc::F_SETLK),
        "OFDLCK" => Some(libc::F_OFD_SETLK),
        "FLOCK" => None,
        _ => refuse!("holds a lease on a file"),
    };
    let start = proc::number(Some(start), 10)?;
    let length = if end == "EOF" { 0 } else { proc::number::<u64>(Some(end), 10)? - start + 1 };
    Ok(Lock { command, is_exclusive: access == "WRITE", start, length })
}
