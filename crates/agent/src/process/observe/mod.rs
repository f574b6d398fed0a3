//! Observes which paths a command and its descendants look at.
//!
//! A seccomp filter stops them at each call that takes a path, and the agent, as their tracer, notes
//! it. inotify would miss a `stat` and a look for a missing file. A seccomp notification would let a
//! signal fail a `stat` with `EINTR`, which a shell takes for a missing file.

mod calls;
mod paths;

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus};
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Access, Context, Fault, Reads};
use seccompiler::BpfProgram;

use self::paths::Paths;
use crate::sys::{Program, ptrace};

/// The observed commands. A command's place in the list is the tag of its filter.
#[derive(Default)]
pub(super) struct Observer(Vec<Observed>);

struct Observed {
    pid: Pid,
    /// `None` once a call could not be followed.
    paths: Option<Paths>,
    tried_to_trace: bool,
}

impl Observer {
    /// The filter for the next command to [attach](Self::attach), unless the tags have run out.
    pub(super) fn next_filter(&self, program: &Program) -> Result<Option<BpfProgram>, Fault> {
        let filter = u16::try_from(self.0.len()).ok().map(|tag| calls::filter(tag, program.argv_address()));
        filter.transpose().map_err(|error| Fault::new("build the seccomp filter", error))
    }

    /// Starts to follow a command that has asked to be traced and has just run `program`.
    pub(super) fn attach(&mut self, pid: Pid, program: &Program, folders: Vec<PathBuf>) -> Result<(), Fault> {
        let wait = || rustix::process::waitpid(Some(pid), WaitOptions::empty());
        rustix::io::retry_on_intr(wait).and_then(|_| ptrace::follow(pid)).context("trace a process")?;
        let mut observed = Observed { pid, paths: Some(Paths::new(folders)), tried_to_trace: false };
        for path in program.paths().chain([Path::new(PROGRAM)]) {
            observed.note(|paths| paths.add(pid, libc::AT_FDCWD, path, Access::Contents));
        }
        self.0.push(observed);
        ptrace::resume(pid, 0).context("trace a process")
    }

    /// Notes what a traced thread has stopped for, and lets it go on.
    pub(super) fn stopped(&mut self, thread: Pid, status: WaitStatus) {
        let signal = match (status.as_raw() >> 16, status.stopping_signal()) {
            (libc::PTRACE_EVENT_SECCOMP, _) => {
                self.note_call(thread);
                0
            }
            (libc::PTRACE_EVENT_EXEC, _) => {
                // The kernel opens a script's interpreter without a call. This stop carries no tag.
                for observed in &mut self.0 {
                    observed
                        .note(|paths| paths.add(thread, libc::AT_FDCWD, PROGRAM.as_ref(), Access::Contents));
                }
                0
            }
            // Each new thread starts with a SIGSTOP, which is meant for the tracer alone.
            (0, Some(signal)) if signal != libc::SIGSTOP => signal,
            _ => 0,
        };
        // This fails only if the thread has been killed meanwhile.
        ptrace::resume(thread, signal).log_ignored();
    }

    fn note_call(&mut self, thread: Pid) {
        let call = match ptrace::stopped_call(thread) {
            Ok(call) => call,
            Err(Errno::SRCH) => return,
            Err(_) => return self.0.iter_mut().for_each(|observed| observed.paths = None),
        };
        let Some(observed) = self.0.get_mut(call.tag as usize) else { return };
        observed.tried_to_trace |= call.number == libc::SYS_ptrace.cast_unsigned();
        for (operand, access) in calls::operands(call.number) {
            observed.note(|paths| paths.add_operand(thread, operand, call.arguments, access));
        }
    }

    /// Ends the observation of the command that was started as `pid`.
    pub(super) fn take(&mut self, pid: u32) -> Reads {
        let observed = self.0.iter_mut().rfind(|observed| observed.pid.as_raw_pid().cast_unsigned() == pid);
        match observed.map(|observed| (observed.paths.take(), observed.tried_to_trace)) {
            Some((_, true)) => Reads::TriedToTrace,
            Some((Some(paths), false)) => Reads::Paths(paths.into_list()),
            _ => Reads::Unknown,
        }
    }
}

/// The file that a process is running.
const PROGRAM: &str = "/proc/self/exe";

impl Observed {
    fn note(&mut self, add: impl FnOnce(&mut Paths) -> io::Result<()>) {
        // A thread that has been killed meanwhile never makes its call.
        let is_gone =
            |error: &io::Error| matches!(Errno::from_io_error(error), Some(Errno::SRCH | Errno::NOENT));
        if self.paths.as_mut().is_some_and(|paths| add(paths).is_err_and(|error| !is_gone(&error))) {
            self.paths = None;
        }
    }
}
