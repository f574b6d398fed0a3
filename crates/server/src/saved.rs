//! A server whose processes are in a snapshot of its stack.

use sandtest_relay::{Relay, SavedRelay};
use sandtest_resource::{LogSink, Operations, Resource, SavedResource, ServerProcess};
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_sandbox::{Pid, ViewId};

use crate::Site;
use crate::cache::CachedData;
use crate::installation::Installation;
use crate::kept::Kept;
use crate::launch::Run;
use crate::running::{Launcher, Running, Tracing};

pub(crate) struct SavedServer {
    installation: Installation,
    migrated: CachedData,
    view: ViewId,
    site: Site,
    server: Pid,
    helpers: Vec<Pid>,
    is_traced: bool,
    operations: Operations,
    relay: Option<SavedRelay>,
}

impl SavedServer {
    pub fn of(Running { launcher, run, .. }: &Running) -> Option<Self> {
        let Launcher { installation, migrated, tracing, kept, .. } = launcher;
        // Data on the host is no part of a snapshot.
        let run = run.as_ref().filter(|_| !kept.as_ref().is_some_and(Kept::is_durable))?;
        Some(Self {
            installation: installation.clone(),
            migrated: migrated.clone(),
            view: run.view.id(),
            site: run.site.clone(),
            server: run.server.pid(),
            helpers: run.helpers.iter().map(ServerProcess::pid).collect(),
            is_traced: tracing.is_on,
            operations: tracing.operations.fork(),
            relay: tracing.relay.as_ref().map(Relay::save),
        })
    }
}

impl SavedResource for SavedServer {
    fn resume(&self, restored: &mut Restored, log: LogSink) -> snapshot::Result<Box<dyn Resource>> {
        let (installation, sandbox) = (self.installation.clone(), restored.sandbox.clone());
        let operations = self.operations.fork();
        let sorter = installation.sorter(Some(log.clone()), operations.clone());
        let mut follow =
            |pid, log| restored.take_process(pid).map(|process| ServerProcess::follow(process, log));
        let run = Run {
            view: sandbox.view_by_id(self.view.clone()),
            site: self.site.clone(),
            server: follow(self.server, Some(sorter))?,
            helpers: self.helpers.iter().map(|&pid| follow(pid, None)).collect::<Result<_, _>>()?,
        };
        let tracing = Tracing {
            is_on: self.is_traced,
            relay: self.relay.as_ref().map(|relay| relay.resume(restored, &operations)).transpose()?,
            sql: installation.driver.sql_tracer().filter(|_| self.is_traced),
            operations,
        };
        let launcher = Launcher {
            installation,
            sandbox,
            migrated: self.migrated.clone(),
            kept: None,
            log: Some(log),
            tracing,
        };
        Ok(Box::new(Running { launcher, run: Some(run), is_seeded: true, unrecorded: None }))
    }
}
