//! Cached data folders: an empty one for each build, and a layer over it for each set of migrations.

pub(crate) mod clock;
mod note;

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sandtest_sandbox::{Capture, Layer, MountSource, Sandbox, Writes};
use sandtest_store::{Claim, Entry, Key, Reuse, Staging};

use self::note::{Freshness, Note, Observing};
use crate::client::{connect, connect_as_admin};
use crate::commands::Dependencies;
use crate::error::within;
use crate::migrations::Step;
use crate::server::{self, CLUSTER_FOLDER, OnCrash, Server};
use crate::sql::{identifier, literal};
use crate::{Blueprint, Commands, Error, preset, psql, settings};

const KIND: &str = "postgres";
const EXPIRED: &str = "The migrations run again: the cached database holds the time of its own build";

/// A written segment of the log is copied into the sandbox's layer whole, so they are small.
const INITDB_ARGUMENTS: &str = "--auth=trust --encoding=UTF8 --no-sync --username=sandtest --wal-segsize=1";

/// The first that works is taken. ICU sorts as a production server does and needs no locale from the
/// host, but conda-forge's builds of 15 and 16 lack it.
const LOCALES: [&str; 3] =
    ["--locale-provider=icu --icu-locale=en-US --locale=C.UTF-8", FROM_THE_HOST, BY_CODE_POINT];
const FROM_THE_HOST: &str = "--locale=en_US.UTF-8";
const BY_CODE_POINT: &str = "--locale=C.UTF-8";

/// A data folder that is ready to run.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub empty: Entry,
    pub migrated: Entry,
}

impl Cluster {
    /// Finds the cluster that has had `steps` applied, or builds it in `sandbox`.
    pub async fn obtain(
        blueprint: &Blueprint,
        sandbox: &Sandbox,
        steps: &[Step],
        commands: &dyn Commands,
        reuse: Reuse,
    ) -> Result<Self, Error> {
        let empty = initdb(blueprint, sandbox).await?;
        let key = key(blueprint, &empty, steps, commands).await?;
        let search = async || match reuse {
            Reuse::IfPresent => find(blueprint, key, steps, commands).await,
            Reuse::Never => Ok(Found::Nothing { reason: None }),
        };
        if let Found::Current(migrated) = search().await? {
            return Ok(Self { empty, migrated });
        }
        let staging = blueprint.store.stage(KIND, key).await?;
        // Another process may have built it while we waited.
        let (first_build, reason) = match search().await? {
            Found::Current(migrated) => return Ok(Self { empty, migrated }),
            Found::Expired(build) => (Some(note::first_build(&build)), Some(EXPIRED.to_owned())),
            Found::Nothing { reason } => (None, reason),
        };
        let _spinner = (!steps.is_empty()).then(|| {
            reason.into_iter().for_each(|reason| blueprint.progress.message(reason));
            blueprint.progress.spinner("Applying migrations")
        });
        let observing = Observing { commands, dependencies: Vec::new().into() };
        let valid = Box::pin(migrate(blueprint, sandbox, &empty, &staging, steps, &observing)).await?;
        staging.write_note(&Note {
            key,
            first_build,
            dependencies: observing.dependencies.into_inner(),
            valid,
        })?;
        Ok(Self { empty, migrated: staging.publish().await? })
    }

    /// Whether this cluster is still what `steps` would make.
    pub async fn is_for(
        &self,
        blueprint: &Blueprint,
        steps: &[Step],
        commands: &dyn Commands,
    ) -> Result<bool, Error> {
        Ok(self.migrated.note::<Note>()?.key == key(blueprint, &self.empty, steps, commands).await?
            && matches!(note::judge(&self.migrated, steps, commands).await?, Freshness::Current))
    }

    /// Whether the two differ at most in when they were built.
    pub fn has_same_migrations(&self, other: &Self) -> bool {
        note::first_build(&self.migrated) == note::first_build(&other.migrated)
    }

