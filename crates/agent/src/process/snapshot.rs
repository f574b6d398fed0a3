//! Describing the processes that the agent has started, and taking on those of a saved sandbox.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use sandtest_wire::agent::snapshot::ProcessState;
use sandtest_wire::agent::{Context, Fault, Pid, Spawn, User, ViewId};

use super::Processes;
use super::pump::{Started, Tracked};
use super::spawn::namespace_of;
use super::stdio::{self, Streams};

/// `None` for a process that is tied to more of the agent's than its output.
pub(super) fn state_of(pid: Pid, view: ViewId, spawn: &Spawn) -> Option<ProcessState> {
    let &Spawn { user, emulate_root, merge_stderr, batch_output, .. } = spawn;
    let is_plain = !spawn.apart && !spawn.piped_stdin && spawn.terminal.is_none() && spawn.observe.is_empty();
    is_plain.then_some(ProcessState { pid, view, user, emulate_root, merge_stderr, batch_output })
}

impl Processes {
    /// The processes that still run, each with an end of the pipe of each of its channels.
    pub(crate) fn export(&self) -> Result<Vec<(ProcessState, Vec<OwnedFd>)>, Fault> {
        self.reap();
        let mut running = Vec::new();
        for (pid, process) in self.started.lock().iter().filter(|(_, process)| process.exit().is_none()) {
            let refusal = |reason| Fault::new(format_args!("save process {}", pid.0), reason);
            let Some(&Some(state)) = process.origin.get() else { return Err(refusal("it is interactive")) };
            let copy = |end: &std::sync::Weak<_>| {
                let end: stdio::End = end.upgrade().ok_or_else(|| refusal("it has closed its output"))?;
                end.get_ref().try_clone().context("copy a descriptor")
            };
            running.push((state, process.outputs.iter().map(copy).collect::<Result<_, _>>()?));
        }
        running.sort_by_key(|(state, _)| state.pid.0);
        Ok(running)
    }

    /// Gets ready for a process that is about to be restored. Returns its ends of the pipes of its channels.
    pub(crate) fn import(&self, state: ProcessState) -> Result<Vec<OwnedFd>, Fault> {
        let pid = rustix::process::Pid::from_raw(state.pid.0.cast_signed());
        let pid = pid.ok_or_else(|| Fault::new("restore a process", "it has no id"))?;
        let (mut outputs, mut theirs) = (Vec::new(), Vec::new());
        for &channel in state.channels() {
            let (ours, their_end) = stdio::output_pipe(state.batch_output).context("create a pipe")?;
            outputs.push((channel, ours));
            theirs.push(their_end);
        }
        let streams = Streams { input: None, outputs, is_batched: state.batch_output };
        let process = Arc::new(Tracked::new(pid, &streams, self.oom_kills()));
        // A sandbox with preloaded libraries is restored, and may then be saved with its whole stack.
        process.origin.get_or_init(|| Some(state));
        self.started.lock().insert(state.pid, Arc::clone(&process));
        self.imported.lock().insert(state.pid, Started { process, streams });
        Ok(theirs)
    }

    pub(crate) fn adopt(&self, pid: Pid) -> Result<Started, Fault> {
        let imported = self.imported.lock().remove(&pid);
        imported.ok_or_else(|| Fault::new(format_args!("adopt process {}", pid.0), "it was not restored"))
    }

    /// The agent's descriptor of the namespace that the processes of `user` share.
    pub(crate) fn user_namespace(&self, user: User) -> Result<RawFd, Fault> {
        Ok(namespace_of(&mut self.users.lock(), user)?.as_raw_fd())
    }
}
