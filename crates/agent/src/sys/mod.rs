//! All of the agent's `unsafe`: system calls that no crate wraps safely.

mod children;
mod fork;
mod machine;
pub(crate) mod ptrace;

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::mount::MountAttrFlags;
use rustix::thread::UnshareFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) use children::{Confinement, ENTER, EXECUTE, hold_user_namespace, start_agent, start_command};
pub(crate) use fork::Program;
pub use machine::{set_clock, time_stamp_counter, try_kvm};

/// Lets the runtime wait for `descriptor`.
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, for as long as its owner lives.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Like [`watch`] for the reading end of a pipe, but what is written there does not wake the runtime.
pub(crate) fn hold(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: as above.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::WRITABLE) }?)
}

/// Gives this thread a root and working directory of its own, so that it can change mount namespace.
pub(crate) fn unshare_directories() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate what other threads own.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?)
}

/// Moves this thread to a copy of its mount namespace.
pub(crate) fn unshare_mounts() -> io::Result<()> {
    // SAFETY: as in `unshare_directories`.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?)
}

/// Moves this thread to an empty network.
pub(crate) fn unshare_network() -> io::Result<()> {
    // SAFETY: as in `unshare_directories`.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Adds restrictions to a mount and to all beneath it.
pub(crate) fn restrict_mounts(mount: impl AsFd, restrictions: MountAttrFlags) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: restrictions.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path and the attributes outlive the call, which only reads them, and the size is theirs.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            &raw const attributes,
            size_of::<libc::mount_attr>(),
        )
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Runs `work` with this thread's file access checked as user and group `id`, if that id is mapped.
pub(crate) fn with_file_identity<T>(id: u32, work: impl FnOnce() -> T) -> T {
    let set = |id| {
        // SAFETY: these take no pointers and change the calling thread alone.
        unsafe { (libc::setfsgid(id), libc::setfsuid(id)) }
    };
    set(id);
    let result = work();
    set(0);
    result
}

/// A process's hard `RLIMIT_RSS`, unless it is gone.
pub(crate) fn hard_rss_limit(pid: rustix::process::Pid) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: with no new limit, the call only writes the old one, which outlives it.
    let result = unsafe {
        libc::prlimit(pid.as_raw_nonzero().get(), libc::RLIMIT_RSS, std::ptr::null(), &raw mut limit)
    };
    (result == 0).then_some(limit.rlim_max)
}

/// Marks this process's inherited descriptors close-on-exec, so that its children do not get them.
pub fn withhold_descriptors() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed, so every owner of a descriptor still has it.
    let result =
        unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
