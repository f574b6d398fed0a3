//! The sandbox's processes: starting, signalling and reaping them.

mod clock;
mod marked;
mod observe;
mod pump;
mod seccomp;
mod snapshot;
mod spawn;
mod stdio;

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{self as os, PidfdFlags, Signal, WaitOptions, WaitStatus};
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Activity, Context, Exit, Fault, Pid, Reads, TerminalSize, User};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use self::clock::Clock;
use self::observe::Observer;
use self::pump::{Started, Tracked};
pub(crate) use self::seccomp::{encode as encode_filter, filters as seccomp_filters};
use crate::sys;
use crate::usage::number_after;

/// How long a killed process may take to exit before it counts as stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// A process that belongs to the agent, and that [`all_pids`] leaves out.
static EXCLUDED_PID: OnceLock<i32> = OnceLock::new();

pub(crate) struct Processes {
    /// An entry stays until its id is used again, so that requests about a process work after it has exited.
    started: Mutex<HashMap<Pid, Arc<Tracked>>>,
    /// One nested namespace for each user, so that its processes can inspect one another.
    users: Mutex<HashMap<User, File>>,
    /// The restored processes whose output nobody has asked for yet.
    imported: Mutex<HashMap<Pid, Started>>,
    observer: Mutex<Observer>,
    clock: Mutex<Clock>,
    oom_events: Option<PathBuf>,
    /// The limit that the agent was started with, which commands get in place of its raised one.
    open_files: os::Rlimit,
}

impl Processes {
    pub(crate) fn start(oom_events: Option<PathBuf>) -> Result<Arc<Self>, Fault> {
        let mut child_ended = signal(SignalKind::child()).context("watch for ended processes")?;
        // A view holds a descriptor for each of its mounts while it is built.
        let open_files = os::getrlimit(os::Resource::Nofile);
        os::setrlimit(os::Resource::Nofile, os::Rlimit { current: open_files.maximum, ..open_files })
            .context("raise the limit on open files")?;
        let (started, users, imported, observer, clock) = Default::default();
        let processes = Arc::new(Self { started, users, imported, observer, clock, oom_events, open_files });
        let reaper = Arc::clone(&processes);
        tokio::spawn(async move {
            while child_ended.recv().await.is_some() {
                // Traced commands can keep stopping for ever, and the agent has other work too.
                while reaper.collect_one() {
                    tokio::task::coop::consume_budget().await;
                }
            }
        });
        Ok(processes)
    }

    /// Collects every child that has ended. As the first process, we also get all orphans.
    fn reap(&self) {
        // Traced threads can keep stopping for ever. The reaper's task collects what is left.
        const MAX_EVENTS: usize = 1000;
        (0..MAX_EVENTS).take_while(|_| self.collect_one()).for_each(drop);
    }

    /// Deals with one process that has ended, or that has stopped for the clock or the observer, if there is any.
    fn collect_one(&self) -> bool {
        let Ok(Some((pid, status))) = os::wait(WaitOptions::NOHANG) else { return false };
        if status.stopped() {
            if !self.clock.lock().stopped(pid, status) {
                self.observer.lock().stopped(pid, status);
            }
            return true;
        }
        self.clock.lock().forget(pid);
        if let Ok(process) = self.get(to_wire(pid)) {
            process.ended(self.interpret(status, &process));
        }
        true
    }

    pub(crate) fn take_reads(&self, pid: Pid) -> Reads {
        self.observer.lock().take(pid.0)
    }

    fn interpret(&self, status: WaitStatus, process: &Tracked) -> Exit {
        let exit =
            status.terminating_signal().map_or(Exit::Code(status.exit_status().unwrap_or(0)), Exit::Signal);
        let killed = exit.code() == Exit::Signal(Signal::KILL.as_raw()).code();
        if killed && self.oom_kills() > process.oom_kills_at_start { Exit::OutOfMemory } else { exit }
    }

    fn oom_kills(&self) -> u64 {
        let events = self.oom_events.as_ref().and_then(|file| fs::read_to_string(file).ok());
        events.map_or(0, |events| number_after("oom_kill ", &events))
    }

    fn get(&self, pid: Pid) -> Result<Arc<Tracked>, Fault> {
        let process = self.started.lock().get(&pid).cloned();
        process
            .ok_or_else(|| Fault::new(format_args!("find process {}", pid.0), "the agent did not start it"))
    }

