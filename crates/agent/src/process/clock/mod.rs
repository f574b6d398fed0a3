//! Moves the wall clock of every process.
//!
//! A time namespace cannot move this clock, and a preloaded library misses Go and running processes. So the agent
//! becomes every thread's tracer. It [patches the vDSO](vdso) to make real system calls, and a seccomp filter hands it
//! the [calls](calls) that read the wall clock or wait for it. Nothing is traced until the clock is first moved.

mod calls;
mod vdso;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{self as os, Pid, Signal, WaitOptions, WaitStatus};
use sandtest_logging::LogIgnored;
use sandtest_snapshot::tracee;
use sandtest_wire::agent::{Context, Fault};
use seccompiler::BpfProgramRef;

use self::calls::ReplacedArgument;
use self::vdso::Vdso;
use super::{Processes, all_pids, seccomp};
use crate::sys::ptrace;
use crate::usage::{state_of, threads_of};

const ACTION: &str = "move the clock";
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Clock {
    /// How many nanoseconds the sandbox's clock is ahead of the real one.
    offset: i64,
    threads: HashMap<Pid, Thread>,
}

#[derive(Clone, Copy)]
enum Thread {
    /// It was running when the clock moved, and gets the filter at its next call.
    Unfiltered,
    Filtered,
    /// It is in a call, whose argument must be put back when that returns.
    Waiting(ReplacedArgument),
}

impl Processes {
    pub(crate) async fn set_clock_offset(&self, offset: i64) -> Result<(), Fault> {
        while offset != 0 && !self.clock.lock().is_moved() && !self.clock.lock().adopt_all()? {
            // The threads go on meanwhile, so the one that was in the way leaves the vDSO.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.clock.lock().offset = offset;
        Ok(())
    }

    /// What the wall clock shows to the processes.
    pub(crate) fn now(&self) -> SystemTime {
        let (now, offset) = (SystemTime::now(), self.clock.lock().offset);
        let distance = Duration::from_nanos(offset.unsigned_abs());
        if offset < 0 { now - distance } else { now + distance }
    }

    /// Whether threads may be stopped only because they wait for the agent to tell them the time.
    pub(crate) fn traces_clock(&self) -> bool {
        !self.clock.lock().threads.is_empty()
    }
}

impl Clock {
    fn is_moved(&self) -> bool {
        self.offset != 0
    }

    /// The filter for a command that starts now, if it must be [attached](Self::attach).
    pub(super) fn filter(&self) -> Result<Option<BpfProgramRef<'static>>, Fault> {
        self.is_moved().then(calls::filter).transpose()
    }

    /// Starts to follow a command that has asked to be traced and has just run its program.
    pub(super) fn attach(&mut self, pid: Pid) -> Result<(), Fault> {
        let wait = || rustix::io::retry_on_intr(|| os::waitpid(Some(pid), WaitOptions::UNTRACED));
        let attach = || {
            wait()?;
            Vdso::of(pid)?.patch()?;
            // Only a seized process can be stopped by a signal as usual. It runs no instruction in between.
            ptrace::detach(pid, libc::SIGSTOP)?;
            wait()?;
            ptrace::seize(pid)?;
            io::Result::Ok(os::kill_process(pid, Signal::CONT)?)
        };
        let attached = attach().inspect_err(|_| os::kill_process(pid, Signal::KILL).log_ignored());
        attached.context("have a new process follow the clock")?;
        self.threads.insert(pid, Thread::Filtered);
        Ok(())
    }

    /// Stops every thread, and patches every process. Returns `false` if a thread is in the code to be replaced.
    fn adopt_all(&mut self) -> Result<bool, Fault> {
        self.stop_all()?;
        let mut is_complete = true;
        for pid in all_pids()? {
            let threads = Vec::from_iter(threads_of(pid).filter(|&thread| is_alive(thread)));
            let Some(&first) = threads.first() else { continue };
            let patched = Vdso::of(first).and_then(|vdso| {
                // A thread whose registers cannot be read is in the kernel.
                let mut addresses =
                    threads.iter().filter_map(|it| tracee::program_counter(it.as_raw_pid()).ok());
                if addresses.any(|address| vdso.would_overwrite(address)) {
                    Ok(false)
                } else {
                    vdso.patch().map(|()| true)
                }
            });
            match patched {
                Ok(is_patched) => is_complete &= is_patched,
                Err(_) if !is_alive(first) => {}
                Err(error) => return Err(Fault::new(ACTION, cannot_follow(pid, error))),
            }
        }
        Ok(is_complete)
    }

