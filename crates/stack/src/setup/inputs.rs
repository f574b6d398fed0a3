//! The project files that a cached step depends on.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sandtest_spec::config::{Config, SetupStep};
use sandtest_store::{Key, Store};

use crate::project::{Globs, Project};
use crate::{Result, Variables};

/// Files of a project, relative to its root and sorted. Everything here blocks.
#[derive(PartialEq, Eq)]
pub(crate) struct Inputs(Vec<PathBuf>);

impl Inputs {
    /// What the step's `inputs` mean.
    pub fn declared(step: &SetupStep, project: &Project, config: &Config) -> Result<Self> {
        let (globs, wanted) = match &step.inputs {
            Some(patterns) if patterns.is_empty() => return Ok(Self(Vec::new())),
            Some(patterns) => (Globs::new(&config.dir, patterns)?, true),
            None => (Globs::new(&config.dir, &config.tests.files)?, false),
        };
        let files =
            project.listing.files.iter().filter(|file| globs.matches(&project.root.join(file)) == wanted);
        Ok(Self(files.cloned().collect()))
    }

    /// The files that a layer hides at `shadows`.
    pub fn shadowed(shadows: &[PathBuf], project: &Project) -> Self {
        Self(shadows.iter().flat_map(|path| project.listing.beneath(path)).cloned().collect())
    }

    /// A key of their names and contents.
    pub fn digest(&self, project: &Project, store: &Store) -> Result<Key> {
        let mut key = Key::builder("inputs 1");
        if !self.0.is_empty() {
            let mut hasher = store.file_hasher(&project.root);
            for file in &self.0 {
                key.add_path(file).add_key(hasher.hash(&project.root.join(file))?);
            }
            hasher.save()?;
        }
        Ok(key.finish())
    }

    /// Whether any has been written or removed since `moment`, even if it was then put back.
    pub fn touched_since(&self, project: &Project, moment: SystemTime) -> bool {
        self.0.iter().any(|file| {
            let Ok(file) = project.root.join(file).symlink_metadata() else { return true };
            let changed = Duration::new(
                file.ctime().try_into().unwrap_or(0),
                file.ctime_nsec().try_into().unwrap_or(0),
            );
            SystemTime::UNIX_EPOCH + changed >= moment
        })
    }
}

/// A key of a step's own settings, of its inputs, and of all that it stands on.
pub(crate) fn step_key(below: Key, step: &SetupStep, env: &Variables, inputs: Key) -> Key {
    let mut env: Vec<_> = env.iter().collect();
    env.sort_unstable();
    let mut key = Key::builder("step 1");
    key.add_key(below).add_key(inputs).add_all(step.run.argv()).add_path(&step.cwd);
    key.add_all(env.into_iter().flat_map(|(name, value)| [name, value])).finish()
}

/// A misspelt input would leave the step cached for ever.
pub(crate) fn unmatched(step: &SetupStep, project: &Project, config: &Config) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for pattern in step.inputs.iter().flatten() {
        let glob = Globs::new(&config.dir, std::slice::from_ref(pattern))?;
        if !project.listing.files.iter().any(|file| glob.matches(&project.root.join(file))) {
            warnings.push(format!(
                "the input `{pattern}` of `{}` matches no project file; ignored and hidden files do not count",
                super::title(step)
            ));
        }
    }
    Ok(warnings)
}
