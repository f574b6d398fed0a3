//! A running database.

mod activity;
mod baseline;
mod connection;
mod launch;
mod restore;
mod saved;
mod seed;
mod snapshots;
mod start;
mod tracing;

use sandtest_resource::{Ended, SeedReuse, Sources};
use sandtest_sandbox::{Command, View};
use sandtest_store::{Entry, Key};

use self::baseline::Baseline;
use self::connection::IdleConnection;
use self::launch::Launcher;
use self::restore::Restoring;
use self::tracing::Tracing;
use crate::cluster::Cluster;
use crate::kept::{Data, FORMAT, Record, Snapshots};
use crate::reset::{Fingerprint, State, Tracker};
use crate::server::Server;
use crate::{Commands, Credentials, Definition, Error, psql};

/// A server in a sandbox. It ends with the sandbox, or with [`stop`](Self::stop).
pub struct Postgres {
    launcher: Launcher,
    /// What the configuration asks for.
    cluster: Cluster,
    /// What the server runs on. After a resume, it may come from other migrations.
    data: Data,
    server: Server,
    restoring: Option<Restoring>,
    /// Whether the data has its seed, and has had its baseline taken.
    is_seeded: bool,
    seed_reuse: Option<SeedReuse>,
    /// The seed's result, if the server started with it in place.
    cached_seed: Option<Entry>,
    no_quick_reset: bool,
    baseline: Baseline,
    at_baseline: Option<Fingerprint>,
    idle: IdleConnection,
    snapshots: Snapshots,
    /// Whether the app connected to a server that a full restore has ended since.
    app_connected_earlier: bool,
    advisory_locks: Vec<i64>,
    tracing: Tracing,
}

impl Postgres {
    pub(crate) fn sources(&self) -> Result<Sources, Error> {
        Ok(Sources {
            migrations: self.cluster.key()?,
            seed: self.definition().seed_key(&self.definition().seed),
        })
    }

    pub(crate) async fn sources_on_disk(&self, commands: &dyn Commands) -> Result<Sources, Error> {
        let Some((migrations, seed)) = self.definition().read_again().await else {
            let unreadable = Key::builder("unreadable").finish();
            return Ok(Sources { migrations: unreadable, seed: unreadable });
        };
        // A long-lived database keeps its data however old that is.
        let may_expire = !self.launcher.takes_snapshots;
        let migrations =
            self.cluster.key_on_disk(self.definition(), &migrations, commands, may_expire).await?;
        Ok(Sources { migrations, seed: self.definition().seed_key(&seed) })
    }

    /// Ends the server. A kept database is written out, so that the next start resumes with it.
    pub async fn stop(mut self) -> Result<(), Error> {
        if self.launcher.kept.is_none() || self.exited().is_some() {
            return self.server.abandon().await;
        }
        let tracker = self.baseline.take().ok().map(Tracker::into_state);
        self.server.shut_down().await?;
        // Without a tracker there is nothing to save: the record is up to date, or the seed was never applied.
        if tracker.is_some() && self.restoring.is_none() { self.save(tracker).await } else { Ok(()) }
    }

    /// Whether anything but sandtest has connected. Call [`sync_log`](Self::sync_log) first.
    pub fn app_connected(&self) -> bool {
        self.app_connected_earlier || self.server.app_connected()
    }

    /// How the server ended and its last lines, if it has. [`restore`](Self::restore) starts a new one.
    pub fn exited(&self) -> Option<Ended> {
        self.server.exited()
    }

    /// Returns once every line that the server has written so far has reached [`Options::log`], and
    /// [`exited`](Self::exited) is up to date.
    pub async fn sync_log(&self) -> Result<(), Error> {
        self.server.sync_log().await.map(drop)
    }

    /// For [`connect`](crate::connect).
    pub fn credentials(&self) -> Credentials {
        (&self.definition().config).into()
    }

    /// `psql` on the database, and the view to run it in. A restore replaces that view.
    pub fn psql(&self) -> (View, Command) {
        (self.server.view.clone(), psql::command(self.definition()))
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.definition().build.version
    }

    fn definition(&self) -> &Definition {
        &self.launcher.definition
    }

    async fn save(&self, tracker: Option<State>) -> Result<(), Error> {
        let Launcher { kept: Some(kept), definition, .. } = &self.launcher else { return Ok(()) };
        let (data, snapshots) = (self.data.clone(), self.snapshots.clone());
        let record = Record { format: FORMAT, identity: identity(definition), data, snapshots, tracker };
        kept.save(record, &definition.store).await
    }

    /// Shows a message as progress, and adds it to the server's log.
    fn notify(&self, message: &str) {
        self.definition().progress.message(message);
        if let Some(log) = &self.launcher.log {
            log(&format!("sandtest: {message}"));
        }
    }
}

fn identity(definition: &Definition) -> Key {
    let Credentials { database, user, password } = (&definition.config).into();
    Key::builder("database 1")
        .add(definition.build.version.to_le_bytes())
        .add_all([database, user, password])
        .finish()
}
