//! A running database.

mod baseline;
mod spare;
mod tracing;

use sandtest_sandbox::{Command, Exit, MountSource, Sandbox, View, Writes};
use sandtest_store::Key;

use self::baseline::Baseline;
pub use self::baseline::Reset;
use self::spare::Spare;
use self::tracing::Tracing;
use crate::client::connect_as_admin;
use crate::cluster::Cluster;
use crate::kept::{FORMAT, Kept, Record, Snapshots};
use crate::reset::{State, Tracker};
use crate::server::{self, OnCrash, Server};
use crate::{Blueprint, Commands, Credentials, Error, LogSink, Options, psql};

const SNAPSHOT_SHARE: &str = "postgres-snapshots";

/// A server in a sandbox. It ends with the sandbox, or with [`stop`](Self::stop).
pub struct Postgres {
    blueprint: Blueprint,
    /// What the configuration asks for.
    cluster: Cluster,
    /// What the data lies over. It differs after a resume, if the migrations have changed since.
    mounted: Cluster,
    server: Server,
    kept: Option<Kept>,
    log: Option<LogSink>,
    baseline: Baseline,
    spare: Spare,
    snapshots: Snapshots,
    /// Whether the data is an earlier start's, and so has its seed.
    resumed: bool,
    /// Whether the app connected to a server that a full restore has ended since.
    app_connected_earlier: bool,
    advisory_locks: Vec<i64>,
    tracing: Tracing,
}

impl Postgres {
    pub(crate) async fn start(
        blueprint: Blueprint,
        sandbox: &Sandbox,
        cluster: Cluster,
        options: Options,
    ) -> Result<Self, Error> {
        let kept = options.keep_in.map(Kept);
        let earlier = kept.as_ref().map(|kept| resumable(&blueprint, kept)).transpose()?.flatten();
        if let (Some(kept), None) = (&kept, &earlier) {
            kept.start_over(&blueprint.store, &cluster).await?;
        }
        let (record, mounted) = earlier.unzip();
        let mounted = mounted.unwrap_or_else(|| cluster.clone());
        let tracing = Tracing::new(&blueprint, options.trace);
        let mut postgres = Self {
            server: launch(&blueprint, sandbox, &mounted, kept.as_ref(), options.log.clone(), &tracing)
                .await?,
            blueprint,
            cluster,
            mounted,
            kept,
            log: options.log,
            baseline: Baseline::Missing("no baseline has been taken".into()),
            spare: Spare::default(),
            snapshots: Snapshots::default(),
            resumed: record.is_some(),
            app_connected_earlier: false,
            advisory_locks: Vec::new(),
            tracing,
        };
        if let Some(record) = record {
            postgres.resume(record).await?;
        }
        Ok(postgres)
    }

    async fn resume(&mut self, record: Record) -> Result<(), Error> {
        self.snapshots = record.snapshots;
        self.save(None)?;
        self.baseline = match record.tracker {
            _ if self.mounted.paths() != self.cluster.paths() => {
                self.tell(
                    "The migrations have changed since this database was made; `sandtest reset` applies them",
                );
                Baseline::Missing("the migrations have changed".into())
            }
            Some(state) => Tracker::resume(self.admin().await?, state).await.into(),
            None => Baseline::Missing("Postgres was not stopped with a baseline in place".into()),
        };
        Ok(())
    }

    /// Applies `seed`, unless the database was resumed.
    pub async fn seed(&mut self, commands: &dyn Commands) -> Result<(), Error> {
        let steps = if self.resumed { &[] } else { self.blueprint.seed.as_slice() };
        psql::apply(&self.blueprint, &self.server.view, steps, commands).await
    }

    /// Whether its migrations and seed are still those of the project's files.
    pub async fn is_current(&self, commands: &dyn Commands) -> Result<bool, Error> {
        self.blueprint.is_current(&self.cluster, commands).await
    }

