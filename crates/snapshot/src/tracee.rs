//! Changing the system calls of a stopped thread, for a caller that is its tracer.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::arch::{self, Registers};
use crate::error::Context;
use crate::syscall::{inject_ok, syscall, wait_for_stop};
use crate::{Result, sys};

/// The address of the thread's next instruction.
pub fn program_counter(tid: i32) -> Result<u64> {
    Ok(Registers::read(tid)?.0[Registers::PROGRAM_COUNTER])
}

/// The machine code of a function that passes up to three arguments to the call `number`, and returns its result.
pub fn function_for_call(number: u16) -> Vec<u8> {
    arch::function_for_call(number)
}

/// At a call's entry: has the call return `result` without running.
pub fn skip_call(tid: i32, result: i64) -> Result<()> {
    let mut registers = Registers::read(tid)?;
    registers.jump_to(registers.0[Registers::PROGRAM_COUNTER]);
    registers.0[Registers::RESULT] = result.cast_unsigned();
    registers.write(tid)
}

/// At a call's entry or its exit: replaces one of the arguments after the first.
pub fn set_argument(tid: i32, index: usize, value: u64) -> Result<()> {
    let mut registers = Registers::read(tid)?;
    registers.0[Registers::ARGUMENTS[index]] = value;
    registers.write_within_call(tid)
}

/// At a call's entry: has the thread install a seccomp filter. It makes its own call once it goes on.
pub fn install_filter(tid: i32, instructions: &[u8]) -> Result<()> {
    const INSTRUCTION_BYTES: u64 = 8;
    const HEADER_BYTES: u64 = 16;
    let (mut registers, signal_mask) =
        (Registers::read(tid)?, sys::signal_mask(tid).context("block signals")?);
    registers.repeat_call();
    skip_call(tid, 0)?;
    sys::set_signal_mask(tid, u64::MAX).context("block signals")?;
    sys::resume_until_syscall(tid).context("resume a thread")?;
    wait_for_stop(tid)?;

    let call = |call| inject_ok(tid, registers.0[Registers::PROGRAM_COUNTER], &call);
    let (length, flags) = (instructions.len() as u64, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // A goroutine's stack has no room to spare.
    let buffer =
        call(syscall!(SYS_mmap, 0, HEADER_BYTES + length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0))?;
    let header = [length / INSTRUCTION_BYTES, buffer + HEADER_BYTES].map(u64::to_ne_bytes);
    let memory = File::options().write(true).open(format!("/proc/{tid}/mem"));
    let program = [header.as_flattened(), instructions].concat();
    memory.and_then(|memory| memory.write_all_at(&program, buffer)).context("write to its memory")?;
    call(syscall!(SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, buffer))?;
    call(syscall!(SYS_munmap, buffer, HEADER_BYTES + length))?;

    registers.write(tid)?;
    sys::set_signal_mask(tid, signal_mask).context("unblock signals")
}
