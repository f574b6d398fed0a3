//! All of this crate's `unsafe`: system calls that no crate wraps safely.

mod ptrace;
mod region;

use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::AssertUnwindSafe;

pub(crate) use self::ptrace::*;
pub(crate) use self::region::Region;

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// Forks, and returns the child's id. The child runs `work`, and exits with 0 if that returns `true`.
///
/// It fails in a process with several threads, where another one might hold a lock.
pub fn run_in_child(work: impl FnOnce() -> bool) -> io::Result<i32> {
    // The kernel refuses this in a process with several threads, and otherwise does nothing.
    // SAFETY: with this flag, nothing is unshared.
    check(unsafe { libc::unshare(libc::CLONE_THREAD) })?;
    // SAFETY: the process has one thread, so the child's copy of its memory is consistent.
    let pid = unsafe { libc::fork() };
    check(pid)?;
    if pid == 0 {
        let succeeded = std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(false);
        // SAFETY: this ends the child before it can return into its parent's code.
        unsafe { libc::_exit(c_int::from(!succeeded)) }
    }
    Ok(pid)
}

/// What [`is_shared`] compares.
#[derive(Clone, Copy)]
pub(crate) enum Shared {
    /// What these descriptors of the two threads lead to.
    OpenFile(i32, i32),
    Memory,
    Descriptors,
    /// The root, the working directory and the umask.
    Folders,
}

/// Whether two threads use the same kernel object.
pub(crate) fn is_shared(first: i32, second: i32, object: Shared) -> io::Result<bool> {
    let (kind, left, right) = match object {
        Shared::OpenFile(left, right) => (0, left, right),
        Shared::Memory => (1, 0, 0),
        Shared::Descriptors => (2, 0, 0),
        Shared::Folders => (3, 0, 0),
    };
    let (left, right) = (c_long::from(left), c_long::from(right));
    // SAFETY: these kinds of comparison take no pointer.
    Ok(check(unsafe { libc::syscall(libc::SYS_kcmp, first, second, kind, left, right) })? == 0)
}

/// Whether the `nth` watch that `epoll` has under the number `watched` is for the file that has that number now.
pub(crate) fn epoll_watches(pid: i32, epoll: i32, watched: i32, nth: i32) -> io::Result<bool> {
    const EPOLL_TARGET: c_int = 7;
    let slot = [epoll, watched, nth];
    // SAFETY: the kernel reads three 32-bit numbers, which outlive the call.
    let order = unsafe {
        libc::syscall(libc::SYS_kcmp, pid, pid, EPOLL_TARGET, c_long::from(watched), &raw const slot)
    };
    Ok(check(order)? == 0)
}

/// Reads a socket option of up to 256 bytes.
pub(crate) fn socket_option(socket: impl AsFd, level: i32, name: i32) -> io::Result<Vec<u8>> {
    let (mut value, mut size) = (vec![0_u8; 256], 256);
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `size` bytes. The callers leave out the options that count in larger
    // units or follow pointers in the value.
    check(unsafe { libc::getsockopt(socket, level, name, value.as_mut_ptr().cast(), &raw mut size) })?;
    value.truncate(size as usize);
    Ok(value)
}

/// Whether a socket has a packet filter, or may have one.
pub(crate) fn has_filter(socket: impl AsFd) -> bool {
    let (socket, mut length) = (socket.as_fd().as_raw_fd(), 0);
    // SAFETY: with a length of 0, the kernel writes only the filter's length.
    let result = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_GET_FILTER, std::ptr::null_mut(), &raw mut length)
    };
    length > 0 || (result < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EACCES))
}

pub(crate) fn set_socket_option(socket: impl AsFd, level: i32, name: i32, value: &[u8]) -> io::Result<()> {
    let (socket, size) = (socket.as_fd().as_raw_fd(), u32::try_from(value.len()).map_err(io::Error::other)?);
    // SAFETY: the kernel only reads the value, and the size is the value's.
    check(unsafe { libc::setsockopt(socket, level, name, value.as_ptr().cast(), size) }).map(drop)
}

/// The `sockaddr` that a socket is bound to.
pub(crate) fn socket_address(socket: impl AsFd) -> io::Result<Vec<u8>> {
    let (mut address, mut size) = (vec![0_u8; 128], 128);
    // SAFETY: the kernel writes at most `size` bytes.
    check(unsafe {
        libc::getsockname(socket.as_fd().as_raw_fd(), address.as_mut_ptr().cast(), &raw mut size)
    })?;
    address.truncate(size as usize);
    Ok(address)
}

/// Sets how often a timer's descriptor says that it has fired.
pub(crate) fn set_ticks(timer: impl AsFd, ticks: u64) -> io::Result<()> {
    const SET_TICKS: libc::Ioctl = 0x4008_5400;
    // SAFETY: this request reads one `u64`.
    check(unsafe { libc::ioctl(timer.as_fd().as_raw_fd(), SET_TICKS, &raw const ticks) }).map(drop)
}

/// Chooses the number of the next watch that is added to an inotify instance.
pub(crate) fn set_next_watch(inotify: impl AsFd, number: u32) -> io::Result<()> {
    const SET_NEXT_WATCH: libc::Ioctl = 0x4004_4900;
    // SAFETY: this request takes a number, and no pointer.
    check(unsafe { libc::ioctl(inotify.as_fd().as_raw_fd(), SET_NEXT_WATCH, libc::c_ulong::from(number)) })
        .map(drop)
}
