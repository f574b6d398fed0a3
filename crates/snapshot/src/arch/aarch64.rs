//! arm64.

use std::fs::File;
use std::io;

use super::{INTERRUPTED_BY_A_STOP, Registers, optional_set};
use crate::error::{Context, busy};
use crate::syscall::{Syscall, wait_for_stop};
use crate::{Result, data, proc, sys};

const FLOATING_POINT: usize = 2;
const THREAD_POINTER: usize = 0x401;
const CALL_NUMBER: usize = 0x404;
const SVE: usize = 0x405;
const ADDRESS_KEYS: usize = 0x407;
const GENERIC_KEY: usize = 0x408;
const TAGGED_ADDRESSES: usize = 0x409;
const ENABLED_KEYS: usize = 0x40a;
const STREAMING_SVE: usize = 0x40b;
const MATRIX: usize = 0x40c;
const FLOATING_POINT_MODE: usize = 0x40e;
const PERMISSION_OVERLAY: usize = 0x40f;

/// The end of the addresses that a process gets unless it asks for higher ones.
pub(crate) const USER_END: u64 = 1 << 48;
/// `svc #0`.
pub(crate) const CALL_INSTRUCTION: &[u8] = &[0x01, 0x00, 0x00, 0xd4];
pub(crate) const INSTRUCTION_ALIGNMENT: usize = 4;
/// The keys are among them, because the return addresses on a thread's stack are signed with its keys.
pub(crate) const EXTENDED_STATE: &[usize] = &[
    FLOATING_POINT,
    SVE,
    FLOATING_POINT_MODE,
    THREAD_POINTER,
    ADDRESS_KEYS,
    GENERIC_KEY,
    ENABLED_KEYS,
    TAGGED_ADDRESSES,
    PERMISSION_OVERLAY,
];
/// The sets that a system call changes. It clears the predicates, and all but 128 bits of each vector.
pub(crate) const CHANGED_BY_A_CALL: &[usize] = &[SVE];

/// Runs the steps of a script, at X19, and traps at their end or at the first that fails.
#[rustfmt::skip]
pub(crate) const RUNNER: [u8; 48] = [
    0x68, 0x02, 0x40, 0xf9, // next: ldr x8, [x19]
    0x48, 0x01, 0xf8, 0xb7, //       tbnz x8, #63, done
    0x60, 0x86, 0x40, 0xa9, //       ldp x0, x1, [x19, #8]
    0x62, 0x8e, 0x41, 0xa9, //       ldp x2, x3, [x19, #24]
    0x64, 0x96, 0x42, 0xa9, //       ldp x4, x5, [x19, #40]
    0x01, 0x00, 0x00, 0xd4, //       svc #0
    0x60, 0x1e, 0x00, 0xf9, //       str x0, [x19, #56]
    0x1f, 0xfc, 0x3f, 0xb1, //       cmn x0, #4095
    0x62, 0x00, 0x00, 0x54, //       b.cs done
    0x73, 0x02, 0x01, 0x91, //       add x19, x19, #64
    0xf6, 0xff, 0xff, 0x17, //       b next
    0x00, 0x00, 0x20, 0xd4, // done: brk #0
];
/// Where `svc` is in [`RUNNER`].
pub(crate) const INSTRUCTION_OFFSET: u64 = 20;

impl Registers {
    pub const PROGRAM_COUNTER: usize = 32;
    /// X0, which is also the first argument.
    pub const RESULT: usize = 0;
    /// X19, where [`RUNNER`] has the address of its step.
    pub const STEP: usize = 19;
    pub const ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    const CALL: usize = 8;
    const STATE: usize = 33;

    /// A stopped thread is either before its call or after it.
    pub fn is_in_a_call(&self) -> bool {
        false
    }

    pub fn jump_to(&mut self, address: u64) {
        /// Set between an indirect branch and its target, where any other instruction would fault.
        const BRANCH_TYPE: u64 = 0b11 << 10;
        self.0[Self::PROGRAM_COUNTER] = address;
        self.0[Self::STATE] &= !BRANCH_TYPE;
    }

    /// For the registers at a call's entry: has the thread make that call again.
    pub fn repeat_call(&mut self) {
        self.jump_to(self.0[Self::PROGRAM_COUNTER] - CALL_INSTRUCTION.len() as u64);
    }

