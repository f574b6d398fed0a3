//! All that is settled before a sandbox starts.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use sandtest_sandbox::Sandbox;
use sandtest_spec::config::{self, Preset, SqlSource};
use sandtest_store::{Key, Progress, Reuse, Store, blocking};
use tracing::{Instrument, debug_span};

use crate::build::{Build, Choice};
use crate::cluster::Cluster;
use crate::migrations::{self, ExtensionRequest, Project, Step};
use crate::{Commands, Error, NoCommands, Options, Postgres, preset, settings};

const SUPABASE_SEED: &str = "supabase/seed.sql";

/// A database that can be started: its SQL has been read, and its build is at hand. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Definition(Arc<Parts>);

/// What a [`Definition`] holds.
#[derive(Debug)]
pub struct Parts {
    pub(crate) config: config::Postgres,
    pub(crate) project: Project,
    pub(crate) migrations: Vec<Step>,
    pub(crate) seed: Vec<Step>,
    pub(crate) needs: Vec<ExtensionRequest>,
    pub(crate) build: Build,
    pub(crate) is_portable: bool,
    pub(crate) store: Store,
    pub(crate) progress: Progress,
}

impl Deref for Definition {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// Finds the faults that [`Definition::new`] would, without downloading anything. It blocks.
pub(crate) fn check(config: &config::Postgres, dir: &Path, root: &Path) -> Result<(), Error> {
    Inputs::new(config, &Project::new(dir, root), false).map(drop)
}

struct Inputs {
    migrations: Vec<Step>,
    seed: Vec<Step>,
    needs: Vec<ExtensionRequest>,
    choice: Choice,
}

impl Inputs {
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
        let listed = |name: &String| ExtensionRequest {
            name: name.clone(),
            optional: false,
            place: "postgres.extensions".into(),
        };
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

impl Definition {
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

    /// The folder that has `psql` and the other programs.
    pub fn bin_dir(&self) -> &Path {
        &self.build.bin
    }

    /// Like [`new`](Self::new), for a server on another machine, which has none of this one's libraries or locales,
    /// and a network that others can reach.
    pub(crate) async fn portable(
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
            move || Inputs::new(&config, &project, is_portable).map(|inputs| (config, project, inputs));
        let (config, project, Inputs { migrations, seed, needs, choice }) = blocking(read).await?;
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
        })))
    }

    /// Runs the server on the migrated cluster, after building that if the cache does not have it.
    pub async fn start(
        &self,
        sandbox: &Sandbox,
        commands: &dyn Commands,
        options: Options,
    ) -> Result<Postgres, Error> {
        let build_sandbox = options.build_sandbox.as_ref().unwrap_or(sandbox);
        let obtaining = Cluster::obtain(self, build_sandbox, &self.migrations, commands, options.reuse);
        let cluster = obtaining.instrument(debug_span!("migrate")).await?;
        Postgres::start(self.clone(), sandbox, cluster, options).await
    }

    /// Runs the server on a database that has only the preset, for a set-up step.
    pub(crate) async fn start_scratch(&self, sandbox: &Sandbox) -> Result<Postgres, Error> {
        let cluster = Cluster::obtain(self, sandbox, &[], &NoCommands, Reuse::IfPresent).await?;
        Postgres::start(self.clone(), sandbox, cluster, Options::default()).await
    }

    /// The migrations and the seed as the project's files have them now, unless those are wrong.
    pub(crate) async fn read_again(&self) -> Option<(Vec<Step>, Vec<Step>)> {
        let definition = self.clone();
        let read = move || Inputs::new(&definition.config, &definition.project, definition.is_portable);
        // The next start reports what is wrong with the files.
        blocking(read).await.ok().map(|inputs| (inputs.migrations, inputs.seed))
    }

    /// A hash of the SQL files of `seed`.
    pub(crate) fn seed_key(&self, seed: &[Step]) -> Key {
        let mut key = Key::builder("seed");
        for step in seed {
            if let Step::Sql(script) = step {
                script.add_to(&mut key, &self.project.dir);
            }
        }
        key.finish()
    }
}
