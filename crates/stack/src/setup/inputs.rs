//! The dependencies that a cached step declares: its `inputs`, command, folder and variables.

use sandtest_sandbox::Access;
use sandtest_spec::config::{Config, SetupStep};
use sandtest_store::Key;

use super::scanner::Scanner;
use crate::project::{Globs, Project};
use crate::{Result, Variables};

/// A key of the names and contents of the files that the step's `inputs` match. It blocks.
pub(super) fn digest(
    step: &SetupStep,
    project: &Project,
    config: &Config,
    scanner: &mut Scanner<'_>,
) -> Result<Key> {
    let mut key = Key::builder("inputs 2");
    if let Some(patterns @ [_, ..]) = step.inputs.as_deref() {
        let globs = Globs::new(&config.dir, patterns)?;
        for file in project.listing.files.iter().filter(|file| globs.matches(&project.root.join(file))) {
            key.add_path(file).add_key(scanner.state(file, Access::Contents)?);
            // For a link, the contents of its target count too.
            if let Ok(real) = project.root.join(file).canonicalize() {
                key.add_key(scanner.state(&real, Access::Contents)?);
            }
        }
    }
    Ok(key.finish())
}

/// A key of a step's command, folder and variables.
pub(crate) fn settings_key(step: &SetupStep, env: &Variables) -> Key {
    let mut env: Vec<_> = env.iter().collect();
    env.sort_unstable();
    let mut key = Key::builder("step 2");
    key.add_all(step.run.argv()).add_path(&step.cwd);
    key.add_all(env.into_iter().flat_map(|(name, value)| [name, value])).finish()
}

/// Warnings about `inputs` that are probably misspelt.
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
