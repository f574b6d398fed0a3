//! Checking that a process is confined exactly as the agent confined it, since a restore could not repeat more.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Pid, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};
use sandtest_logging::LogIgnored;

use super::remote::Remote;
use crate::error::{Context, refuse};
use crate::sys::{self, Shared};
use crate::syscall::syscall;
use crate::{Confinement, Result, Sandbox, proc};

const CAPABILITIES: [&str; 4] = ["CapEff:", "CapPrm:", "CapInh:", "CapBnd:"];
const GET_MDWE: i32 = 66;

/// The index of the confinement whose namespaces `pid` is in.
pub(super) fn confinement_of(pid: i32, sandbox: &Sandbox) -> Result<usize> {
    let inode = |descriptor: &OwnedFd| rustix::fs::fstat(descriptor).map(|found| found.st_ino).ok();
    let theirs = |path| proc::inode(format_args!("{pid}/{path}"));
    let wanted = [theirs("ns/user")?, theirs("ns/mnt")?, theirs("root")?].map(Some);
    let is_theirs = |Confinement { user_namespace, mount_namespace, root, .. }: &Confinement| {
        [user_namespace, mount_namespace, root].map(inode) == wanted
    };
    let Some(index) = sandbox.confinements.iter().position(is_theirs) else {
        refuse!("has changed its root, or has outlived the command that started it")
    };
    for kind in ["net", "ipc", "uts", "cgroup", "pid_for_children"] {
        if proc::inode(format_args!("{pid}/ns/{kind}"))? != proc::inode(format_args!("self/ns/{kind}"))? {
            refuse!("has a namespace of its own ({kind})");
        }
    }
    Ok(index)
}

/// Effective, permitted, inheritable and bounding.
pub(super) fn capabilities(status: &str) -> Result<[u64; 4]> {
    let [effective, permitted, inheritable, bounding] =
        CAPABILITIES.map(|name| proc::field(status, name, 16));
    Ok([effective?, permitted?, inheritable?, bounding?])
}

/// `filters` is how many seccomp filters the agent installed. `witness` is one of the [`Witnesses`].
pub(super) fn check_thread(remote: &Remote, tid: i32, filters: usize, witness: i32) -> Result<()> {
    let pid = remote.pid;
    let (status, own) = (proc::text(format_args!("{pid}/task/{tid}/status"))?, proc::text("self/status")?);
    let filters_in = |status| proc::field::<usize>(status, "Seccomp_filters:", 10);
    if filters_in(&status)? != filters_in(&own)? + filters {
        refuse!("has a seccomp filter of its own");
    }
    if proc::field::<u64>(&status, "CapAmb:", 16)? != 0 {
        refuse!("has ambient capabilities");
    }
    if proc::line(&status, "x86_Thread_features:").is_ok_and(|features| features.contains("shstk")) {
        refuse!("has a shadow stack");
    }
    let shares = |object| sys::is_shared(pid, tid, object).context("compare its threads");
    if capabilities(&status)? != capabilities(&proc::text(format_args!("{pid}/status"))?)?
        || !shares(Shared::Descriptors)?
        || !shares(Shared::Folders)?
    {
        refuse!("has a thread with its own capabilities, descriptors or working directory");
    }
    for (setting, what) in [(libc::PR_GET_SECUREBITS, "securebits"), (GET_MDWE, "a ban on writable code")] {
        if remote.attempt(tid, syscall!(SYS_prctl, setting))? > 0 {
            refuse!("has set {what}");
        }
    }
    // Nothing shows a Landlock domain, but a thread in one may not inspect a process outside it.
    if remote.attempt(tid, syscall!(SYS_get_robust_list, witness, remote.buffer, remote.buffer + 8))? < 0 {
        refuse!("is confined by Landlock, or by another security module");
    }
    Ok(())
}

/// For each confinement, a process that any thread in it may inspect unless the thread has restricted itself.
pub(super) struct Witnesses(Vec<i32>);

impl Witnesses {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let mut witnesses = Self(Vec::new());
        for confinement in &sandbox.confinements {
            let (mut reader, writer) = std::io::pipe().context("create a pipe")?;
            let none = CapabilitySet::empty();
            let witness = sys::run_in_child(|| {
                rustix::thread::move_into_link_name_space(confinement.user_namespace.as_fd(), None)
                    .log_ignored();
                let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
                rustix::thread::set_capabilities(None, sets).log_ignored();
                drop(writer);
                loop {
                    rustix::event::pause();
                }
            });
            witnesses.0.push(witness.context("start a process")?);
            reader.read_to_end(&mut Vec::new()).context("wait for a process")?;
        }
        Ok(witnesses)
    }

    pub fn pid(&self, confinement: usize) -> i32 {
        self.0[confinement]
    }
}

impl Drop for Witnesses {
    fn drop(&mut self) {
        for pid in self.0.iter().copied().filter_map(Pid::from_raw) {
            rustix::process::kill_process(pid, Signal::KILL).log_ignored();
            sys::wait(pid.as_raw_pid(), true).log_ignored();
        }
    }
}
