//! Stopping every process of a sandbox, and letting them go on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use sandtest_logging::LogIgnored;

use crate::arch::{self, Registers};
use crate::error::{Context, busy, refuse};
use crate::syscall::words;
use crate::{Result, data, proc, sys};

/// A thread that waits for its `vfork` child, or for a disk, does not stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
const STOP_POLL: Duration = Duration::from_micros(50);
const INTERRUPTED: i32 = libc::PTRACE_EVENT_STOP << 8 | libc::SIGTRAP;

/// Processes that this one traces and keeps stopped. If it ends without [`thaw`](Self::thaw), they are killed.
#[derive(Default)]
#[must_use]
pub struct Frozen {
    /// The threads of each process, with the leader first.
    pub(crate) processes: BTreeMap<i32, Vec<StoppedThread>>,
}

/// A thread, with what it needs to go on after calls have been made in it.
pub(crate) struct StoppedThread {
    pub tid: i32,
    pub registers: Registers,
    pub signal_mask: u64,
}

impl Frozen {
    /// Stops every process but the agent and the caller.
    pub(crate) fn freeze(&mut self) -> Result<()> {
        let own = rustix::process::getpid().as_raw_pid();
        // A thread that still runs may start another, so the list is read until it has nothing new.
        loop {
            let mut found_more = false;
            for pid in proc::numbers("").into_iter().filter(|&pid| pid != 1 && pid != own) {
                for tid in [pid].into_iter().chain(proc::numbers(format_args!("{pid}/task"))) {
                    let threads = self.processes.entry(pid).or_default();
                    if threads.iter().all(|thread| thread.tid != tid) {
                        threads.push(stop(tid).map_err(|error| error.about(&proc::name(pid), pid))?);
                        found_more = true;
                    }
                }
            }
            if !found_more {
                return Ok(());
            }
        }
    }

    /// Lets the processes go on as they were.
    pub fn thaw(self) {
        // Each of these fails only for a thread that has been killed.
        for StoppedThread { tid, registers, signal_mask } in self.processes.into_values().flatten() {
            registers
                .write(tid)
                .and_then(|()| arch::reenter_call(tid, &registers, signal_mask))
                .log_ignored();
            sys::set_signal_mask(tid, signal_mask).log_ignored();
            sys::detach(tid).log_ignored();
        }
    }
}

/// Stops a thread and blocks its signals, so that it runs only the calls that are made in it.
fn stop(tid: i32) -> Result<StoppedThread> {
    let mut registers = arch::registers_at_stop(tid, || interrupt(tid))?;
    abort_sequence(tid, &mut registers).context("read a thread's restartable sequence")?;
    let signal_mask = sys::signal_mask(tid).context("read a signal mask")?;
    sys::kill_on_exit(tid).and_then(|()| sys::set_signal_mask(tid, u64::MAX)).context("block signals")?;
    Ok(StoppedThread { tid, registers, signal_mask })
}

fn interrupt(tid: i32) -> Result<()> {
    if let Err(error) = sys::seize(tid) {
        busy!("is ending, or cannot be traced: {error}");
    }
    let began = Instant::now();
    loop {
        match sys::wait(tid, false).context("wait for a thread")? {
            None if began.elapsed() < STOP_TIMEOUT => std::thread::sleep(STOP_POLL),
            None => busy!("does not stop"),
            Some(status) if !libc::WIFSTOPPED(status) => busy!("has ended"),
            Some(status) if status >> 8 == INTERRUPTED => break,
            Some(status) if status >> 16 != 0 => refuse!("has been stopped by a signal"),
            // A signal was on its way, which the thread must still get.
            Some(status) => {
                sys::interrupt(tid).context("stop a thread")?;
                sys::resume(tid, libc::WSTOPSIG(status)).context("deliver a signal")?;
            }
        }
    }
    Ok(())
}

/// Moves a thread that is in a restartable sequence to the sequence's abort handler. The kernel would do that as
/// the thread went on, but forgets the sequence once a call is made in the thread.
fn abort_sequence(tid: i32, registers: &mut Registers) -> io::Result<()> {
    let rseq = sys::rseq(tid)?;
    if rseq.address == 0 || registers.is_in_a_call() {
        return Ok(());
    }
    let memory = File::open(format!("/proc/{tid}/mem"))?;
    let read = |address: u64, count: u64| -> io::Result<Vec<u64>> {
        Ok(words(&data::read(&memory, &(address..address.saturating_add(8 * count)))?).collect())
    };
    if let [_, sequence] = read(rseq.address, 2)?[..]
        && sequence != 0
        && let [_, start, length, abort] = read(sequence, 4)?[..]
        && registers.0[Registers::PROGRAM_COUNTER].wrapping_sub(start) < length
    {
        registers.0[Registers::PROGRAM_COUNTER] = abort;
    }
    Ok(())
}
