//! The first server of a database: on new data, or on what an earlier start kept.

use sandtest_sandbox::Sandbox;

use super::baseline::Baseline;
use super::connection::IdleConnection;
use super::launch::Launcher;
use super::tracing::Tracing;
use super::{Postgres, identity, seed};
use crate::cluster::Cluster;
use crate::kept::{Data, KeptFolder, Snapshots, Stored};
use crate::reset::Tracker;
use crate::server::DATA_FOLDER;
use crate::{Definition, Error, Options};

/// Format 1 kept its bookkeeping in this schema, with triggers that depend on it.
const DROP_FIRST_SCHEMA: &str = "DROP SCHEMA IF EXISTS sandtest CASCADE";

impl Postgres {
    pub(crate) async fn start(
        definition: Definition,
        sandbox: &Sandbox,
        cluster: Cluster,
        options: Options,
    ) -> Result<Self, Error> {
        let tracing = Tracing::new(&definition, options.trace);
        let launcher = Launcher {
            definition,
            sandbox: sandbox.clone(),
            kept: options.keep_in.map(KeptFolder),
            log: options.log,
            takes_snapshots: options.snapshots,
        };
        let stored = load(&launcher)?;
        // A long-lived database is seeded only once.
        let seed_reuse =
            if launcher.kept.is_none() && !launcher.takes_snapshots { options.seed_reuse } else { None };
        let cached_seed = match &seed_reuse {
            Some(reuse) => seed::layer(reuse, &launcher, &cluster).await?,
            None => None,
        };
        let view = launcher.open_view(seed::mount(&cluster, cached_seed.as_ref())).await?;
        let (data, snapshots) = match (&stored, &launcher.kept) {
            (Some(Stored::Current(record)), _) => (record.data.clone(), record.snapshots.clone()),
            (Some(Stored::First(record)), Some(kept)) => {
                let mut snapshots = record.snapshots();
                let folder = launcher
                    .copy_earlier_data(&record.cluster, kept.layer(), snapshots.next_generation())
                    .await?;
                (Data::of_unknown_seed(folder), snapshots)
            }
            (None, Some(_)) => {
                let mut snapshots = Snapshots::default();
                let folder = launcher.copy_data(&view, DATA_FOLDER, snapshots.next_generation()).await?;
                (Data::seeded_on(&cluster, &launcher.definition, Some(folder)), snapshots)
            }
            (_, None) => (Data::seeded_on(&cluster, &launcher.definition, None), Snapshots::default()),
        };
        let mut postgres = Self {
            server: launcher.launch(&view, &data, || tracing.recorder()).await?,
            launcher,
            cluster,
            data,
            restoring: None,
            is_seeded: stored.is_some(),
            seed_reuse,
            cached_seed,
            no_quick_reset: options.no_quick_reset,
            baseline: Baseline::Missing("no baseline has been taken".into()),
            at_baseline: None,
            idle: IdleConnection::default(),
            snapshots,
            app_connected_earlier: false,
            advisory_locks: Vec::new(),
            tracing,
        };
        if let Some(stored) = stored {
            postgres.resume(stored).await?;
        }
        Ok(postgres)
    }

    async fn resume(&mut self, stored: Stored) -> Result<(), Error> {
        let is_outdated = match &self.data.cluster {
            Some(paths) => {
                !self.launcher.reopen(paths)?.is_some_and(|its| its.has_same_migrations(&self.cluster))
            }
            None => false,
        };
        self.baseline = match stored {
            Stored::First(_) => {
                self.connect().await?.batch_execute(DROP_FIRST_SCHEMA).await?;
                Baseline::Missing("its baseline was taken by an earlier version of sandtest".into())
            }
            _ if is_outdated => {
                self.notify(
                    "The migrations have changed since this database was made. `sandtest reset` applies them and \
                     discards its data, which `sandtest snapshot NAME` saves first",
                );
                Baseline::Missing("the migrations have changed".into())
            }
            _ if self
                .data
                .seed
                .is_some_and(|seed| seed != self.definition().seed_key(&self.definition().seed)) =>
            {
                self.notify(
                    "The seed has changed since this database was made. `sandtest reset` applies it and discards \
                     the database's data, which `sandtest snapshot NAME` saves first",
                );
                Baseline::Missing("the seed has changed".into())
            }
            Stored::Current(record) => match record.tracker {
                Some(state) => Tracker::resume(self.connect().await?, state).await.into(),
                None => Baseline::Missing("Postgres was not stopped with a baseline in place".into()),
            },
        };
        self.save(None).await
    }
}

/// What an earlier start left, if it can be run.
fn load(launcher: &Launcher) -> Result<Option<Stored>, Error> {
    let Some(kept) = &launcher.kept else { return Ok(None) };
    let Some(stored) = kept.load()? else { return Ok(None) };
    let found = match &stored {
        Stored::Current(record) => record.identity,
        Stored::First(record) => record.identity,
    };
    if found != identity(&launcher.definition) {
        return Err(Error::Unusable {
            place: "postgres".into(),
            problem: "the stopped database has another version or other credentials".into(),
            help:
                "put the configuration back to keep its data; or `sandtest down` deletes the stack with its \
                   data and snapshots"
                    .into(),
        });
    }
    Ok(Some(stored))
}
