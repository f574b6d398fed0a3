//! A relay, as its resource holds it.

use std::sync::Arc;
use std::time::Duration;

use sandtest_resource::{Ended, LogSink, Operations, ServerProcess};
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_sandbox::{
    Capabilities, Command, Error, Image, Mount, MountSource, Pid, Sandbox, User, View, ViewId, ViewSpec,
};

use crate::{PROGRAM_NAME, Protocol};

const PROGRAM_PATH: &str = "/sandtest/relay";

/// A running relay. It outlives any number of servers behind it.
pub struct Relay {
    view: View,
    command: Command,
    operations: Operations,
    process: ServerProcess,
}

/// A relay whose process is in a snapshot.
pub struct SavedRelay {
    view: ViewId,
    command: Command,
    pid: Pid,
}

impl Relay {
    /// Whether a backend can run one. It needs this machine's own C library.
    pub fn is_possible(capabilities: Capabilities) -> bool {
        capabilities.is_local
    }

    /// Starts a relay that adds what it sees to `operations`. It may not listen yet when this returns.
    pub async fn start(
        sandbox: &Sandbox,
        capabilities: Capabilities,
        protocol: Protocol,
        operations: &Operations,
    ) -> Result<Self, Error> {
        let mut spec = ViewSpec::new(Image::host_system());
        // A process can be saved only if its view shows its program. An upgrade may have removed that file.
        let own_file =
            std::env::current_exe().ok().filter(|path| capabilities.saves_processes && path.exists());
        let program = if own_file.is_some() { PROGRAM_PATH } else { "/proc/self/exe" };
        spec.mounts
            .extend(own_file.map(|path| Mount::new(PROGRAM_PATH, MountSource::Host(path)).read_only()));
        let view = sandbox.view(&spec).await?;
        let command = Command::new([program, &protocol.port().to_string()]).cwd("/").user(User::NOBODY);
        let command = Command { arg0: Some(PROGRAM_NAME.into()), batch_output: true, ..command };
        let process = spawn(&view, &command, operations).await?;
        Ok(Self { view, command, operations: operations.clone(), process })
    }

    /// Starts it again if it has ended.
    pub async fn revive(&mut self) -> Result<(), Error> {
        self.catch_up().await?;
        if self.ended().is_some() {
            self.process = spawn(&self.view, &self.command, &self.operations).await?;
        }
        Ok(())
    }

    /// Waits until all that it has seen is among the operations.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.process.catch_up().await
    }

    /// How it ended, if it has.
    pub fn ended(&self) -> Option<Ended> {
        self.process.ended()
    }

    /// What [`SavedRelay::resume`] needs.
    pub fn save(&self) -> SavedRelay {
        SavedRelay { view: self.view.id(), command: self.command.clone(), pid: self.process.pid() }
    }

    /// Ends it, and frees its port.
    pub async fn stop(&self) -> Result<(), Error> {
        self.view.close(Duration::ZERO).await
    }
}

impl SavedRelay {
    /// Takes on the restored process.
    pub fn resume(&self, restored: &mut Restored, operations: &Operations) -> snapshot::Result<Relay> {
        let process = ServerProcess::follow(restored.take_process(self.pid)?, Some(recorder(operations)));
        let view = restored.sandbox.view_by_id(self.view.clone());
        Ok(Relay { view, command: self.command.clone(), operations: operations.clone(), process })
    }
}

async fn spawn(view: &View, command: &Command, operations: &Operations) -> Result<ServerProcess, Error> {
    let process = ServerProcess::spawn(view, command.clone()).await?;
    process.log_to(Some(recorder(operations))).await?;
    Ok(process)
}

/// Any other line is an error, which is shown with the relay's exit.
fn recorder(operations: &Operations) -> LogSink {
    let operations = operations.clone();
    Arc::new(move |line: &str| {
        serde_json::from_str(line).into_iter().for_each(|record| operations.push(record))
    })
}
