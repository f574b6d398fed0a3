//! Finds one step's layer in the cache, or builds it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sandtest_resource::Dependencies;
use sandtest_sandbox::{Layer, Reads, WORKSPACE};
use sandtest_spec::config::SetupStep;
use sandtest_store::{Key, Progress, Reuse, Staging};
use serde::{Deserialize, Serialize};

use super::dependencies::{self, ObservedRun};
use super::inputs::settings_key;
use super::{PreparedProject, StepLayer, build, layer, title};
use crate::project::Project;
use crate::resolved::Resolved;
use crate::wait::blocking;
use crate::{Error, Result, Variables, state_file};

const KIND: &str = "setup";

/// One step, and what it runs on.
pub(super) struct Step {
    pub resolved: Arc<Resolved>,
    pub before: PreparedProject,
    pub project: Arc<Project>,
    pub index: usize,
}

/// The metadata that is stored with a layer.
#[derive(Serialize, Deserialize)]
struct LayerNote {
    shadows: Vec<PathBuf>,
    dependencies: Dependencies,
}

/// What a layer depends on besides the project's files.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct KeyParts {
    settings: Key,
    /// A key of the earlier steps, the resolved inputs and the resources that the step uses.
    below: Key,
}

enum Lookup {
    Hit(StepLayer),
    /// Says what has changed since the latest layer with the same key, if there is one.
    Miss(Option<String>),
}

impl Step {
    pub fn settings(&self) -> &SetupStep {
        &self.resolved.config().setup[self.index]
    }

    /// Whether the step runs at `/workspace`. An earlier step, a mount or a cache folder may tie it to its checkout.
    pub fn is_portable(&self) -> bool {
        let root = &self.project.root;
        let is_tied = |path: &PathBuf| path.starts_with(root) || path.starts_with(WORKSPACE);
        let so_far = &self.resolved.config().setup[..=self.index];
        so_far.iter().all(|step| step.portable && step.cwd.starts_with(root))
            && !root.starts_with(WORKSPACE)
            && self.resolved.config().sandbox.cache.is_empty()
            && !self.resolved.mounts.iter().any(|mount| is_tied(&mount.target))
    }

    /// Where the step sees the project.
    pub fn root(&self) -> &Path {
        if self.is_portable() { Path::new(WORKSPACE) } else { &self.project.root }
    }

    /// Where the step runs.
    pub fn cwd(&self) -> PathBuf {
        rebase(&self.settings().cwd, &self.project.root, self.root())
    }

    pub async fn layer(self: Arc<Self>, reuse: Reuse, progress: &Progress) -> Result<StepLayer> {
        let step = self.clone();
        let (parts, key) = blocking(move || step.key()).await?;
        let look_up = || {
            let step = self.clone();
            blocking(move || step.look_up(key, reuse))
        };
        if let Lookup::Hit(step_layer) = look_up().await? {
            return Ok(step_layer);
        }
        let staging = self.resolved.store.stage(KIND, key).await?;
        // Another process may have built it while we waited.
        let change = match look_up().await? {
            Lookup::Hit(step_layer) => return Ok(step_layer),
            Lookup::Miss(change) => change,
        };
        let started = SystemTime::now();
        if let Some(change) = self.record_run(parts, change).await? {
            progress.message(format!("Set-up step `{}` runs again: {change}", title(self.settings())));
        }
        let reads = Box::pin(build::run(&self, &Layer::at(staging.path()), progress)).await?;
        let (staging, shadows) = blocking(move || self.seal(staging, started, reads)).await?;
        Ok(StepLayer { entry: staging.publish().await?, shadows })
    }

