//! Making system calls in another thread, on x86-64.

use serde::{Deserialize, Serialize};

use crate::error::{Context, busy, refuse};
use crate::{Error, Result, sys};

/// What `waitpid` reports for a stop at the entry or the exit of a call.
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// A system call with its arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Syscall {
    pub name: &'static str,
    pub number: u64,
    pub arguments: [u64; 6],
}

/// Builds a [`Syscall`] from its constant in `libc` and any integers.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {
        $crate::syscall::Syscall::new(stringify!($name), libc::$name, &[$(i128::from($argument)),*])
    };
}
pub(crate) use syscall;

impl Syscall {
    pub fn new(name: &'static str, number: i64, given: &[i128]) -> Self {
        let mut arguments = [0; 6];
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a register holds either sign"
        )]
        arguments.iter_mut().zip(given).for_each(|(argument, &given)| *argument = given as u64);
        Self { name: name.trim_start_matches("SYS_"), number: number.cast_unsigned(), arguments }
    }

    /// The error for this call's negative result.
    pub fn failure(&self, result: i64) -> Error {
        let cause = std::io::Error::from_raw_os_error(i32::try_from(-result).unwrap_or(0));
        let [first, second, ..] = self.arguments;
        Error::Refused(format!("cannot call {}({first:#x}, {second:#x}): {cause}", self.name))
    }
}

/// The kernel's `user_regs_struct`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registers(pub [u64; 27]);

impl Registers {
    pub const RBX: usize = 5;
    pub const RAX: usize = 10;
    /// The number of the call that the thread is in, or -1.
    pub const ORIG_RAX: usize = 15;
    pub const RIP: usize = 16;
    pub const CS: usize = 17;
    /// RDI, RSI, RDX, R10, R8 and R9.
    const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];

    /// The registers with which the kernel makes the interrupted call again, once the thread goes on. A relative
    /// timeout then starts over.
    pub fn restarting(mut self) -> Self {
        const RESTART_UNLESS_HANDLED: i64 = -514;
        const RESTART_FROM_RECORD: i64 = -516;
        // These fail with EINTR for any stop, which the program would otherwise never have seen.
        const INTERRUPTED_BY_A_STOP: [i64; 15] = [
            libc::SYS_epoll_wait,
            libc::SYS_epoll_pwait,
            libc::SYS_epoll_pwait2,
            libc::SYS_rt_sigtimedwait,
            libc::SYS_accept,
            libc::SYS_accept4,
            libc::SYS_recvfrom,
            libc::SYS_recvmsg,
            libc::SYS_recvmmsg,
            libc::SYS_read,
            libc::SYS_readv,
            libc::SYS_sendto,
            libc::SYS_sendmsg,
            libc::SYS_semtimedop,
            libc::SYS_io_getevents,
        ];
        let interrupted = -i64::from(libc::EINTR);
        let (call, result) = (self.0[Self::ORIG_RAX].cast_signed(), self.0[Self::RAX].cast_signed());
        let result = match result {
            _ if call < 0 => result,
            // The kernel's record of the first call is not saved.
            RESTART_FROM_RECORD if call == libc::SYS_restart_syscall => interrupted,
            RESTART_FROM_RECORD => RESTART_UNLESS_HANDLED,
            _ if result == interrupted && INTERRUPTED_BY_A_STOP.contains(&call) => RESTART_UNLESS_HANDLED,
            _ => result,
        };
        self.0[Self::RAX] = result.cast_unsigned();
        self
    }
}

/// Waits until a traced thread stops. Returns the signal, with the ptrace event above its low byte.
pub(crate) fn wait_for_stop(tid: i32) -> Result<i32> {
    match sys::wait(tid, true).context("wait for a thread")? {
        Some(status) if libc::WIFSTOPPED(status) => Ok(status >> 8),
        _ => busy!("has ended"),
    }
}

/// Has a stopped thread make `call` through the `syscall` instruction at `instruction`, and returns the
/// kernel's result. It raises no signal, and leaves the thread's registers changed.
pub(crate) fn inject(tid: i32, instruction: u64, call: &Syscall) -> Result<i64> {
    let mut registers = sys::registers(tid).context("read registers")?;
    registers.0[Registers::RIP] = instruction;
    registers.0[Registers::ORIG_RAX] = u64::MAX;
    registers.0[Registers::RAX] = call.number;
    for (index, argument) in Registers::ARGUMENTS.into_iter().zip(call.arguments) {
        registers.0[index] = argument;
    }
    sys::set_registers(tid, &registers).context("set registers")?;
    for _entry_and_exit in 0..2 {
        sys::resume_until_syscall(tid).context("resume a thread")?;
        if wait_for_stop(tid)? != SYSCALL_STOP {
            refuse!("got a signal in {}", call.name);
        }
    }
    Ok(sys::registers(tid).context("read registers")?.0[Registers::RAX].cast_signed())
}

/// Like [`inject`], and a failure of the call is an error.
pub(crate) fn inject_ok(tid: i32, instruction: u64, call: &Syscall) -> Result<u64> {
    let result = inject(tid, instruction, call)?;
    u64::try_from(result).map_err(|_| call.failure(result))
}

/// The words of native-endian `bytes`.
pub(crate) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_the_stop_interrupted_is_made_again() {
        let result_after = |call: i64, result: i64| {
            let mut registers = Registers([0; 27]);
            registers.0[Registers::ORIG_RAX] = call.cast_unsigned();
            registers.0[Registers::RAX] = result.cast_unsigned();
            registers.restarting().0[Registers::RAX].cast_signed()
        };
        assert_eq!(result_after(libc::SYS_epoll_wait, -4), -514);
        assert_eq!(result_after(libc::SYS_nanosleep, -516), -514);
        assert_eq!(result_after(libc::SYS_read, 7), 7);
        // A thread that is not in a call may have any number there.
        assert_eq!(result_after(-1, -516), -516);
    }
}
