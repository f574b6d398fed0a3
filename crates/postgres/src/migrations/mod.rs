//! Turns the items of `migrations` and `seed` into scripts, as each folder's own tool would.

mod flyway;
mod folder;
mod markers;
mod order;
mod project;
#[cfg(test)]
mod properties;
mod script;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use globset::GlobBuilder;
use sandtest_spec::config::{SetupStep, SqlSource};

pub(crate) use project::Project;
pub(crate) use script::{Need, Script};

use crate::Error;

/// One thing to apply.
#[derive(Debug)]
pub(crate) enum Step {
    Sql(Script),
    Command(SetupStep),
}

/// A file that its folder's tool would apply.
struct Chosen {
    path: PathBuf,
    /// Whether the tool would wrap it in a transaction, if nothing in the file says otherwise.
    transaction: bool,
}

/// Reads every file that `sources` name, in the order in which they apply.
pub(crate) fn read(project: &Project, sources: &[SqlSource]) -> Result<Vec<Step>, Error> {
    let mut steps = Vec::new();
    for source in sources {
        match source {
            SqlSource::Command(command) => steps.push(Step::Command(command.clone())),
            SqlSource::Files(item) => {
                for file in choose(project, item)? {
                    steps.push(Step::Sql(Script::read(project, &file.path, file.transaction)?));
                }
            }
        }
    }
    Ok(steps)
}

fn choose(project: &Project, item: &str) -> Result<Vec<Chosen>, Error> {
    let path = project.dir.join(item);
    if path.is_dir() {
        folder::choose(project, &path)
    } else if path.exists() || !item.contains(GLOB_CHARACTERS) {
        Ok(vec![Chosen { path, transaction: false }])
    } else {
        expand(project, item)
    }
}

const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

fn expand(project: &Project, glob: &str) -> Result<Vec<Chosen>, Error> {
    let refuse = |problem: String, help| project.refuse(&project.dir.join(glob), problem, help);
    let fixed =
        glob.split(GLOB_CHARACTERS).next().and_then(|fixed| fixed.rfind('/')).map_or(0, |end| end + 1);
    let (base, pattern) = (project.dir.join(&glob[..fixed]), &glob[fixed..]);
    let matcher = GlobBuilder::new(pattern).literal_separator(true).build();
    let matcher =
        matcher.map_err(|error| refuse(error.kind().to_string(), "correct the glob"))?.compile_matcher();

    let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
    let mut paths = project.files_under(&base, depth)?;
    paths.retain(|path| {
        path.strip_prefix(&base).is_ok_and(|path| matcher.is_match(path)) && !folder::is_down(path)
    });
    if paths.is_empty() {
        return Err(refuse("no file matches".into(), "globs are relative to the folder of sandtest.toml"));
    }
    order::natural(&mut paths);
    Ok(paths.into_iter().map(|path| Chosen { path, transaction: false }).collect())
}
