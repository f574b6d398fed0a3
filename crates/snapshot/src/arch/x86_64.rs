//! x86-64.

use std::io;

use super::{INTERRUPTED_BY_A_STOP, Registers};
use crate::Result;
use crate::syscall::Syscall;

/// The end of the addresses that a process can map.
pub(crate) const USER_END: u64 = 0x7fff_ffff_f000;
/// `syscall`.
pub(crate) const CALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];
pub(crate) const INSTRUCTION_ALIGNMENT: usize = 1;
/// The floating-point and vector registers, as `XSAVE` stores them.
pub(crate) const EXTENDED_STATE: &[usize] = &[0x202];
/// The sets that a system call changes.
pub(crate) const CHANGED_BY_A_CALL: &[usize] = &[];

/// Runs the steps of a script, at RBX, and traps at their end or at the first that fails.
#[rustfmt::skip]
pub(crate) const RUNNER: [u8; 51] = [
    0x8b, 0x03,                         // next: mov eax, [rbx]
    0x85, 0xc0,                         //       test eax, eax
    0x78, 0x2c,                         //       js done
    0x48, 0x8b, 0x7b, 0x08,             //       mov rdi, [rbx + 8]
    0x48, 0x8b, 0x73, 0x10,             //       mov rsi, [rbx + 16]
    0x48, 0x8b, 0x53, 0x18,             //       mov rdx, [rbx + 24]
    0x4c, 0x8b, 0x53, 0x20,             //       mov r10, [rbx + 32]
    0x4c, 0x8b, 0x43, 0x28,             //       mov r8, [rbx + 40]
    0x4c, 0x8b, 0x4b, 0x30,             //       mov r9, [rbx + 48]
    0x0f, 0x05,                         //       syscall
    0x48, 0x89, 0x43, 0x38,             //       mov [rbx + 56], rax
    0x48, 0x3d, 0x01, 0xf0, 0xff, 0xff, //       cmp rax, -4095
    0x73, 0x06,                         //       jae done
    0x48, 0x83, 0xc3, 0x40,             //       add rbx, 64
    0xeb, 0xce,                         //       jmp next
    0xcc,                               // done: int3
];
/// Where `syscall` is in [`RUNNER`].
pub(crate) const INSTRUCTION_OFFSET: u64 = 30;

impl Registers {
    /// RIP.
    pub const PROGRAM_COUNTER: usize = 16;
    /// RAX.
    pub const RESULT: usize = 10;
    /// RBX, where [`RUNNER`] has the address of its step.
    pub const STEP: usize = 5;
    /// The number of the call that the thread is in, or -1.
    const ORIG_RAX: usize = 15;
    /// RDI, RSI, RDX, R10, R8 and R9.
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];

    pub fn is_in_a_call(&self) -> bool {
        self.0[Self::ORIG_RAX].cast_signed() >= 0
    }

    pub fn jump_to(&mut self, address: u64) {
        self.0[Self::PROGRAM_COUNTER] = address;
        self.0[Self::ORIG_RAX] = u64::MAX;
    }

    /// For the registers at a call's entry: has the thread make that call again.
    pub fn repeat_call(&mut self) {
        self.0[Self::RESULT] = self.0[Self::ORIG_RAX];
        self.jump_to(self.0[Self::PROGRAM_COUNTER] - CALL_INSTRUCTION.len() as u64);
    }

    pub fn prepare(&mut self, call: &Syscall) {
        self.0[Self::RESULT] = call.number;
        for (index, argument) in Self::ARGUMENTS.into_iter().zip(call.arguments) {
            self.0[index] = argument;
        }
    }

    /// The registers with which the kernel makes the interrupted call again, once the thread goes on. A relative
    /// timeout then starts over.
    fn restarting(mut self) -> Self {
        const RESTART_UNLESS_HANDLED: i64 = -514;
        const RESTART_FROM_RECORD: i64 = -516;
        let interrupted = -i64::from(libc::EINTR);
        let (call, result) = (self.0[Self::ORIG_RAX].cast_signed(), self.0[Self::RESULT].cast_signed());
        let result = match result {
            _ if call < 0 => result,
            // The kernel's record of the first call is not saved.
            RESTART_FROM_RECORD if call == libc::SYS_restart_syscall => interrupted,
            RESTART_FROM_RECORD => RESTART_UNLESS_HANDLED,
            _ if result == interrupted && INTERRUPTED_BY_A_STOP.contains(&call) => RESTART_UNLESS_HANDLED,
            _ => result,
        };
        self.0[Self::RESULT] = result.cast_unsigned();
        self
    }
}

/// Stops a thread with `stop`, and returns the registers with which it goes on as if it had not been stopped.
pub(crate) fn registers_at_stop(tid: i32, stop: impl FnOnce() -> Result<()>) -> Result<Registers> {
    stop()?;
    Ok(Registers::read(tid)?.restarting())
}

/// The general registers say which call a thread is in, so there is nothing else to forget.
pub(super) fn forget_call(_tid: i32) -> io::Result<()> {
    Ok(())
}

/// The kernel does this itself, from the general registers.
pub(crate) fn reenter_call(_tid: i32, _registers: &Registers, _signal_mask: u64) -> Result<()> {
    Ok(())
}

/// A function that makes the call `number` with its own arguments: `mov eax, number; syscall; ret`.
pub(crate) fn function_for_call(number: u16) -> Vec<u8> {
    [&[0xb8], &u32::from(number).to_le_bytes()[..], CALL_INSTRUCTION, &[0xc3]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_the_stop_interrupted_is_made_again() {
        let result_after = |call: i64, result: i64| {
            let mut registers = Registers(vec![0; 27]);
            registers.0[Registers::ORIG_RAX] = call.cast_unsigned();
            registers.0[Registers::RESULT] = result.cast_unsigned();
            registers.restarting().0[Registers::RESULT].cast_signed()
        };
        assert_eq!(result_after(libc::SYS_epoll_wait, -4), -514);
        assert_eq!(result_after(libc::SYS_nanosleep, -516), -514);
        assert_eq!(result_after(libc::SYS_read, 7), 7);
        // A thread that is not in a call may have any number there.
        assert_eq!(result_after(-1, -516), -516);
    }
}
