//! Lists of system calls that a traced thread runs by itself, which is much quicker than a stop for each.
//!
//! They are in a file that every restored process has mapped, with the code that runs them on its first page.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::MemfdFlags;

use super::layout::{Layout, SCRIPT_BYTES};
use crate::arch::{INSTRUCTION_OFFSET, RUNNER, Registers};
use crate::error::{Context, refuse};
use crate::image::PAGE;
use crate::syscall::{Syscall, inject_ok, syscall, wait_for_stop, words};
use crate::{Result, data, sys};

/// Each step is eight words: the call's number, its arguments and its result. A negative number ends the list.
const STEP_BYTES: u64 = 64;

pub(super) struct Scripts {
    file: File,
    address: u64,
    /// The offset in the file at which the next script goes.
    used: u64,
}

/// A script that is being written. Its data comes first, and then its steps.
pub(super) struct Script {
    address: u64,
    data: Vec<u8>,
    steps: Vec<Syscall>,
}

/// A script that a thread is running.
#[must_use]
pub(super) struct Running {
    tid: i32,
    first_step: u64,
    steps: Vec<Syscall>,
}

impl Script {
    pub fn push(&mut self, call: Syscall) {
        self.steps.push(call);
    }

    /// The address at which the thread finds a copy of `bytes`, with a NUL after it.
    pub fn bytes(&mut self, bytes: &[u8]) -> u64 {
        let address = self.address + self.data.len() as u64;
        self.data.extend_from_slice(bytes);
        self.data.resize((self.data.len() + 1).next_multiple_of(8), 0);
        address
    }

    pub fn words(&mut self, words: &[u64]) -> u64 {
        self.bytes(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>())
    }
}

/// Adds a call to a script. Its arguments may add data to that script.
macro_rules! step {
    ($script:expr, $($call:tt)+) => {{
        let call = $crate::syscall::syscall!($($call)+);
        $script.push(call);
    }};
}
pub(super) use step;

impl Scripts {
    /// The file's descriptor is `first_free` or above.
    pub fn new(layout: &Layout, first_free: i32) -> Result<Self> {
        let create = || -> std::io::Result<File> {
            let file = rustix::fs::memfd_create("scripts", MemfdFlags::CLOEXEC)?;
            let file = File::from(rustix::io::fcntl_dupfd_cloexec(file, first_free)?);
            file.set_len(SCRIPT_BYTES)?;
            file.write_all_at(&RUNNER, 0)?;
            Ok(file)
        };
        Ok(Self { file: create().context("create a file")?, address: layout.addresses.start, used: PAGE })
    }

    /// Maps the file in a fork of this process, which has an instruction for system calls at `instruction`.
    pub fn map_in(&self, pid: i32, instruction: u64) -> Result<()> {
        let (file, flags) = (self.file.as_raw_fd(), libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE);
        for (offset, size, access) in
            [(0, PAGE, libc::PROT_EXEC), (PAGE, SCRIPT_BYTES - PAGE, libc::PROT_WRITE)]
        {
            let map = syscall!(
                SYS_mmap,
                self.address + offset,
                size,
                libc::PROT_READ | access,
                flags,
                file,
                offset
            );
            inject_ok(pid, instruction, &map)?;
        }
        Ok(())
    }

    /// The address of an instruction for system calls in each process that has the file mapped.
    pub fn instruction(&self) -> u64 {
        self.address + INSTRUCTION_OFFSET
    }

    /// It must be [started](Self::start) before another one is made.
    pub fn new_script(&self) -> Script {
        Script { address: self.address + self.used, data: Vec::new(), steps: Vec::new() }
    }

    /// Stores a script for a stopped thread, and lets it run.
    pub fn start(&mut self, tid: i32, script: Script) -> Result<Running> {
        let (first_step, steps) = self.store(script)?;
        let mut registers = Registers::read(tid)?;
        registers.jump_to(self.address);
        registers.0[Registers::STEP] = first_step;
        registers.write(tid)?;
        sys::resume(tid, 0).context("run a script")?;
        Ok(Running { tid, first_step, steps })
    }

    /// Makes a script's data readable by the threads. Returns the address of its steps, and those steps.
    pub fn store(&mut self, script: Script) -> Result<(u64, Vec<Syscall>)> {
        let Script { address, data: mut bytes, steps } = script;
        let first_step = address + bytes.len() as u64;
        let words = steps.iter().flat_map(|call| [call.number].into_iter().chain(call.arguments).chain([0]));
        bytes.extend(words.chain([u64::MAX]).flat_map(u64::to_ne_bytes));
        self.used += bytes.len() as u64;
        if self.used > SCRIPT_BYTES {
            refuse!("the processes have too many mappings");
        }
        self.file.write_all_at(&bytes, address - self.address).context("store a script")?;
        Ok((first_step, steps))
    }

    /// Waits for a script's end, and returns the result of its last step.
    pub fn finish(&self, running: Running) -> Result<i64> {
        let Running { tid, first_step, steps } = running;
        let signal = wait_for_stop(tid)?;
        if signal != libc::SIGTRAP {
            refuse!("got signal {signal} while it was restored");
        }
        let reached = Registers::read(tid)?.0[Registers::STEP];
        let failed =
            usize::try_from((reached - first_step) / STEP_BYTES).ok().and_then(|index| steps.get(index));
        let end = reached - self.address + if failed.is_some() { STEP_BYTES } else { 0 };
        let result = data::read(&self.file, &(end - 8..end)).context("read a script's result")?;
        let result = words(&result).next().unwrap_or(0).cast_signed();
        match failed {
            Some(call) => Err(call.failure(result)),
            None => Ok(result),
        }
    }

    /// Has a thread run the steps that `write` adds.
    pub fn run(&mut self, tid: i32, write: impl FnOnce(&mut Script)) -> Result<i64> {
        let mut script = self.new_script();
        write(&mut script);
        let running = self.start(tid, script)?;
        self.finish(running)
    }
}