    pub fn prepare(&mut self, call: &Syscall) {
        self.0[Self::CALL] = call.number;
        self.0[..call.arguments.len()].copy_from_slice(&call.arguments);
    }
}

/// Stops a thread with `stop`, and returns the registers with which it goes on as if it had not been stopped.
///
/// The kernel has already put a thread back before a call that it would restart. After one that has failed with
/// EINTR, the result has replaced the first argument, and nothing says that the thread was in a call.
pub(crate) fn registers_at_stop(tid: i32, stop: impl FnOnce() -> Result<()>) -> Result<Registers> {
    // The call's number, its arguments, the stack pointer and the program counter. A thread that has ended has no
    // such file, and `stop` reports that.
    let waiting_in = proc::text(format_args!("{tid}/syscall")).unwrap_or_default();
    stop()?;
    let mut registers = Registers::read(tid)?;
    refuse_matrix_state(tid)?;
    let [call, result, address] =
        [Registers::CALL, Registers::RESULT, Registers::PROGRAM_COUNTER].map(|it| registers.0[it]);
    if result.cast_signed() == -i64::from(libc::EINTR)
        && INTERRUPTED_BY_A_STOP.contains(&call.cast_signed())
        && waiting_in.starts_with(&format!("{call} "))
        && waiting_in.trim_end().ends_with(&format!(" {address:#x}"))
    {
        registers.0[Registers::RESULT] = proc::number_after(&waiting_in, " 0x", 16)?;
        registers.0[Registers::PROGRAM_COUNTER] -= CALL_INSTRUCTION.len() as u64;
    }
    Ok(registers)
}

/// A system call would end the streaming mode of SME. Programs are in it only while they compute.
fn refuse_matrix_state(tid: i32) -> Result<()> {
    const HEADER_BYTES: u32 = 16;
    const FLAGS: usize = 12;
    let read = |set| optional_set(tid, set).context("read vector registers");
    let is_streaming = read(STREAMING_SVE)?.is_some_and(|set| set.get(FLAGS).is_some_and(|it| it & 1 == 1));
    let size = read(MATRIX)?.and_then(|set| set.first_chunk().copied().map(u32::from_ne_bytes));
    if is_streaming || size > Some(HEADER_BYTES) {
        busy!("is using the processor's SME registers");
    }
    Ok(())
}

/// Keeps the kernel from taking the registers that were just set for the result of a call to restart.
pub(super) fn forget_call(tid: i32) -> io::Result<()> {
    sys::set_register_set(tid, CALL_NUMBER, &(-1_i32).to_ne_bytes())
}

/// Takes a thread that is about to make a call as far as that call's entry. A signal that came while the thread was
/// stopped then interrupts the call. Otherwise its handler would run first, and `pause` would wait for another.
pub(crate) fn reenter_call(tid: i32, registers: &Registers, signal_mask: u64) -> Result<()> {
    // Detaching looks like a signal to a call that has been entered, and these would fail for it.
    let would_fail = INTERRUPTED_BY_A_STOP.contains(&registers.0[Registers::CALL].cast_signed());
    if is_call_at(tid, registers.0[Registers::PROGRAM_COUNTER])?
        && (!would_fail || has_signal(tid, signal_mask)?)
    {
        sys::resume_until_syscall(tid).context("resume a thread")?;
        wait_for_stop(tid)?;
    }
    Ok(())
}

fn is_call_at(tid: i32, address: u64) -> Result<bool> {
    let instruction = address..address.saturating_add(CALL_INSTRUCTION.len() as u64);
    let memory = File::open(format!("/proc/{tid}/mem"));
    Ok(memory.and_then(|it| data::read(&it, &instruction)).context("read its memory")? == CALL_INSTRUCTION)
}

fn has_signal(tid: i32, signal_mask: u64) -> Result<bool> {
    let status = proc::text(format_args!("{tid}/status"))?;
    let set = |name| proc::field::<u64>(&status, name, 16);
    Ok((set("SigPnd:")? | set("ShdPnd:")?) & set("SigCgt:")? & !signal_mask != 0)
}

/// A function that makes the call `number` with its own arguments: `bti c; mov x8, #number; svc #0; ret`.
pub(crate) fn function_for_call(number: u16) -> Vec<u8> {
    let words = [0xd503_245f, 0xd280_0008 | u32::from(number) << 5, 0xd400_0001, 0xd65f_03c0];
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