    pub(crate) fn signal(&self, pid: Pid, signal: i32) -> Result<bool, Fault> {
        let process = self.get(pid)?;
        Ok(process.exit().is_none() && deliver(os::kill_process, process.pid, signal)?)
    }

    pub(crate) fn signal_group(&self, pid: Pid, signal: i32) -> Result<bool, Fault> {
        deliver(os::kill_process_group, self.get(pid)?.pid, signal)
    }

    pub(crate) fn resize(&self, pid: Pid, size: TerminalSize) -> Result<(), Fault> {
        self.get(pid)?.resize(size).context("resize the terminal")
    }

    pub(crate) fn activity(&self, pid: Pid) -> Result<Activity, Fault> {
        self.reap();
        self.get(pid)?.activity(self.now()).context("inspect a process")
    }

    /// Ends the processes of the view with this identity. None can have left it: they may not unshare.
    pub(crate) async fn end_all_in(&self, view: u64, grace: Duration) -> Result<(), Fault> {
        let in_view = |pid: os::Pid| {
            // A leader that has exited has no namespace any more, though its other threads do.
            let mut threads =
                fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).into_iter().flatten().flatten();
            threads
                .find_map(|thread| fs::metadata(thread.path().join("ns/mnt")).ok())
                .is_some_and(|mounts| mounts.ino() == view)
        };
        self.end_all(in_view, grace).await
    }

    async fn end_all(&self, chosen: impl Fn(os::Pid) -> bool, grace: Duration) -> Result<(), Fault> {
        if !grace.is_zero() {
            signal_and_wait(&chosen, Signal::TERM, Instant::now() + grace).await?;
        }
        self.kill(chosen).await
    }

    pub(crate) async fn kill_all(&self) -> Result<(), Fault> {
        self.kill(|_| true).await
    }

    async fn kill(&self, chosen: impl Fn(os::Pid) -> bool) -> Result<(), Fault> {
        let deadline = Instant::now() + KILL_TIMEOUT;
        // Repeat until none is left, since a process may fork between being listed and being killed.
        while signal_and_wait(&chosen, Signal::KILL, deadline).await? {
            self.reap();
            if Instant::now() >= deadline {
                return Err(Fault::new("kill a process", "it is stuck in the kernel"));
            }
        }
        Ok(())
    }
}

/// Signals the chosen processes and waits for them to end. Returns whether there were any.
async fn signal_and_wait(
    chosen: &impl Fn(os::Pid) -> bool,
    signal: Signal,
    deadline: Instant,
) -> Result<bool, Fault> {
    let pids: Vec<_> = all_pids()?.into_iter().filter(|&pid| chosen(pid)).collect();
    for &pid in &pids {
        deliver(os::kill_process, pid, signal.as_raw())?;
    }
    for &pid in &pids {
        // A process that cannot be opened has already exited.
        if let Ok(process) = os::pidfd_open(pid, PidfdFlags::empty()) {
            let process = sys::watch(process).context("wait for a process")?;
            tokio::time::timeout_at(deadline, process.readable()).await.log_ignored();
        }
    }
    Ok(!pids.is_empty())
}

/// Returns whether anything was there to get the signal.
fn deliver(
    kill: fn(os::Pid, Signal) -> rustix::io::Result<()>,
    pid: os::Pid,
    signal: i32,
) -> Result<bool, Fault> {
    match Signal::from_named_raw(signal).ok_or(Errno::INVAL).and_then(|signal| kill(pid, signal)) {
        Err(Errno::SRCH) => Ok(false),
        sent => sent.map(|()| true).context(format_args!("send signal {signal}")),
    }
}

/// Every process in the sandbox but the agent.
pub(crate) fn all_pids() -> Result<Vec<os::Pid>, Fault> {
    let entries = fs::read_dir("/proc").context("list processes")?.flatten();
    let pids = entries.filter_map(|entry| os::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    Ok(pids.filter(|pid| !pid.is_init() && EXCLUDED_PID.get() != Some(&pid.as_raw_nonzero().get())).collect())
}

/// Makes a process count as part of the agent.
pub(crate) fn exclude(pid: i32) {
    EXCLUDED_PID.get_or_init(|| pid);
}

fn to_wire(pid: os::Pid) -> Pid {
    Pid(pid.as_raw_nonzero().get().cast_unsigned())
}
