//! The three kinds of process that we fork, and what each does before it runs a program.

use std::cell::Cell;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::move_into_link_name_space;
use sandtest_wire::agent::{Context, Fault};
use seccompiler::BpfProgramRef;

use super::fork::{Failure, Program, Step, close_all_but, fork, last_errno, redirect, reset_signals};
use super::ptrace;

const SANDBOX_NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;

/// Runs `program` in new namespaces once `prepare` has given them their ids.
pub(crate) fn start_agent(
    program: &Program,
    stdio: [BorrowedFd<'_>; 3],
    drop_groups: bool,
    prepare: impl FnOnce(Pid) -> Result<(), Fault>,
) -> Result<Pid, Fault> {
    let (wait_end, release_end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).context("create a pipe")?;
    let in_child = |report| {
        // Without a session it has no terminal, and Ctrl-C reaches the host's side alone.
        rustix::process::setsid().step("start a session")?;
        redirect(stdio).step("redirect the agent's streams")?;
        // SAFETY: this process never drops its copy. Left open, it would block the read if the parent died.
        unsafe { libc::close(std::os::fd::AsRawFd::as_raw_fd(&release_end)) };
        if rustix::io::read(&wait_end, &mut [0]).step("wait for ids")? == 0 {
            return Err(Failure("wait for ids", Errno::PIPE));
        }
        reset_signals();
        if drop_groups {
            rustix::thread::set_thread_groups(&[]).step("leave root's groups")?;
        }
        // SAFETY: nothing follows but the program.
        unsafe { close_all_but(report) }.step("close inherited descriptors")?;
        Err(Failure("run the agent", program.execute()))
    };
    // SAFETY: the child only makes system calls, and none that sets `errno` until we wait for it.
    let child = unsafe { fork(SANDBOX_NAMESPACES, &in_child) }.context("create namespaces")?;
    prepare(child.pid)?;
    rustix::io::write(&release_end, b"!").context("release the agent")?;
    child.started().or_else(|(action, error)| Err(error).context(action))
}

/// Keeps a process in a new user namespace for as long as `configure` takes.
pub(crate) fn hold_user_namespace<T>(configure: impl FnOnce(Pid) -> Result<T, Fault>) -> Result<T, Fault> {
    let in_child = |_| loop {
        rustix::event::pause();
    };
    // SAFETY: the child only sleeps.
    let child = unsafe { fork(libc::CLONE_NEWUSER, &in_child) }.context("create a nested user namespace")?;
    configure(child.pid)
}

/// Where a command runs, and what it may not do.
pub(crate) struct Confinement<'a> {
    pub(crate) stdio: [BorrowedFd<'a>; 3],
    /// Whether standard input becomes the controlling terminal.
    pub(crate) on_terminal: bool,
    /// Whether the kernel should kill it, rather than the agent, when memory runs out.
    pub(crate) expendable: bool,
    /// Joined in order. The user namespace comes last, since it takes away the right to join others.
    pub(crate) namespaces: &'a [BorrowedFd<'a>],
    pub(crate) cwd: &'a CStr,
    pub(crate) limits: &'a [(Resource, Rlimit)],
    pub(crate) filters: &'a [BpfProgramRef<'a>],
    /// A filter to add if the command can make us its tracer, which a machine may forbid.
    pub(crate) tracing_filter: Option<BpfProgramRef<'a>>,
    /// Set by the command if it could.
    pub(crate) is_traced: Cell<bool>,
}

/// The step of [`start_command`] that executes the program.
pub(crate) const EXECUTE: &str = "run";
/// The step of [`start_command`] that changes the working directory.
pub(crate) const ENTER: &str = "enter";

/// Runs `program` confined. A failure names its step; the caller adds the path to [`EXECUTE`] and [`ENTER`].
pub(crate) fn start_command(
    program: &Program,
    confinement: &Confinement<'_>,
) -> Result<Pid, (String, io::Error)> {
    let in_child = |report| {
        confinement.apply()?;
        // A path such as /proc/self/fd/7/.. could otherwise reach the host through the agent's descriptors.
        // SAFETY: nothing follows but the program.
        unsafe { close_all_but(report) }.step("close the agent's descriptors")?;
        Err(Failure(EXECUTE, program.execute()))
    };
    // Without the flag, the child's out-of-memory score would become ours too.
    // SAFETY: the child only makes system calls, while we wait.
    unsafe { fork(libc::CLONE_VFORK, &in_child) }
        .map_err(|error| ("start a process".to_owned(), error))?
        .started()
}

impl Confinement<'_> {
    fn apply(&self) -> Result<(), Failure> {
        reset_signals();
        rustix::process::setsid().step("start a session")?;
        redirect(self.stdio).step("redirect the command's streams")?;
        if self.on_terminal {
            rustix::process::ioctl_tiocsctty(self.stdio[0]).step("take the terminal")?;
        }
        if self.expendable {
            let score = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty());
            score
                .and_then(|score| rustix::io::write(score, b"500"))
                .step("adjust the out-of-memory score")?;
        }
        for namespace in self.namespaces {
            move_into_link_name_space(namespace.as_fd(), None).step("join the view")?;
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        let cwd = rustix::fs::openat2(CWD, self.cwd, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS);
        cwd.and_then(rustix::process::fchdir).step(ENTER)?;
        for &(resource, limit) in self.limits {
            rustix::process::setrlimit(resource, limit).step("set a resource limit")?;
        }
        rustix::thread::set_no_new_privs(true).step("give up privileges")?;
        self.is_traced.set(self.tracing_filter.is_some() && ptrace::trace_me().is_ok());
        let tracing = if self.is_traced.get() { self.tracing_filter } else { None };
        let filtered = self.filters.iter().copied().chain(tracing).try_for_each(seccompiler::apply_filter);
        filtered.map_err(|_| last_errno()).step("install the seccomp filter")
    }
}
