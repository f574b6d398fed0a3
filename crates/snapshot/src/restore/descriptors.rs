//! The steps that give a process its descriptors.

use std::os::unix::ffi::OsStrExt;

use super::open_files::Opened;
use super::script::{Script, step};
use crate::image::{Address, Descriptor, FileKind, Image, Lock, OpenFile, Process, Socket, SocketState};

const SET_SIGNAL: i32 = 10;
const SET_OWNER: i32 = 15;

/// The process has every opened file under a high number, and no other descriptor.
pub(super) fn restore(script: &mut Script, image: &Image, process: &Process, opened: &Opened) {
    // From the highest down, so that 0 is free for as long as the process opens files itself.
    for descriptor in process.descriptors.iter().rev() {
        let (number, file) = (descriptor.number, &image.open_files[descriptor.open_file]);
        let flags = if descriptor.close_on_exec { libc::O_CLOEXEC } else { 0 };
        if !open_as_zero(script, file) {
            step!(script, SYS_dup3, opened.number(descriptor.open_file), number, flags);
        } else if number != 0 {
            step!(script, SYS_dup3, 0, number, flags);
            step!(script, SYS_close, 0);
        }
    }
    // This comes before the locks, since closing any descriptor of a file drops its POSIX locks.
    step!(script, SYS_close_range, opened.first_free, u32::MAX, 0);
    for Descriptor { number, open_file, locks, .. } in &process.descriptors {
        let file = &image.open_files[*open_file];
        if file.holder == Some((process.pid, *number)) {
            complete(script, *number, file);
        }
        locks.iter().for_each(|lock| take_lock(script, *number, lock));
    }
}

/// Opens a file that refers to a process, which did not exist when the others were opened. Returns whether
/// `file` is such a one.
fn open_as_zero(script: &mut Script, file: &OpenFile) -> bool {
    match &file.kind {
        FileKind::Signals { mask } => {
            step!(
                script,
                SYS_signalfd4,
                -1,
                script.words(&[*mask]),
                8,
                file.flags & libc::O_NONBLOCK.cast_unsigned()
            );
        }
        FileKind::Process { pid } => {
            step!(
                script,
                SYS_pidfd_open,
                *pid,
                file.flags & (libc::O_NONBLOCK | libc::O_EXCL).cast_unsigned()
            );
        }
        FileKind::ProcFile(path) => {
            step!(script, SYS_openat, libc::AT_FDCWD, script.bytes(path.as_bytes()), file.flags);
            if file.position != 0 {
                step!(script, SYS_lseek, 0, file.position, libc::SEEK_SET);
            }
        }
        _ => return false,
    }
    true
}

/// Does what has to be done once for an open file, and by a process that holds it.
fn complete(script: &mut Script, number: i32, file: &OpenFile) {
    if let Some((owner, signal)) = file.signal_owner {
        step!(script, SYS_fcntl, number, SET_OWNER, script.words(&[owner]));
        step!(script, SYS_fcntl, number, SET_SIGNAL, signal);
    }
    if file.flags & libc::O_ASYNC.cast_unsigned() != 0 {
        step!(script, SYS_fcntl, number, libc::F_SETFL, file.flags);
    }
    match &file.kind {
        // An epoll knows a file by its number too, and a signalfd wakes only the process that added it.
        FileKind::Epoll(watches) => {
            for watch in watches {
                // The structure is packed on x86-64 alone.
                let mut event = watch.events.to_ne_bytes().to_vec();
                event.resize(std::mem::offset_of!(libc::epoll_event, u64), 0);
                event.extend(watch.data.to_ne_bytes());
                step!(
                    script,
                    SYS_epoll_ctl,
                    number,
                    libc::EPOLL_CTL_ADD,
                    watch.descriptor,
                    script.bytes(&event)
                );
            }
        }
        // The path is in the process's view, and clients get the credentials of whoever listens.
        FileKind::Socket(Socket { address: Address::Local { bytes, file_mode }, state, .. }) => {
            let address = script.bytes(bytes);
            let path = address + size_of::<libc::sa_family_t>() as u64;
            if file_mode.is_some() {
                step!(script, SYS_unlinkat, libc::AT_FDCWD, path, 0);
            }
            step!(script, SYS_bind, number, address, bytes.len() as u64);
            if let Some(mode) = *file_mode {
                step!(script, SYS_fchmodat, libc::AT_FDCWD, path, mode);
            }
            if let SocketState::Listening { backlog } = *state {
                step!(script, SYS_listen, number, backlog);
            }
        }
        _ => {}
    }
}

fn take_lock(script: &mut Script, number: i32, lock: &Lock) {
    match lock.command {
        Some(command) => {
            let kind = if lock.is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK };
            let range = script.words(&[kind.cast_unsigned().into(), lock.start, lock.length, 0]);
            step!(script, SYS_fcntl, number, command, range);
        }
        None => {
            let kind = if lock.is_exclusive { libc::LOCK_EX } else { libc::LOCK_SH };
            step!(script, SYS_flock, number, kind | libc::LOCK_NB);
        }
    }
}
