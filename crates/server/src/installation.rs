//! A server before it starts: its programs are at hand, and its files have been read.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use sandtest_resource::{Commands, Context, Factory, NoCommands, Options, Resource};
use sandtest_sandbox::{Capabilities, Mount, Sandbox};
use sandtest_spec::config::SqlSource;
use sandtest_store::{Entry, Key, Progress, Store, blocking};
use tracing::{Instrument, debug_span};

use crate::cache::CachedData;
use crate::running::Running;
use crate::{Driver, Kind, Result, Step, download};

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Installation(Arc<Parts>);

pub(crate) struct Parts {
    pub driver: Arc<dyn Driver>,
    pub kind: Kind,
    pub package: Entry,
    pub capabilities: Capabilities,
    pub steps: Steps,
    pub store: Store,
    pub progress: Progress,
    programs: PathBuf,
    /// Where the configuration's paths start, and the folder that they must stay in.
    folders: [PathBuf; 2],
}

pub(crate) struct Steps {
    pub migrations: Vec<Step>,
    pub seed: Vec<Step>,
}

/// The factory of the resource that `driver` runs. It downloads the server unless that is cached.
pub async fn factory(
    driver: Option<impl Driver>,
    context: Context<'_>,
) -> sandtest_resource::Result<Option<Box<dyn Factory>>> {
    let Some(driver) = driver else { return Ok(None) };
    let kind = driver.kind();
    let driver: Arc<dyn Driver> = Arc::new(driver);
    let folders = [context.config.dir.clone(), context.root.to_owned()];
    let steps = Steps::read(&driver, &folders).await?;
    let package = download(kind.name, kind.title, driver.settings(), kind.packages, context).await?;
    Ok(Some(Box::new(Installation(Arc::new(Parts {
        programs: package.path().join("bin"),
        capabilities: context.capabilities,
        store: context.store.reporting_to(context.progress),
        progress: context.progress.clone(),
        driver,
        kind,
        package,
        steps,
        folders,
    })))))
}

impl Deref for Installation {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Installation {
    /// The migrations and the seed as the project's files have them now.
    pub async fn read_again(&self) -> Result<Steps> {
        Steps::read(&self.driver, &self.folders).await
    }

    /// What stored data must have been made with.
    pub fn identity(&self) -> Key {
        let version = &self.driver.settings().version;
        Key::builder("server identity 1").add_all(version).add_all(self.driver.identity()).finish()
    }
}

impl Steps {
    async fn read(driver: &Arc<dyn Driver>, folders: &[PathBuf; 2]) -> Result<Self> {
        let (driver, [dir, root]) = (driver.clone(), folders.clone());
        blocking(move || {
            let [migrations, seed] = driver.sources().map(|sources| -> Result<_> {
                let mut steps = Vec::new();
                for source in sources {
                    match source {
                        SqlSource::Command(command) => steps.push(Step::Command(command.clone())),
                        SqlSource::Files(item) => {
                            steps.extend(driver.read(item, &dir, &root)?.into_iter().map(Step::Script))
                        }
                    }
                }
                Ok(steps)
            });
            Ok(Self { migrations: migrations?, seed: seed? })
        })
        .await
    }

    /// A hash of the seed's files.
    pub fn seed_key(&self) -> Key {
        let scripts = self.seed.iter().filter_map(|step| match step {
            Step::Script(script) => Some(&script.contents),
            Step::Command(_) => None,
        });
        Key::builder("server seed 1").add_all(scripts).finish()
    }
}

#[async_trait]
impl Factory for Installation {
    fn name(&self) -> &'static str {
        self.kind.name
    }

    fn programs(&self) -> &Path {
        &self.programs
    }

    fn package(&self) -> Option<&Entry> {
        Some(&self.package)
    }

    fn build_key(&self) -> Key {
        self.package.id()
    }

    fn socket_folder(&self) -> Option<Mount> {
        self.driver.socket_folder()
    }

    async fn start(
        &self,
        sandbox: &Sandbox,
        commands: &dyn Commands,
        options: Options,
    ) -> sandtest_resource::Result<Box<dyn Resource>> {
        let build_sandbox = options.build_sandbox.as_ref().unwrap_or(sandbox);
        let migrating =
            CachedData::obtain(self, build_sandbox, &self.steps.migrations, commands, options.reuse);
        let migrated = migrating.instrument(debug_span!("migrate")).await?;
        Ok(Box::new(Running::start(self, sandbox, migrated, options).await?))
    }

    async fn start_scratch(&self, sandbox: &Sandbox) -> sandtest_resource::Result<Box<dyn Resource>> {
        let empty = CachedData::obtain(self, sandbox, &[], &NoCommands, Default::default()).await?;
        Ok(Box::new(Running::start(self, sandbox, empty, Options::default()).await?))
    }
}
