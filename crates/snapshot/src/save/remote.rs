//! Asking a frozen process for the state that only it can read.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use sandtest_logging::LogIgnored;

use super::mappings::syscall_instruction;
use crate::error::Context;
use crate::syscall::{Syscall, inject, inject_ok, syscall, words};
use crate::{Result, data};

/// The size of [`Remote::buffer`].
pub(super) const BUFFER_BYTES: u64 = 64 << 10;

pub(super) struct Remote {
    pub pid: i32,
    pub vdso: Range<u64>,
    /// Memory that is mapped in the process for the results of calls, until this is dropped.
    pub buffer: u64,
    memory: File,
    instruction: u64,
}

impl Remote {
    pub fn new(pid: i32, vdso: Range<u64>) -> Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        let memory = memory.context("open its memory")?;
        let instruction = syscall_instruction(&memory, &vdso)?;
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let buffer =
            inject_ok(pid, instruction, &syscall!(SYS_mmap, 0, BUFFER_BYTES, protection, flags, -1, 0))?;
        Ok(Self { pid, vdso, buffer, memory, instruction })
    }

    /// The kernel's result of a call in the thread `tid`, which is negative for a failure.
    pub fn attempt(&self, tid: i32, call: Syscall) -> Result<i64> {
        inject(tid, self.instruction, &call)
    }

    /// The result of a call that must succeed.
    pub fn call(&self, tid: i32, call: Syscall) -> Result<u64> {
        inject_ok(tid, self.instruction, &call)
    }

    /// The first words that a call writes to [`Self::buffer`].
    pub fn query<const N: usize>(&self, tid: i32, call: Syscall) -> Result<[u64; N]> {
        self.memory.write_all_at([[0; 8]; N].as_flattened(), self.buffer).context("write to its memory")?;
        self.call(tid, call)?;
        self.words(self.buffer)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let bytes = self.bytes(address, 8 * N as u64)?;
        let mut words = words(&bytes);
        Ok(std::array::from_fn(|_| words.next().unwrap_or(0)))
    }

    pub fn bytes(&self, address: u64, size: u64) -> Result<Vec<u8>> {
        data::read(&self.memory, &(address..address.saturating_add(size))).context("read its memory")
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.call(self.pid, syscall!(SYS_munmap, self.buffer, BUFFER_BYTES)).log_ignored();
    }
}
