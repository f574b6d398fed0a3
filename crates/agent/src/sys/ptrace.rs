//! Tracing a command and its descendants. Only the thread that started the command may call these.

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;

use rustix::io::Errno;
use rustix::process::Pid;

use super::fork::last_errno;

/// A system call that a seccomp filter has stopped before it runs.
pub(crate) struct Call {
    pub(crate) number: u64,
    pub(crate) arguments: [u64; 6],
    /// The number that the filter returned with its action.
    pub(crate) tag: u32,
}

/// Makes the parent this process's tracer. The process then stops as soon as it has run a program.
pub(super) fn trace_me() -> Result<(), Errno> {
    request(libc::PTRACE_TRACEME, 0, 0)
}

/// Has a stopped process, and all that it starts, stop at each filtered call and each new program.
pub(crate) fn follow(pid: Pid) -> Result<(), Errno> {
    let options = libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE;
    request(libc::PTRACE_SETOPTIONS, pid.as_raw_pid(), options)
}

/// Lets a stopped thread go on, and delivers `signal` to it unless that is 0.
pub(crate) fn resume(thread: Pid, signal: c_int) -> Result<(), Errno> {
    request(libc::PTRACE_CONT, thread.as_raw_pid(), signal)
}

/// The call at which a filter has stopped `thread`.
pub(crate) fn stopped_call(thread: Pid) -> Result<Call, Errno> {
    let mut info = MaybeUninit::<libc::ptrace_syscall_info>::zeroed();
    // SAFETY: the kernel writes at most the given size. The structure is plain numbers, so it is valid
    // both zeroed and filled, whichever member of its union is read.
    unsafe {
        let (size, info_at) = (size_of_val(&info), info.as_mut_ptr());
        if libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, thread.as_raw_pid(), size, info_at) < 0 {
            return Err(last_errno());
        }
        let call = info.assume_init().u.seccomp;
        Ok(Call { number: call.nr, arguments: call.args, tag: call.ret_data })
    }
}

fn request(request: c_uint, pid: c_int, value: c_int) -> Result<(), Errno> {
    // SAFETY: this module passes only requests that take no pointer.
    let result = unsafe { libc::ptrace(request, pid, 0_usize, libc::c_long::from(value)) };
    if result < 0 { Err(last_errno()) } else { Ok(()) }
}
