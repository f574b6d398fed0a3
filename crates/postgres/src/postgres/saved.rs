//! A database whose processes are in a snapshot of its stack.

use sandtest_resource::{LogSink, Resource, SavedResource};
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_store::Entry;

use super::Postgres;
use super::baseline::Baseline;
use super::connection::IdleConnection;
use super::launch::Launcher;
use super::tracing::Tracing;
use crate::Definition;
use crate::cluster::Cluster;
use crate::kept::{Data, Snapshots};
use crate::reset::Fingerprint;
use crate::server::SavedServer;

struct SavedPostgres {
    definition: Definition,
    cluster: Cluster,
    data: Data,
    server: SavedServer,
    cached_seed: Option<Entry>,
    at_baseline: Option<Fingerprint>,
    tracing: Tracing,
}

impl Postgres {
    pub(crate) fn close_idle_connection(&self) {
        self.idle.take();
    }

    /// `None` for a database that is reset in place, since that needs a connection which stays open.
    pub(crate) fn save_with_processes(&self) -> Option<Box<dyn SavedResource>> {
        if !self.no_quick_reset || self.launcher.takes_snapshots {
            return None;
        }
        let tracing = self.tracing.fork();
        Some(Box::new(SavedPostgres {
            definition: self.definition().clone(),
            cluster: self.cluster.clone(),
            data: self.data.clone(),
            server: self.server.save(tracing.journal()),
            cached_seed: self.cached_seed.clone(),
            at_baseline: self.at_baseline.clone(),
            tracing,
        }))
    }
}

impl SavedResource for SavedPostgres {
    fn resume(&self, restored: &mut Restored, log: LogSink) -> snapshot::Result<Box<dyn Resource>> {
        let (definition, sandbox, tracing) =
            (self.definition.clone(), restored.sandbox.clone(), self.tracing.fork());
        Ok(Box::new(Postgres {
            server: self.server.resume(restored, log.clone(), tracing.journal())?,
            launcher: Launcher { definition, sandbox, kept: None, log: Some(log), takes_snapshots: false },
            cluster: self.cluster.clone(),
            data: self.data.clone(),
            restoring: None,
            is_seeded: true,
            seed_reuse: None,
            cached_seed: self.cached_seed.clone(),
            no_quick_reset: true,
            baseline: Baseline::Missing("this stack was restored from a snapshot".into()),
            at_baseline: self.at_baseline.clone(),
            idle: IdleConnection::default(),
            snapshots: Snapshots::default(),
            app_connected_earlier: false,
            advisory_locks: Vec::new(),
            tracing,
        }))
    }
}
