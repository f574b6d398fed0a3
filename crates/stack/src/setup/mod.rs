//! `[[setup]]`: steps whose writes are cached as layers.

mod build;
pub(crate) mod inputs;
mod layer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use sandtest_sandbox::Layer;
use sandtest_spec::config::SetupStep;
use sandtest_store::{Claim, Entry, Key, Progress, Reuse, Staging};
use serde::{Deserialize, Serialize};

use self::inputs::{Inputs, step_key};
use crate::ground::Ground;
use crate::project::{Project, cached_steps};
use crate::wait::blocking;
use crate::{Error, Result, Variables};

/// The project as it was at one moment, with its set-up done.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub project: Option<Arc<Project>>,
    /// Oldest first.
    pub steps: Vec<Built>,
    pub warnings: Vec<String>,
}

/// The layer of one step.
#[derive(Clone)]
pub(crate) struct Built {
    pub entry: Entry,
    /// The outermost paths at which it hides the project.
    pub shadows: Vec<PathBuf>,
}

/// Stored with a layer. Which files a step will shadow is only known afterwards, so they cannot be
/// in its key, and are checked on every hit instead.
#[derive(Serialize, Deserialize)]
struct Note {
    shadows: Vec<PathBuf>,
    /// The digest of the shadowed files. `None` if the project changed under the running step,
    /// which makes the layer good for that one run only.
    shadowed: Option<Key>,
}

impl Prepared {
    /// Reads the project, and runs the steps whose layers are not cached.
    pub async fn new(ground: &Arc<Ground>, reuse: Reuse, progress: &Progress) -> Result<Self> {
        let project = ground.read_project().await?.map(Arc::new);
        let mut prepared = Self { project: project.clone(), steps: Vec::new(), warnings: Vec::new() };
        let Some(project) = project else { return Ok(prepared) };
        let config = ground.config();
        prepared.warnings.extend(project.warning.clone());
        for step in cached_steps(config) {
            prepared.warnings.extend(inputs::unmatched(step, &project, config)?);
        }
        for index in 0..config.setup.len() {
            let step =
                Step { ground: ground.clone(), before: prepared.clone(), project: project.clone(), index };
            prepared.steps.push(Arc::new(step).layer(reuse, progress).await?);
        }
        Ok(prepared)
    }

    pub fn layers(&self, ground: &Ground) -> Vec<Layer> {
        let given = ground.plan.options.layers.iter().map(Layer::at);
        given.chain(self.steps.iter().map(Built::layer)).collect()
    }

    /// Stands for the ground and every layer. It blocks.
    pub fn key(&self, ground: &Ground) -> Key {
        self.steps.last().map_or_else(|| ground.fingerprint(), |last| last.entry.id())
    }

    pub fn hidden(&self) -> &[PathBuf] {
        self.project.as_ref().map_or(&[], |project| &project.hidden)
    }
}

impl Built {
    pub fn layer(&self) -> Layer {
        Layer::at(self.entry.path())
    }
}

/// One step, and what it runs on.
struct Step {
    ground: Arc<Ground>,
    before: Prepared,
    project: Arc<Project>,
    index: usize,
}

impl Step {
    fn settings(&self) -> &SetupStep {
        &self.ground.config().setup[self.index]
    }

    async fn layer(self: Arc<Self>, mut reuse: Reuse, progress: &Progress) -> Result<Built> {
        let (started, step) = (SystemTime::now(), self.clone());
        let key = blocking(move || step.key()).await?;
        loop {
            let step = self.clone();
            match self.ground.store.claim("setup", key, reuse).await? {
                Claim::Ready(entry) => match blocking(move || step.if_current(entry)).await? {
                    Some(built) => return Ok(built),
                    None => reuse = Reuse::Never,
                },
                Claim::Vacant(staging) => {
                    Box::pin(build::run(&self, &Layer::at(staging.path()), progress)).await?;
                    let (staging, shadows) = blocking(move || step.seal(staging, started)).await?;
                    return Ok(Built { entry: staging.publish().await?, shadows });
                }
            }
        }
    }

    fn key(&self) -> Result<Key> {
        let Self { ground, before, project, index } = self;
        let step = self.settings();
        let mut below = Key::builder("below");
        below.add_key(before.key(ground));
        if let Some(postgres) = ground.postgres.as_ref().filter(|_| step.postgres) {
            below.add_key(postgres.build_key());
        }
        let inputs = Inputs::declared(step, project, ground.config())?.digest(project, &ground.store)?;
        let key = step_key(below.finish(), step, &ground.setup_environment(&Variables::new(), step)?, inputs);
        ground.caches.as_ref().map_or(Ok(key), |caches| caches.tie(*index, key))
    }

    fn if_current(&self, entry: Entry) -> Result<Option<Built>> {
        let Note { shadows, shadowed } = entry.note()?;
        let now = Inputs::shadowed(&shadows, &self.project).digest(&self.project, &self.ground.store)?;
        Ok((shadowed == Some(now)).then_some(Built { entry, shadows }))
    }

    fn seal(&self, staging: Staging, started: SystemTime) -> Result<(Staging, Vec<PathBuf>)> {
        let Self { ground, before, project, .. } = self;
        let earlier: Vec<_> = before.steps.iter().map(|step| step.layer().project()).collect();
        let layer = Layer::at(staging.path());
        sandtest_store::remove_tree(&layer.work()).map_err(Error::io("remove", layer.work()))?;
        let shadows = layer::seal(&layer.project(), &project.listing, &earlier);
        let shadows = shadows.map_err(Error::io("finish the layer in", layer.project()))?;

        let shadowed = Inputs::shadowed(&shadows, project);
        let digest = shadowed.digest(project, &ground.store)?;
        let declared = Inputs::declared(self.settings(), project, ground.config())?;
        let afterwards = Project::read(&project.root, ground.config())?;
        let undisturbed = declared == Inputs::declared(self.settings(), &afterwards, ground.config())?
            && !declared.touched_since(project, started)
            && !shadowed.touched_since(project, started);
        let note = Note { shadows, shadowed: undisturbed.then_some(digest) };
        staging.write_note(&note)?;
        Ok((staging, note.shadows))
    }
}

/// A step's command, in one short line.
pub(crate) fn title(step: &SetupStep) -> String {
    const LONGEST: usize = 100;
    let run = step.run.to_string();
    let shown: String = run.chars().take_while(|&c| c != '\n').take(LONGEST).collect();
    if shown == run { shown } else { format!("{shown} …") }
}
