//! Cached data folders: an empty one for each build, and a layer over it for each set of migrations.

pub(crate) mod clock;
mod initdb;
mod note;

use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use sandtest_logging::LogIgnored;
use sandtest_resource::Observing;
use sandtest_sandbox::{Layer, MountSource, Sandbox, Writes};
use sandtest_store::{Entry, Key, Reuse, Staging};

use self::note::{Freshness, Note};
use crate::client::{connect, connect_as_admin};
use crate::error::within;
use crate::migrations::Step;
use crate::server::{self, CLUSTER_FOLDER, OnCrash, Server};
use crate::sql::{identifier, literal};
use crate::{Commands, Definition, Error, preset, psql, settings};

const KIND: &str = "postgres";
const EXPIRED: &str = "The migrations run again: the cached database holds the time of its own build";

/// A data folder that is ready to run.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub empty: Entry,
    pub migrated: Entry,
}

impl Cluster {
    /// Finds the cluster that has had `steps` applied, or builds it in `sandbox`.
    pub async fn obtain(
        definition: &Definition,
        sandbox: &Sandbox,
        steps: &[Step],
        commands: &dyn Commands,
        reuse: Reuse,
    ) -> Result<Self, Error> {
        let empty = initdb::empty_cluster(definition, sandbox).await?;
        let key = key(definition, &empty, steps, commands).await?;
        let search = async || match reuse {
            Reuse::IfPresent => find(definition, key, steps, commands).await,
            Reuse::Never => Ok(Found::Nothing { reason: None }),
        };
        if let Found::Current(migrated) = search().await? {
            return Ok(Self { empty, migrated });
        }
        let staging = definition.store.stage(KIND, key).await?;
        // Another process may have built it while we waited.
        let (first_build, reason) = match search().await? {
            Found::Current(migrated) => return Ok(Self { empty, migrated }),
            Found::Expired(build) => (Some(note::first_build(&build)), Some(EXPIRED.to_owned())),
            Found::Nothing { reason } => (None, reason),
        };
        let _spinner = if steps.is_empty() {
            None
        } else {
            if let Some(reason) = reason {
                definition.progress.message(reason);
            }
            Some(definition.progress.spinner("Applying migrations"))
        };
        let observing = Observing::new(commands);
        let valid = Box::pin(migrate(definition, sandbox, &empty, &staging, steps, &observing)).await?;
        staging.write_note(&Note { key, first_build, dependencies: observing.into_dependencies(), valid })?;
        Ok(Self { empty, migrated: staging.publish().await? })
    }

    /// The cache key of the migrations that made it.
    pub fn key(&self) -> Result<Key, Error> {
        Ok(self.migrated.note::<Note>()?.key)
    }

    /// Equals [`Self::key`] only if `steps` would make this cluster now. With `may_expire`, it also differs
    /// once a cluster that holds the time of its own build has expired.
    pub async fn key_on_disk(
        &self,
        definition: &Definition,
        steps: &[Step],
        commands: &dyn Commands,
        may_expire: bool,
    ) -> Result<Key, Error> {
        let key = key(definition, &self.empty, steps, commands).await?;
        Ok(match note::freshness(&self.migrated, steps, commands).await? {
            Freshness::Current => key,
            Freshness::Expired if !may_expire => key,
            Freshness::Expired | Freshness::Changed(_) => Key::builder("outdated").add_key(key).finish(),
        })
    }

    /// Whether the two differ at most in when they were built.
    pub fn has_same_migrations(&self, other: &Self) -> bool {
        // `--no-cache` makes a build anew, whose key says all there is unless a command is among its migrations.
        let sql_key = |cluster: &Self| {
            let note = cluster.migrated.note::<Note>().ok()?;
            note.dependencies.is_empty().then_some(note.key)
        };
        note::first_build(&self.migrated) == note::first_build(&other.migrated)
            || sql_key(self).is_some_and(|key| sql_key(other) == Some(key))
    }

    pub fn mount(&self, writes: Writes) -> MountSource {
        let changes = Layer::at(self.migrated.path()).mounted_at(CLUSTER_FOLDER.as_ref());
        MountSource::Private(vec![self.empty.path().into(), changes], writes)
    }

    pub fn paths(&self) -> [PathBuf; 2] {
        [&self.empty, &self.migrated].map(|entry| entry.path().to_owned())
    }
}

