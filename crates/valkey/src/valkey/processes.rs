//! A Valkey whose processes are in a snapshot of its stack.

use sandtest_relay::{Relay, SavedRelay};
use sandtest_resource::{LogSink, Operations, Resource, SavedResource, ServerProcess};
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_sandbox::{Command, Pid, ViewId};

use super::Valkey;
use crate::server::{Changes, Launcher, Settings};

pub(super) struct SavedValkey {
    view: ViewId,
    command: Command,
    port: u16,
    pid: Pid,
    relay: Option<SavedRelay>,
    operations: Operations,
    at_start: Option<(Settings, Changes)>,
}

impl SavedValkey {
    pub fn of(valkey: &Valkey) -> Self {
        Self {
            view: valkey.launcher.view.id(),
            command: valkey.launcher.command.clone(),
            port: valkey.launcher.port,
            pid: valkey.server.pid(),
            relay: valkey.relay.as_ref().map(Relay::save),
            operations: valkey.operations.fork(),
            at_start: valkey.at_start.clone(),
        }
    }
}

impl SavedResource for SavedValkey {
    fn resume(&self, restored: &mut Restored, log: LogSink) -> snapshot::Result<Box<dyn Resource>> {
        let (view, operations) = (restored.sandbox.view_by_id(self.view.clone()), self.operations.fork());
        Ok(Box::new(Valkey {
            server: ServerProcess::follow(restored.take_process(self.pid)?, Some(log.clone())),
            relay: self.relay.as_ref().map(|relay| relay.resume(restored, &operations)).transpose()?,
            operations,
            launcher: Launcher { view, command: self.command.clone(), port: self.port, log: Some(log) },
            saved: None,
            _scratch: None,
            no_quick_reset: true,
            baseline: None,
            at_start: self.at_start.clone(),
            restoring: None,
        }))
    }
}