    /// Starts a new server on the migrated cluster, which ends every connection. Named snapshots stay.
    ///
    /// If the old server did not end at our request, returns what [`exited`](Self::exited) said of it.
    pub async fn restore(&mut self) -> Result<Option<(Exit, Vec<String>)>, Error> {
        self.baseline = Baseline::Missing("the last restore was not finished".into());
        self.sync_log().await?;
        let had_ended = self.exited().is_some();
        self.server.abandon().await?;
        // One that has just been killed still looks alive. Asked to end, it would have returned a code.
        let death = self.exited().filter(|(exit, _)| had_ended || !matches!(exit, Exit::Code(_)));
        self.app_connected_earlier = self.app_connected();
        if let Some(kept) = &self.kept {
            kept.start_over(&self.blueprint.store, &self.cluster).await?;
        }
        (self.mounted, self.resumed) = (self.cluster.clone(), false);
        self.server = launch(
            &self.blueprint,
            self.sandbox(),
            &self.mounted,
            self.kept.as_ref(),
            self.log.clone(),
            &self.tracing,
        )
        .await?;
        Ok(death)
    }

    /// Ends the server. A kept database is written out, so that the next start resumes with it.
    pub async fn stop(mut self) -> Result<(), Error> {
        if self.kept.is_none() || self.exited().is_some() {
            return self.server.abandon().await;
        }
        let tracker = self.baseline.take().ok().map(Tracker::into_state);
        self.server.shut_down().await?;
        // Without a tracker, the record says all there is already, or the seed never went in.
        tracker.map_or(Ok(()), |state| self.save(Some(state)))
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
        (&self.blueprint.config).into()
    }

    /// `psql` on the database, and the view to run it in. A restore replaces that view.
    pub fn psql(&self) -> (View, Command) {
        (self.server.view.clone(), psql::command(&self.blueprint))
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.blueprint.build.version
    }

    fn sandbox(&self) -> &Sandbox {
        self.server.view.sandbox()
    }

    async fn admin(&self) -> Result<tokio_postgres::Client, Error> {
        connect_as_admin(self.sandbox(), &self.blueprint.config.database).await
    }

    fn save(&self, tracker: Option<State>) -> Result<(), Error> {
        let Some(kept) = &self.kept else { return Ok(()) };
        let (identity, snapshots) = (identity(&self.blueprint), self.snapshots.clone());
        kept.save(&Record { format: FORMAT, identity, cluster: self.mounted.paths(), snapshots, tracker })
    }

    /// Tells whoever is watching, and whoever reads the log later.
    fn tell(&self, message: &str) {
        self.blueprint.progress.message(message);
        if let Some(log) = &self.log {
            log(&format!("sandtest: {message}"));
        }
    }
}

async fn launch(
    blueprint: &Blueprint,
    sandbox: &Sandbox,
    cluster: &Cluster,
    kept: Option<&Kept>,
    log: Option<LogSink>,
    tracing: &Tracing,
) -> Result<Server, Error> {
    let Some(kept) = kept else {
        let snapshots = MountSource::Shared(SNAPSHOT_SHARE.into());
        let view =
            server::open_view(blueprint, sandbox, cluster.mount(Writes::Discard), Some(snapshots)).await?;
        return Server::start(blueprint, view, OnCrash::Exit, log, tracing.recorder()).await;
    };
    let mut may_retry = true;
    loop {
        let (data, snapshots) = (cluster.mount(kept.writes()), kept.snapshot_folder()?);
        let view = server::open_view(blueprint, sandbox, data, Some(snapshots)).await?;
        server::remove_stale_lock(&view).await?;
        // Whoever works in a long-lived stack would rather keep its data.
        match Server::start(blueprint, view, OnCrash::Recover, log.clone(), tracing.recorder()).await {
            // Recovery trips over an unlogged table whose making was cut short, and clears it away the next time.
            Err(Error::Program { output, .. })
                if may_retry && output.iter().any(|line| line.ends_with("File exists")) =>
            {
                may_retry = false;
            }
            started => return started,
        }
    }
}

/// What an earlier start left, if it can be run.
fn resumable(blueprint: &Blueprint, kept: &Kept) -> Result<Option<(Record, Cluster)>, Error> {
    let Some(record) = kept.load()? else { return Ok(None) };
    match record.reopen(&blueprint.store)? {
        Some(cluster) if record.identity == identity(blueprint) => Ok(Some((record, cluster))),
        _ => Err(Error::Unusable {
            place: "postgres".into(),
            problem: "the stopped database has another version or other credentials, or its cache is gone"
                .into(),
            help: "put the configuration back to keep its data, or drop it with `sandtest down`".into(),
        }),
    }
}

fn identity(blueprint: &Blueprint) -> Key {
    let Credentials { database, user, password } = (&blueprint.config).into();
    Key::builder("database 1")
        .add(blueprint.build.version.to_le_bytes())
        .add_all([database, user, password])
        .finish()
}
