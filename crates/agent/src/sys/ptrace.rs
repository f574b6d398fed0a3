//! Tracing commands and their descendants. Only the agent's main thread may call these.

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;

use rustix::io::Errno;
use rustix::process::Pid;

use super::fork::last_errno;

const FOLLOW: c_int = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE;
/// The signal that is reported for a stop at the entry or the exit of a call.
pub(crate) const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;

/// The system call at which a thread has stopped.
pub(crate) struct Call {
    pub(crate) number: u64,
    pub(crate) arguments: [u64; 6],
    /// The number that the filter returned with its action.
    pub(crate) tag: u32,
    pub(crate) stack_pointer: u64,
    /// Whether the call has run. The number, the arguments and the tag then mean nothing.
    pub(crate) has_run: bool,
}

/// Makes the parent this process's tracer. The process then stops as soon as it has run a program.
pub(super) fn trace_me() -> Result<(), Errno> {
    request(libc::PTRACE_TRACEME, 0, 0)
}

/// Has a stopped process, and all that it starts, stop at each filtered call and each new program.
pub(crate) fn follow(pid: Pid) -> Result<(), Errno> {
    request(libc::PTRACE_SETOPTIONS, pid.as_raw_pid(), FOLLOW)
}

/// Like [`follow`], for a thread that is not traced yet. It runs on, and job control keeps working.
pub(crate) fn seize(thread: Pid) -> Result<(), Errno> {
    request(libc::PTRACE_SEIZE, thread.as_raw_pid(), FOLLOW | libc::PTRACE_O_TRACESYSGOOD)
}

/// Has a seized thread stop before its next instruction.
pub(crate) fn interrupt(thread: Pid) -> Result<(), Errno> {
    request(libc::PTRACE_INTERRUPT, thread.as_raw_pid(), 0)
}

/// Leaves a seized thread that a signal has stopped as it is, until SIGCONT.
pub(crate) fn listen(thread: Pid) -> Result<(), Errno> {
    request(libc::PTRACE_LISTEN, thread.as_raw_pid(), 0)
}

/// Stops tracing a stopped thread, and delivers `signal` to it.
pub(crate) fn detach(thread: Pid, signal: c_int) -> Result<(), Errno> {
    request(libc::PTRACE_DETACH, thread.as_raw_pid(), signal)
}

/// Like [`resume`], and the thread stops again at the next entry or exit of any call.
pub(crate) fn resume_until_syscall(thread: Pid, signal: c_int) -> Result<(), Errno> {
    request(libc::PTRACE_SYSCALL, thread.as_raw_pid(), signal)
}

pub(crate) fn read_word(thread: Pid, address: u64) -> Result<i64, Errno> {
    let mut word = 0_i64;
    // SAFETY: unlike libc's wrapper, the kernel writes the word to the last argument, which outlives the call.
    let result = unsafe {
        libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKDATA, thread.as_raw_pid(), address, &raw mut word)
    };
    if result < 0 { Err(last_errno()) } else { Ok(word) }
}

pub(crate) fn write_word(thread: Pid, address: u64, word: i64) -> Result<(), Errno> {
    // SAFETY: the address is in the other process, and the last argument is the word itself.
    let result = unsafe { libc::ptrace(libc::PTRACE_POKEDATA, thread.as_raw_pid(), address, word) };
    if result < 0 { Err(last_errno()) } else { Ok(()) }
}

/// Lets a stopped thread go on, and delivers `signal` to it unless that is 0.
pub(crate) fn resume(thread: Pid, signal: c_int) -> Result<(), Errno> {
    request(libc::PTRACE_CONT, thread.as_raw_pid(), signal)
}

pub(crate) fn stopped_call(thread: Pid) -> Result<Call, Errno> {
    let mut info = MaybeUninit::<libc::ptrace_syscall_info>::zeroed();
    // SAFETY: the kernel writes at most the given size. The structure is plain numbers, so it is valid
    // both zeroed and filled, whichever member of its union is read.
    unsafe {
        let (size, info_at) = (size_of_val(&info), info.as_mut_ptr());
        if libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, thread.as_raw_pid(), size, info_at) < 0 {
            return Err(last_errno());
        }
        let info = info.assume_init();
        let (call, has_run) = (info.u.seccomp, info.op == libc::PTRACE_SYSCALL_INFO_EXIT);
        let stack_pointer = info.stack_pointer;
        Ok(Call { number: call.nr, arguments: call.args, tag: call.ret_data, stack_pointer, has_run })
    }
}

fn request(request: c_uint, pid: c_int, value: c_int) -> Result<(), Errno> {
    // SAFETY: this module passes only requests that take no pointer.
    let result = unsafe { libc::ptrace(request, pid, 0_usize, libc::c_long::from(value)) };
    if result < 0 { Err(last_errno()) } else { Ok(()) }
}
