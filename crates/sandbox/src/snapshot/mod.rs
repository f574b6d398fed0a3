//! Saving a sandbox's running processes with its files, and restoring them in new sandboxes.

mod server;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use sandtest_store::Store;
use sandtest_wire::agent::Request::Snapshot as ForSnapshot;
pub use sandtest_wire::agent::snapshot::SERVER_PROGRAM;
use sandtest_wire::agent::snapshot::{AgentState, Command, Handles, Reply, Request};
use tracing::{Instrument, debug_span};

use self::server::{Helper, Server};
use crate::{Limits, Options, Pid, Process, Sandbox};

/// The result of a save or a restore.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a save or a restore failed. Each message is a clause that names the process, if one is at fault.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another try may succeed. A sandbox that was to be saved goes on unharmed.
    #[error("{0}")]
    Busy(String),
    /// Another try would fail too. A sandbox that was to be saved goes on unharmed.
    #[error("{0}")]
    Refused(String),
    /// The sandbox must not be used any more.
    #[error("{0}")]
    Broken(String),
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Refused(fault) => Self::Refused(fault.to_string()),
            other => Self::Broken(other.to_string()),
        }
    }
}

/// Makes the tries to save one sandbox.
pub struct Saver {
    server: Arc<Server>,
    options: Options,
}

impl Saver {
    /// `options` are those that the sandbox was started with.
    pub fn new(options: Options) -> Result<Self> {
        // The pages that restored processes share with their snapshot would count against no limit.
        if options.limits != Limits::default() {
            return Err(Error::Refused("the sandbox has a limit on `memory`, `cpus` or `processes`".into()));
        }
        let server = Server::start(options.agent_binary());
        let server =
            server.map_err(|error| Error::Refused(format!("cannot start a process to hold it: {error}")))?;
        Ok(Self { server: server.into(), options })
    }

    /// Saves the sandbox, and leaves its processes frozen so that the caller can copy what it knows of them.
    pub async fn save(&self, sandbox: &Sandbox) -> Result<Saved> {
        let export = || sandbox.open::<(AgentState, Handles)>(&ForSnapshot(Request::Export));
        let ((before, handles), _held_open) = export().await?;
        let mut helper = self.server.helper(sandbox).map_err(|error| Error::Refused(error.to_string()))?;
        let Reply::Saved { last_pid, outbound } = helper.command(&Command::Save(handles)).await? else {
            return Err(Error::Broken("the process that holds the snapshot gave the wrong reply".into()));
        };
        // The processes may have looked up names, or ended, until they were frozen.
        let state = match export().await {
            Ok(((state, _), _)) if state.processes == before.processes => state,
            _ => {
                helper.command(&Command::Thaw { keep: false }).await?;
                return Err(Error::Busy("a command has ended".into()));
            }
        };
        let snapshot =
            Snapshot { server: self.server.clone(), options: self.options.clone(), state, last_pid };
        Ok(Saved { snapshot, helper, outbound })
    }
}

/// A sandbox that has been saved and is still frozen. Dropping this kills its processes.
pub struct Saved {
    snapshot: Snapshot,
    helper: Helper,
    /// The remote port, and the bytes sent and received, of each connection that leaves the sandbox. A restored
    /// sandbox makes these connections anew before any other.
    pub outbound: Vec<(u16, u64, u64)>,
}

impl Saved {
    /// Lets the processes go on.
    pub async fn keep(mut self) -> Result<Snapshot> {
        self.helper.command(&Command::Thaw { keep: true }).await?;
        Ok(self.snapshot)
    }

    /// Lets the processes go on, and leaves the [`Saver`] ready for another try.
    pub async fn discard(mut self) -> Result<()> {
        self.helper.command(&Command::Thaw { keep: false }).await.map(drop)
    }
}

/// A saved sandbox. It is held in the memory of a process that ends with this.
pub struct Snapshot {
    server: Arc<Server>,
    options: Options,
    state: AgentState,
    last_pid: i32,
}

impl Snapshot {
    /// Starts a sandbox with the same views, files and processes. With `verify`, the restored processes are read
    /// again and compared with the saved ones.
    pub async fn restore(&self, store: &Store, verify: bool) -> Result<Restored> {
        let sandbox = Sandbox::start(store, &self.options).await?;
        sandbox.call::<()>(&ForSnapshot(Request::ReservePids(self.last_pid))).await?;
        let helper = self.server.helper(&sandbox);
        let mut helper =
            helper.map_err(|_| Error::Broken("the process that holds the snapshot has ended".into()))?;
        helper.command(&Command::RestoreFiles).await?;
        let import = ForSnapshot(Request::Import(self.state.clone()));
        let (handles, _held_open) = sandbox.open(&import).instrument(debug_span!("build views")).await?;
        helper.command(&Command::Restore { handles, verify }).await?;
        let adopt = async |pid| {
            let (pid, stream) = sandbox.open(&ForSnapshot(Request::Adopt(pid))).await?;
            Result::Ok((pid, Process::new(sandbox.clone(), pid, stream, false, false)))
        };
        let processes = try_join_all(self.state.processes.iter().map(|process| adopt(process.pid))).await?;
        Ok(Restored { processes: processes.into_iter().collect(), helper, sandbox })
    }
}

/// A restored sandbox whose processes are still frozen.
pub struct Restored {
    /// Its views have the ids that they had in the saved sandbox.
    pub sandbox: Sandbox,
    processes: HashMap<Pid, Process>,
    helper: Helper,
}

impl Restored {
    /// The handle on a process that had been started in the saved sandbox.
    pub fn take_process(&mut self, pid: Pid) -> Result<Process> {
        self.processes.remove(&pid).ok_or_else(|| Error::Refused(format!("process {} had ended", pid.0)))
    }

    /// Lets the processes go on. The output of those that were not taken is thrown away.
    pub async fn thaw(mut self) -> Result<()> {
        self.helper.command(&Command::Thaw { keep: true }).await.map(drop)
    }
}