    /// What each command among its migrations read.
    pub fn dependencies(&self) -> Result<Vec<Dependencies>, Error> {
        Ok(self.migrated.note::<Note>()?.dependencies)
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
    blueprint: &Blueprint,
    key: Key,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Found, Error> {
    let mut reason = None;
    for build in blueprint.store.builds(KIND, key) {
        let build = build?;
        match note::judge(&build, steps, commands).await? {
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

async fn initdb(blueprint: &Blueprint, sandbox: &Sandbox) -> Result<Entry, Error> {
    let build = &blueprint.build;
    let locales = LOCALES.into_iter().filter(|&locale| !(blueprint.is_portable && locale == FROM_THE_HOST));
    let key =
        Key::builder("initdb 1").add_key(build.key).add(INITDB_ARGUMENTS).add_all(locales.clone()).finish();
    let staging = match blueprint.store.claim(KIND, key, Reuse::IfPresent).await? {
        Claim::Ready(entry) => return Ok(entry),
        Claim::Vacant(staging) => staging,
    };
    let _spinner = blueprint.progress.spinner(format!("Initialising Postgres {}", build.version));
    let view = server::open_view(blueprint, sandbox, MountSource::Host(staging.path().into()), None).await?;
    let mut outcome = Ok(());
    for locale in locales {
        let mut initdb = server::command(build, "initdb");
        initdb.argv.extend(INITDB_ARGUMENTS.split(' ').chain(locale.split(' ')).map(Into::into));
        let output = view.output(initdb, Capture::within(Duration::from_secs(300))).await?;
        if output.success() {
            staging.write_note(&(locale == BY_CODE_POINT))?;
            outcome = Ok(());
            break;
        }
        outcome = Err(psql::program_failed("initdb", &output));
        // After a kill or a full disk, the next locale could succeed, and would be cached for good.
        if !lacks_locale(&(output.stdout.text() + &output.stderr.text())) {
            break;
        }
    }
    view.close(Duration::ZERO).await?;
    outcome?;
    Ok(staging.publish().await?)
}

/// Whether `initdb` has failed for want of its locale. Its other lines name the locale too.
fn lacks_locale(output: &str) -> bool {
    let mut errors = output.lines().filter(|line| line.contains("error:") || line.contains("FATAL:"));
    errors.any(|line| line.contains("locale") || line.contains("ICU"))
}

async fn key(
    blueprint: &Blueprint,
    empty: &Entry,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Key, Error> {
    let config = &blueprint.config;
    let mut key = Key::builder("cluster 1");
    key.add_key(empty.id())
        .add(provisioning(blueprint).concat())
        .add(preset::script(config.preset, &blueprint.needs));
    key.add_all(settings::arguments(config, blueprint.build.version));
    key.add_all(preset::extension_files(config.preset).iter().map(|(_, contents)| contents));
    for step in steps {
        match step {
            Step::Sql(script) => script.add_to(&mut key, &blueprint.project.dir),
            Step::Command(command) => drop(key.add_key(commands.key(command).await.map_err(Error::Command)?)),
        }
    }
    Ok(key.finish())
}

/// Returns when the cluster may be used, if not at any time.
async fn migrate(
    blueprint: &Blueprint,
    sandbox: &Sandbox,
    empty: &Entry,
    staging: &Staging,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Option<Range<SystemTime>>, Error> {
    let started = SystemTime::now();
    if empty.note()? {
        let version = blueprint.build.version;
        blueprint.progress.message(format!(
            "Text will sort by code point: this Postgres {version} has no ICU, and no en_US.UTF-8 locale to use"
        ));
    }
    let layer = Layer::at(staging.path());
    let source = MountSource::Private(vec![empty.path().into()], Writes::Keep(layer.clone()));
    let view = server::open_view(blueprint, sandbox, source, None).await?;
    let mut server = Server::start(blueprint, view, OnCrash::Exit, None, None).await?;
    let applied = async {
        within(300, "creating the database", provision(blueprint, sandbox)).await??;
        psql::apply(blueprint, &server.view, steps, commands).await?;
        within(300, "tidying the catalog", tidy_catalog(blueprint, sandbox)).await??;
        let validity = clock::validity(blueprint, sandbox, steps, started);
        within(900, "searching the database for dates", validity).await?
    };
    let valid = match applied.await {
        Ok(valid) => valid,
        Err(error) => {
            // The first error is the one to tell. If this fails too, the sandbox is gone.
            let _ = server.abandon().await;
            return Err(error);
        }
    };
    server.shut_down().await?;
    sandtest_store::remove_tree(&layer.work())
        .map_err(|error| Error::Folder { path: layer.work(), error })?;
    Ok(valid)
}

/// Statements that must each run alone.
fn provisioning(blueprint: &Blueprint) -> Vec<String> {
    const POWERS: &str = "LOGIN SUPERUSER CREATEDB CREATEROLE REPLICATION BYPASSRLS";
    let config = &blueprint.config;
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

async fn provision(blueprint: &Blueprint, sandbox: &Sandbox) -> Result<(), Error> {
    let admin = connect_as_admin(sandbox, "postgres").await?;
    for statement in provisioning(blueprint) {
        admin.batch_execute(&statement).await?;
    }
    let preset = preset::script(blueprint.config.preset, &blueprint.needs);
    if !preset.is_empty() {
        connect(sandbox, &(&blueprint.config).into()).await?.batch_execute(&preset).await?;
    }
    Ok(())
}

/// The app's tables are left alone: without statistics, their plans are the same before and after a reset.
async fn tidy_catalog(blueprint: &Blueprint, sandbox: &Sandbox) -> Result<(), Error> {
    let admin = connect_as_admin(sandbox, &blueprint.config.database).await?;
    let list = "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class \
                WHERE relkind = 'r' AND relnamespace = 'pg_catalog'::regnamespace";
    let tables: String = admin.query_typed_one(list, &[]).await?.try_get(0)?;
    Ok(admin.batch_execute(&format!("VACUUM (FREEZE, ANALYZE) {tables}")).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_locale_is_a_reason_to_take_the_next() {
        let plan = "The database cluster will be initialized with this locale configuration:\n";
        for (error, expected) in [
            ("initdb: error: ICU is not supported in this build", true),
            ("initdb: error: invalid locale name \"en_US.UTF-8\"", true),
            ("FATAL:  could not extend file \"base/1/1259\": No space left on device", false),
            ("child process was terminated by signal 9: Killed", false),
        ] {
            assert_eq!(lacks_locale(&format!("{plan}{error}")), expected, "{error}");
        }
    }
}