    fn key(&self) -> Result<(KeyParts, Key)> {
        let (Self { resolved, before, index, .. }, step) = (self, self.settings());
        let mut below = Key::builder("below");
        below.add_key(
            before.steps.last().map_or_else(|| resolved.key_at(self.root()), |last| last.entry.id()),
        );
        below.add_path(self.root());
        for factory in resolved.factories.iter().filter(|factory| step.uses(factory.name())) {
            below.add_key(factory.build_key());
        }
        let env = resolved.setup_environment(&Variables::new(), step)?;
        let settings = settings_key(&SetupStep { cwd: self.cwd(), ..step.clone() }, &env);
        let parts = KeyParts { settings, below: below.finish() };
        let key = below.add_key(settings).finish();
        match &resolved.caches {
            Some(caches) => Ok((parts, caches.step_key(*index, key)?)),
            None => Ok((parts, key)),
        }
    }

    fn look_up(&self, key: Key, reuse: Reuse) -> Result<Lookup> {
        let candidates = match reuse {
            Reuse::Never => 0,
            Reuse::IfPresent if self.resolved.config().sandbox.cache.is_empty() => usize::MAX,
            // A step's writes to a cache folder are not in its layer, so only the latest layer matches that
            // folder.
            Reuse::IfPresent => 1,
        };
        let mut latest_change = None;
        for entry in self.resolved.store.builds(KIND, key).take(candidates) {
            let entry = entry?;
            let LayerNote { shadows, dependencies } = entry.note()?;
            match dependencies::change(&dependencies, self.settings(), &self.project, &self.resolved)? {
                None => return Ok(Lookup::Hit(StepLayer { entry, shadows })),
                change => latest_change = latest_change.or(change),
            }
        }
        Ok(Lookup::Miss(latest_change))
    }

    /// Records that the step runs with `parts`, and returns why it runs again: how they differ from the last
    /// run's, or else the change `in_files`.
    async fn record_run(&self, parts: KeyParts, in_files: Option<String>) -> Result<Option<String>> {
        let project = Key::builder("last runs 1").add_path(&self.resolved.config().dir).finish();
        let folder = self.resolved.store.mutable_folder("last-runs", project).await?;
        let path = folder.path().join(format!("step-{}.json", self.index));
        let last = state_file::read::<KeyParts>(&path).ok().flatten();
        state_file::write(&path, &parts)?;
        Ok(match last {
            Some(last) if last.settings != parts.settings => {
                Some("its command or variables have changed".into())
            }
            Some(last) if last.below != parts.below && self.index > 0 => {
                Some("the step before it has changed".into())
            }
            Some(last) if last.below != parts.below => {
                Some("the image, the packages or a mount has changed".into())
            }
            // The layers that did not fit may be those of unrelated projects.
            None if self.is_portable() => None,
            _ => in_files,
        })
    }

    fn seal(&self, staging: Staging, started: SystemTime, reads: Reads) -> Result<(Staging, Vec<PathBuf>)> {
        let Self { resolved, before, project, .. } = self;
        let earlier: Vec<_> = before.steps.iter().map(|step| step.layer().project()).collect();
        let layer = Layer::at(staging.path());
        sandtest_store::remove_tree(&layer.work()).map_err(Error::io("remove", layer.work()))?;
        let shadows = layer::seal(&layer.project(), &project.listing, &earlier);
        let shadows = shadows.map_err(Error::io("finish the layer in", layer.project()))?;

        let reads = match reads {
            Reads::Paths(paths) => {
                let in_checkout =
                    |(path, access): (PathBuf, _)| (rebase(&path, self.root(), &project.root), access);
                Reads::Paths(paths.into_iter().map(in_checkout).collect())
            }
            unknown => unknown,
        };
        let run = ObservedRun { started, reads, shadows: shadows.clone() };
        let note = LayerNote {
            shadows,
            dependencies: dependencies::record(run, self.settings(), project, resolved)?,
        };
        staging.write_note(&note)?;
        Ok((staging, note.shadows))
    }
}

/// `path`, moved to `new` if it is in `old`.
fn rebase(path: &Path, old: &Path, new: &Path) -> PathBuf {
    path.strip_prefix(old).map_or_else(|_| path.to_owned(), |rest| new.iter().chain(rest).collect())
}