/// The newest build of `key` whose commands would read the same today, or else why there is none.
async fn find(
    definition: &Definition,
    key: Key,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Found, Error> {
    let mut reason = None;
    for build in definition.store.builds(KIND, key) {
        let build = build?;
        match note::freshness(&build, steps, commands).await? {
            Freshness::Current => return Ok(Found::Current(build)),
            Freshness::Expired => return Ok(Found::Expired(build)),
            Freshness::Changed(change) => reason = reason.or(Some(change)),
        }
    }
    Ok(Found::Nothing { reason })
}

enum Found {
    Current(Entry),
    Expired(Entry),
    Nothing { reason: Option<String> },
}

async fn key(
    definition: &Definition,
    empty: &Entry,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Key, Error> {
    let config = &definition.config;
    let mut key = Key::builder("cluster 1");
    key.add_key(empty.id())
        .add(provisioning(definition).concat())
        .add(preset::script(config.preset, &definition.needs));
    key.add_all(settings::arguments(config, definition.build.version));
    key.add_all(preset::extension_files(config.preset).iter().map(|(_, contents)| contents));
    for step in steps {
        match step {
            Step::Sql(script) => script.add_to(&mut key, &definition.project.dir),
            Step::Command(command) => drop(key.add_key(commands.key(command).await.map_err(Error::Command)?)),
        }
    }
    Ok(key.finish())
}

/// Returns when the cluster may be used, if not at any time.
async fn migrate(
    definition: &Definition,
    sandbox: &Sandbox,
    empty: &Entry,
    staging: &Staging,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Option<Range<SystemTime>>, Error> {
    let started = SystemTime::now();
    if empty.note()? {
        let version = definition.build.version;
        definition.progress.message(format!(
            "Text will sort by code point: this Postgres {version} has no ICU, and no en_US.UTF-8 locale to use"
        ));
    }
    let layer = Layer::at(staging.path());
    let source = MountSource::Private(vec![empty.path().into()], Writes::Keep(layer.clone()));
    let view = server::open_view(definition, sandbox, source, None).await?;
    let mut server = Server::start(definition, view, OnCrash::Exit, None, None).await?;
    let applied = async {
        within(300, "creating the database", provision(definition, sandbox)).await??;
        psql::apply(definition, &server.view, steps, commands).await?;
        within(300, "tidying the catalog", tidy_catalog(definition, sandbox)).await??;
        let validity = clock::validity(definition, sandbox, steps, started);
        within(900, "searching the database for dates", validity).await?
    };
    let valid = match applied.await {
        Ok(valid) => valid,
        Err(error) => {
            // The first error is the one to report. If this fails too, the sandbox is gone.
            server.abandon().await.log_ignored();
            return Err(error);
        }
    };
    server.shut_down().await?;
    sandtest_store::remove_tree(&layer.work())
        .map_err(|error| Error::Folder { path: layer.work(), error })?;
    Ok(valid)
}

/// Statements that must each run alone.
fn provisioning(definition: &Definition) -> Vec<String> {
    const POWERS: &str = "LOGIN SUPERUSER CREATEDB CREATEROLE REPLICATION BYPASSRLS";
    let config = &definition.config;
    let (user, database) = (identifier(&config.user), identifier(&config.database));
    // Dumps and presets name `postgres`, so it is always there.
    let mut statements = vec![format!("CREATE ROLE postgres {POWERS}")];
    if config.user != "postgres" {
        statements.push(format!("CREATE ROLE {user} {POWERS}"));
    }
    // SCRAM would add its thousands of rounds to every connection.
    statements.push(format!(
        "SET password_encryption = md5; ALTER ROLE {user} PASSWORD {}",
        literal(&config.password)
    ));
    if config.database != "postgres" {
        statements.push(format!("CREATE DATABASE {database} STRATEGY file_copy"));
    }
    statements.push(format!("ALTER DATABASE {database} OWNER TO {user}"));
    statements
}

async fn provision(definition: &Definition, sandbox: &Sandbox) -> Result<(), Error> {
    let admin = connect_as_admin(sandbox, "postgres").await?;
    for statement in provisioning(definition) {
        admin.batch_execute(&statement).await?;
    }
    let preset = preset::script(definition.config.preset, &definition.needs);
    if !preset.is_empty() {
        connect(sandbox, &(&definition.config).into()).await?.batch_execute(&preset).await?;
    }
    Ok(())
}

/// Vacuums and analyses the system catalogs. The app's tables are left alone: without statistics, their plans
/// are the same before and after a reset.
async fn tidy_catalog(definition: &Definition, sandbox: &Sandbox) -> Result<(), Error> {
    let admin = connect_as_admin(sandbox, &definition.config.database).await?;
    let list = "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class \
                WHERE relkind = 'r' AND relnamespace = 'pg_catalog'::regnamespace";
    let tables: String = admin.query_typed_one(list, &[]).await?.try_get(0)?;
    Ok(admin.batch_execute(&format!("VACUUM (FREEZE, ANALYZE) {tables}")).await?)
}
