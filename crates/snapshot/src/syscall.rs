//! Making system calls in another thread.

use crate::arch::{CHANGED_BY_A_CALL, RegisterSets, Registers};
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

/// Waits until a traced thread stops. Returns the signal, with the ptrace event above its low byte.
pub(crate) fn wait_for_stop(tid: i32) -> Result<i32> {
    match sys::wait(tid, true).context("wait for a thread")? {
        Some(status) if libc::WIFSTOPPED(status) => Ok(status >> 8),
        _ => busy!("has ended"),
    }
}

/// Has a stopped thread make `call` through the instruction for that at `instruction`, and returns the
/// kernel's result. It raises no signal, and leaves the thread's general registers changed.
pub(crate) fn inject(tid: i32, instruction: u64, call: &Syscall) -> Result<i64> {
    let kept = RegisterSets::read(tid, CHANGED_BY_A_CALL)?;
    let mut registers = Registers::read(tid)?;
    registers.jump_to(instruction);
    registers.prepare(call);
    registers.write(tid)?;
    for _entry_and_exit in 0..2 {
        sys::resume_until_syscall(tid).context("resume a thread")?;
        if wait_for_stop(tid)? != SYSCALL_STOP {
            refuse!("got a signal in {}", call.name);
        }
    }
    kept.write(tid)?;
    Ok(Registers::read(tid)?.0[Registers::RESULT].cast_signed())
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