    /// A thread that still runs may start another, so the list is read until all on it have stopped.
    fn stop_all(&mut self) -> Result<(), Fault> {
        let (began, mut interrupted) = (Instant::now(), HashSet::new());
        loop {
            let mut running = None;
            for thread in all_pids()?.into_iter().flat_map(threads_of) {
                if interrupted.insert(thread) {
                    self.interrupt(thread)?;
                    running = Some(thread);
                } else if matches!(state_of(thread), Some(b'R' | b'S')) {
                    running = Some(thread);
                }
            }
            match running {
                None => return Ok(()),
                Some(thread) if began.elapsed() > STOP_TIMEOUT => {
                    return Err(Fault::new(ACTION, cannot_follow(thread, "it does not stop")));
                }
                Some(_) => std::thread::sleep(STOP_POLL),
            }
        }
    }

    fn interrupt(&mut self, thread: Pid) -> Result<(), Fault> {
        // A thread that is ours already cannot be seized, but can be interrupted.
        let seized = ptrace::seize(thread);
        match (ptrace::interrupt(thread), seized) {
            (Ok(()), _) => drop(self.threads.entry(thread).or_insert(Thread::Unfiltered)),
            _ if !is_alive(thread) => {}
            (Err(error), Ok(())) | (_, Err(error)) => {
                let cause = format!("a debugger traces it, or this machine forbids ptrace ({error})");
                return Err(Fault::new(ACTION, cannot_follow(thread, cause)));
            }
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, thread: Pid) {
        self.threads.remove(&thread);
    }

    /// Deals with what a thread has stopped for, and lets it go on. Returns `false` if it is not the clock's.
    pub(super) fn stopped(&mut self, thread: Pid, status: WaitStatus) -> bool {
        let (event, signal) = (status.as_raw() >> 16, status.stopping_signal().unwrap_or(0));
        let state = match self.threads.get(&thread) {
            Some(&state) => state,
            // This is the first stop of a new thread, which has inherited the filter.
            None if event == libc::PTRACE_EVENT_STOP => Thread::Filtered,
            None => return false,
        };
        match self.advance(thread, state, event, signal) {
            Ok(state) => drop(self.threads.insert(thread, state)),
            Err(error) => abort(thread, &error),
        }
        true
    }

    fn advance(&self, thread: Pid, state: Thread, event: i32, signal: i32) -> io::Result<Thread> {
        let tid = thread.as_raw_pid();
        let (state, signal) = match (event, signal, state) {
            (libc::PTRACE_EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU, _) => {
                return Ok(ptrace::listen(thread).map(|()| state)?);
            }
            (libc::PTRACE_EVENT_SECCOMP, ..) => {
                (calls::handle(thread, self.offset)?.map_or(Thread::Filtered, Thread::Waiting), 0)
            }
            (libc::PTRACE_EVENT_EXEC, ..) => {
                Vdso::of(thread)?.patch()?;
                // The thread that ran the program has taken the id of its leader, which may have been waiting.
                (if matches!(state, Thread::Unfiltered) { state } else { Thread::Filtered }, 0)
            }
            (0, ptrace::SYSCALL_STOP, Thread::Waiting(ReplacedArgument { index, original })) => {
                tracee::set_argument(tid, index, original).map_err(io::Error::other)?;
                (Thread::Filtered, 0)
            }
            (0, ptrace::SYSCALL_STOP, Thread::Unfiltered) if !ptrace::stopped_call(thread)?.has_run => {
                let filter = seccomp::encode(calls::filter().map_err(io::Error::other)?);
                tracee::install_filter(tid, &filter).map_err(io::Error::other)?;
                (Thread::Filtered, 0)
            }
            (0, signal, _) if signal != ptrace::SYSCALL_STOP => (state, signal),
            _ => (state, 0),
        };
        match state {
            Thread::Filtered => ptrace::resume(thread, signal)?,
            Thread::Unfiltered | Thread::Waiting(_) => ptrace::resume_until_syscall(thread, signal)?,
        }
        Ok(state)
    }
}

fn is_alive(thread: Pid) -> bool {
    !matches!(state_of(thread), None | Some(b'Z' | b'X'))
}

fn cannot_follow(thread: Pid, cause: impl std::fmt::Display) -> String {
    let name = fs::read_to_string(format!("/proc/{thread}/comm")).unwrap_or_default();
    format!("`{}` (process {thread}) cannot follow it: {cause}", name.trim_end())
}

/// Kills a process that would otherwise go on with the wrong time, and says why on its standard error.
fn abort(thread: Pid, error: &io::Error) {
    // Most errors only mean that the thread has been killed, and it is then no longer stopped.
    if ptrace::stopped_call(thread).is_err() {
        return;
    }
    let stderr =
        File::options().append(true).custom_flags(libc::O_NONBLOCK).open(format!("/proc/{thread}/fd/2"));
    let message = format!("sandtest: the clock has moved, and {}\n", cannot_follow(thread, error));
    stderr.and_then(|mut stderr| stderr.write_all(message.as_bytes())).log_ignored();
    os::kill_process(thread, Signal::KILL).log_ignored();
}
