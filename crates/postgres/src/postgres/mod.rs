//! A running database.

mod activity;
mod baseline;
mod connection;
mod launch;
mod restore;
mod seed;
mod snapshots;
mod start;
mod tracing;

use sandtest_sandbox::{Command, Exit, View};
use sandtest_store::{Entry, Key};

use self::baseline::Baseline;
pub use self::baseline::Reset;
use self::connection::Idle;
use self::launch::Launcher;
use self::restore::Restoring;
pub use self::seed::SeedReuse;
use self::tracing::Tracing;
use crate::cluster::Cluster;
use crate::kept::{Data, FORMAT, Record, Snapshots};
use crate::reset::{Fingerprint, State, Tracker};
use crate::server::Server;
use crate::{Blueprint, Commands, Credentials, Error, psql};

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
    idle: Idle,
    snapshots: Snapshots,
    /// Whether the app connected to a server that a full restore has ended since.
    app_connected_earlier: bool,
    advisory_locks: Vec<i64>,
    tracing: Tracing,
}

impl Postgres {
    /// Whether its migrations and seed are still those of the project's files.
    pub async fn is_current(&self, commands: &dyn Commands) -> Result<bool, Error> {
        self.blueprint().is_current(&self.cluster, commands).await
    }

    /// Ends the server. A kept database is written out, so that the next start resumes with it.
    pub async fn stop(mut self) -> Result<(), Error> {
        if self.launcher.kept.is_none() || self.exited().is_some() {
            return self.server.abandon().await;
        }
        let tracker = self.baseline.take().ok().map(Tracker::into_state);
        self.server.shut_down().await?;
        // Without a tracker, the record says all there is already, or the seed never went in.
        if tracker.is_some() && self.restoring.is_none() { self.save(tracker).await } else { Ok(()) }
    }

    /// Whether anything but sandtest has connected. Call [`sync_log`](Self::sync_log) first.
    pub fn app_connected(&self) -> bool {
        self.app_connected_earlier || self.server.app_connected()
    }

    /// How the server ended and its last lines, if it has. [`restore`](Self::restore) starts a new one.
    pub fn exited(&self) -> Option<(Exit, Vec<String>)> {
        self.server.exited()
    }

    /// Returns once every line that the server has written so far has reached [`Options::log`], and
    /// [`exited`](Self::exited) is up to date.
    pub async fn sync_log(&self) -> Result<(), Error> {
        self.server.sync_log().await.map(drop)
    }

    /// For [`connect`](crate::connect).
    pub fn credentials(&self) -> Credentials {
        (&self.blueprint().config).into()
    }

    /// `psql` on the database, and the view to run it in. A restore replaces that view.
    pub fn psql(&self) -> (View, Command) {
        (self.server.view.clone(), psql::command(self.blueprint()))
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.blueprint().build.version
    }

    fn blueprint(&self) -> &Blueprint {
        &self.launcher.blueprint
    }

    async fn save(&self, tracker: Option<State>) -> Result<(), Error> {
        let Launcher { kept: Some(kept), blueprint, .. } = &self.launcher else { return Ok(()) };
        let (data, snapshots) = (self.data.clone(), self.snapshots.clone());
        let record = Record { format: FORMAT, identity: identity(blueprint), data, snapshots, tracker };
        kept.save(record, &blueprint.store).await
    }

    /// Tells whoever is watching, and whoever reads the log later.
    fn tell(&self, message: &str) {
        self.blueprint().progress.message(message);
        if let Some(log) = &self.launcher.log {
            log(&format!("sandtest: {message}"));
        }
    }
}

fn identity(blueprint: &Blueprint) -> Key {
    let Credentials { database, user, password } = (&blueprint.config).into();
    Key::builder("database 1")
        .add(blueprint.build.version.to_le_bytes())
        .add_all([database, user, password])
        .finish()
}
