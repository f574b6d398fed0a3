//! `ptrace`, on a thread by its id.

use std::ffi::{c_int, c_uint, c_void};
use std::io;

use super::check;
use crate::image::Rseq;

/// More than any processor's `XSAVE` area or SVE registers.
const MAX_REGISTER_SET_BYTES: usize = 32 << 10;

/// For the requests that take a number.
fn request(request: c_uint, tid: i32, number: c_int) -> io::Result<()> {
    // SAFETY: this module passes only requests that take no pointer.
    check(unsafe { libc::ptrace(request, tid, 0_usize, libc::c_long::from(number)) }).map(drop)
}

/// For the requests that read or write memory.
///
/// # Safety
///
/// `data` must have the size and the layout that `request` expects.
unsafe fn transfer<T>(request: c_uint, tid: i32, address: usize, data: &mut T) -> io::Result<()> {
    // SAFETY: the caller vouches for the layout, and the reference outlives the call.
    check(unsafe { libc::ptrace(request, tid, address, std::ptr::from_mut(data).cast::<c_void>()) }).map(drop)
}

/// Starts to trace a thread, and asks it to stop.
pub(crate) fn seize(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_TRACESYSGOOD)?;
    interrupt(tid)
}

pub(crate) fn interrupt(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, tid, 0)
}

/// Has the kernel kill a stopped thread, and those that it clones, if we end before detaching them.
pub(crate) fn kill_on_exit(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_SETOPTIONS, tid, libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL)
}

/// Lets a thread go on, and delivers `signal` unless that is 0.
pub(crate) fn resume(tid: i32, signal: c_int) -> io::Result<()> {
    request(libc::PTRACE_CONT, tid, signal)
}

pub(crate) fn resume_until_syscall(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_SYSCALL, tid, 0)
}

pub(crate) fn detach(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_DETACH, tid, 0)
}

/// The status of a thread that has stopped or ended. Without `block`, it is `None` while the thread runs.
pub(crate) fn wait(tid: i32, block: bool) -> io::Result<Option<c_int>> {
    let (mut status, flags) = (0, if block { libc::__WALL } else { libc::__WALL | libc::WNOHANG });
    // SAFETY: the kernel writes one `int`.
    Ok((check(unsafe { libc::waitpid(tid, &raw mut status, flags) })? > 0).then_some(status))
}

pub(crate) fn signal_mask(tid: i32) -> io::Result<u64> {
    let mut mask = 0_u64;
    // SAFETY: the kernel writes as many bytes as the third argument says.
    unsafe { transfer(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>(), &mut mask) }?;
    Ok(mask)
}

pub(crate) fn set_signal_mask(tid: i32, mut mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads as many bytes as the third argument says.
    unsafe { transfer(libc::PTRACE_SETSIGMASK, tid, size_of::<u64>(), &mut mask) }
}

pub(crate) fn register_set(tid: i32, set: usize) -> io::Result<Vec<u8>> {
    let mut bytes = [0_u8; MAX_REGISTER_SET_BYTES];
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes within the buffer, which outlives the call, and then shortens its length.
    unsafe { transfer(libc::PTRACE_GETREGSET, tid, set, &mut buffer) }?;
    Ok(bytes[..buffer.iov_len].to_vec())
}

pub(crate) fn set_register_set(tid: i32, set: usize, bytes: &[u8]) -> io::Result<()> {
    let mut buffer = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel only reads the buffer.
    unsafe { transfer(libc::PTRACE_SETREGSET, tid, set, &mut buffer) }
}

pub(crate) fn rseq(tid: i32) -> io::Result<Rseq> {
    const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
    let mut words = [0_u64; 3];
    // SAFETY: the kernel writes at most as many bytes as the third argument says.
    unsafe { transfer(GET_RSEQ_CONFIGURATION, tid, size_of_val(&words), &mut words) }?;
    Ok(Rseq { address: words[0], size: words[1] & 0xffff_ffff, signature: words[1] >> 32 })
}
