//! All that is settled before a sandbox starts.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sandtest_sandbox::Sandbox;
use sandtest_spec::config::{self, Preset, SetupStep, SqlSource};
use sandtest_store::{Entry, Key, Progress, Reuse, Store, blocking};

use crate::build::{Build, Choice};
use crate::cluster::Cluster;
use crate::commands::Dependencies;
use crate::migrations::{self, Need, Project, Step};
use crate::{CommandError, Commands, Error, Options, Postgres, preset, settings};

const SUPABASE_SEED: &str = "supabase/seed.sql";

/// A database that can be started: its SQL has been read, and its build is at hand. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Blueprint(Arc<Parts>);

/// What a [`Blueprint`] holds.
#[derive(Debug)]
pub struct Parts {
    pub(crate) config: config::Postgres,
    pub(crate) project: Project,
    pub(crate) migrations: Vec<Step>,
    pub(crate) seed: Vec<Step>,
    pub(crate) needs: Vec<Need>,
    pub(crate) build: Build,
    pub(crate) is_portable: bool,
    pub(crate) store: Store,
    pub(crate) progress: Progress,
    /// The cluster of the latest start.
    started: Mutex<Option<Cluster>>,
}

impl Deref for Blueprint {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// Finds the faults that [`Blueprint::new`] would, without downloading anything. It blocks.
pub fn check(config: &config::Postgres, dir: &Path, root: &Path) -> Result<(), Error> {
    Reading::new(config, &Project::new(dir, root), false).map(drop)
}

struct Reading {
    migrations: Vec<Step>,
    seed: Vec<Step>,
    needs: Vec<Need>,
    choice: Choice,
}

impl Reading {
    fn new(config: &config::Postgres, project: &Project, is_portable: bool) -> Result<Self, Error> {
        settings::check(config)?;
        let migrations = migrations::read(project, &config.migrations)?;
        let seed = match &config.seed {
            Some(seed) => migrations::read_seed(project, seed)?,
            None if config.preset == Some(Preset::Supabase) && project.dir.join(SUPABASE_SEED).exists() => {
                migrations::read_seed(project, &[SqlSource::Files(SUPABASE_SEED.into())])?
            }
            None => Vec::new(),
        };
        let listed =
            |name: &String| Need { name: name.clone(), optional: false, place: "postgres.extensions".into() };
        let mut needs: Vec<_> =
            config.extensions.iter().map(listed).chain(preset::needs(config.preset)).collect();
        for step in migrations.iter().chain(&seed) {
            if let Step::Sql(script) = step {
                needs.extend_from_slice(&script.extensions);
            }
        }
        Ok(Self { choice: Choice::new(config, &needs, is_portable)?, migrations, seed, needs })
    }
}

impl Blueprint {
    /// Reads the SQL files, whose paths start from `dir` and must stay inside `root`, and finds or
    /// downloads a build that has the extensions they create.
    pub async fn new(
        config: &config::Postgres,
        dir: &Path,
        root: &Path,
        store: &Store,
        progress: &Progress,
    ) -> Result<Self, Error> {
        Self::obtain(config.clone(), Project::new(dir, root), false, store, progress).await
    }

    /// The same for a server on another machine, which has none of this one's libraries or locales,
    /// and a network that others can reach.
    pub async fn portable(
        config: &config::Postgres,
        dir: &Path,
        root: &Path,
        store: &Store,
        progress: &Progress,
    ) -> Result<Self, Error> {
        Self::obtain(config.clone(), Project::new(dir, root), true, store, progress).await
    }

    async fn obtain(
        config: config::Postgres,
        project: Project,
        is_portable: bool,
        store: &Store,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let read =
            move || Reading::new(&config, &project, is_portable).map(|reading| (config, project, reading));
        let (config, project, Reading { migrations, seed, needs, choice }) = blocking(read).await?;
        let build = choice.obtain(store, progress).await?;
        let (store, progress) = (store.reporting_to(progress), progress.clone());
        Ok(Self(Arc::new(Parts {
            config,
            project,
            migrations,
            seed,
            needs,
            build,
            is_portable,
            store,
            progress,
            started: Mutex::default(),
        })))
    }

    /// Runs the server on the migrated cluster, after building that if the cache does not have it.
    pub async fn start(
        &self,
        sandbox: &Sandbox,
        commands: &dyn Commands,
        options: Options,
    ) -> Result<Postgres, Error> {
        let build_sandbox = options.build_sandbox.as_ref();
        let cluster = Cluster::obtain(
            self,
            build_sandbox.unwrap_or(sandbox),
            &self.migrations,
            commands,
            options.reuse,
        )
        .await;
        if let Some(build_sandbox) = build_sandbox {
            build_sandbox.close().await;
        }
        let cluster = cluster?;
        *self.started.lock() = Some(cluster.clone());
        Postgres::start(self.clone(), sandbox, cluster, options).await
    }

    /// What each command among the migrations read, for the database of the latest [start](Self::start).
    pub fn dependencies(&self) -> Result<Vec<Dependencies>, Error> {
        self.started.lock().as_ref().map_or(Ok(Vec::new()), Cluster::dependencies)
    }

    /// Runs the server on a database that has only the preset, for a set-up step.
    pub async fn start_scratch(&self, sandbox: &Sandbox) -> Result<Postgres, Error> {
        let cluster = Cluster::obtain(self, sandbox, &[], &NoCommands, Reuse::IfPresent).await?;
        Postgres::start(self.clone(), sandbox, cluster, Options::default()).await
    }

    /// Whether the project's files, as they are now, still give this seed and `cluster`.
    pub(crate) async fn is_current(&self, cluster: &Cluster, commands: &dyn Commands) -> Result<bool, Error> {
        let blueprint = self.clone();
        // Whoever reads the files in earnest reports what is wrong with them.
        let read = move || Reading::new(&blueprint.config, &blueprint.project, blueprint.is_portable);
        let Ok(now) = blocking(read).await else { return Ok(false) };
        let digest = |seed: &[Step]| {
            let mut key = Key::builder("seed");
            for step in seed {
                if let Step::Sql(script) = step {
                    script.add_to(&mut key, &self.project.dir);
                }
            }
            key.finish()
        };
        Ok(digest(&now.seed) == digest(&self.seed) && cluster.is_for(self, &now.migrations, commands).await?)
    }

    /// The folder that has `psql` and the other programs.
    pub fn bin_dir(&self) -> &Path {
        &self.build.bin
    }

    /// The conda prefix that [`bin_dir`](Self::bin_dir) is in, unless the build is the host's.
    pub fn prefix(&self) -> Option<&Entry> {
        self.build.prefix.as_ref()
    }

    /// Stands for the build, in the key of whatever is made with it.
    pub fn build_key(&self) -> Key {
        self.build.key
    }
}

/// [`Commands`] for a configuration that has only SQL files.
#[derive(Clone, Copy, Debug)]
pub struct NoCommands;

impl Commands for NoCommands {
    fn key<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<Key, CommandError>> {
        Box::pin(async move { Err(format!("there is no project to run `{}` in", command.run).into()) })
    }

    fn run<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<(), CommandError>> {
        Box::pin(async move { self.key(command).await.map(drop) })
    }
}
