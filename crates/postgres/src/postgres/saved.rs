//! A database whose processes are in a snapshot of its stack.

use std::time::Duration;

use sandtest_resource::{FirstExpiry, LogSink, Resource, SavedResource};
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_store::Entry;
use tokio_postgres::SimpleQueryMessage;

use super::Postgres;
use super::baseline::Baseline;
use super::connection::IdleConnection;
use super::launch::Launcher;
use super::tracing::Tracing;
use crate::cluster::Cluster;
use crate::kept::{Data, Snapshots};
use crate::reset::Fingerprint;
use crate::server::SavedServer;
use crate::{Definition, Error};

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
    /// Any time that lies ahead may be when a token expires or a job is due.
    pub(crate) async fn first_expiry(&self) -> Result<FirstExpiry, Error> {
        self.run_query(|client| async move {
            let search = client.query_typed_one(include_str!("sql/first_expiry.sql"), &[]).await?;
            let Some(search) = search.try_get::<_, Option<&str>>(0)? else { return Ok(None) };
            Ok(client.simple_query(search).await?.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => Duration::try_from_secs_f64(row.get(0)?.parse().ok()?).ok(),
                _ => None,
            }))
        })
        .await
    }

    /// That ends the quick reset too, since it needs a connection which stays open.
    pub(crate) fn close_connections(&mut self) {
        self.idle.take();
        self.baseline = Baseline::Missing("this stack's processes were saved".into());
    }

    pub(crate) fn save_with_processes(&self) -> Box<dyn SavedResource> {
        let tracing = self.tracing.fork();
        Box::new(SavedPostgres {
            definition: self.definition().clone(),
            cluster: self.cluster.clone(),
            data: self.data.clone(),
            server: self.server.save(tracing.journal()),
            cached_seed: self.cached_seed.clone(),
            at_baseline: self.at_baseline.clone(),
            tracing,
        })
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
