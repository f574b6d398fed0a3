//! Turns the items of `migrations` and `seed` into scripts, as each folder's own tool would.

mod dump;
mod folder;
mod markers;
mod order;
mod project;
#[cfg(test)]
mod properties;
pub(crate) mod replay;
mod script;
#[cfg(test)]
mod tests;
mod tool;

use std::path::PathBuf;

use globset::GlobBuilder;
use sandtest_spec::config::{SetupStep, SqlSource};

pub(crate) use project::Project;
pub(crate) use script::{ExtensionRequest, Script};
pub(crate) use tool::Tool;

use crate::Error;

/// One thing to apply.
#[derive(Debug)]
pub(crate) enum Step {
    Sql(Script),
    Command(SetupStep),
}

impl Step {
    /// Whether it runs on the connection of the step before it.
    pub fn shares_connection(&self) -> bool {
        matches!(self, Self::Sql(Script { plan: Some(plan), .. }) if !plan.connects)
    }
}

/// Which list an item is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Migrations,
    Seed,
}

/// Reads every file that the items of `migrations` name, in the order in which they apply.
pub(crate) fn read(project: &Project, sources: &[SqlSource]) -> Result<Vec<Step>, Error> {
    read_list(project, sources, List::Migrations)
}

/// Does the same for `seed`, whose files are no migrations and so stay out of their tool's ledger.
pub(crate) fn read_seed(project: &Project, sources: &[SqlSource]) -> Result<Vec<Step>, Error> {
    read_list(project, sources, List::Seed)
}

fn read_list(project: &Project, sources: &[SqlSource], list: List) -> Result<Vec<Step>, Error> {
    let mut steps = Vec::new();
    for source in sources {
        match source {
            SqlSource::Command(command) => steps.push(Step::Command(command.clone())),
            SqlSource::Files(item) => {
                let mut scripts = read_item(project, item, list)?;
                if list == List::Seed {
                    scripts.iter_mut().for_each(Script::skip_ledger);
                }
                steps.extend(scripts.into_iter().map(Step::Sql));
            }
        }
    }
    Ok(steps)
}

fn read_item(project: &Project, item: &str, list: List) -> Result<Vec<Script>, Error> {
    let path = project.dir.join(item);
    if path.is_dir() {
        folder::read(project, &path, list)
    } else if path.exists() || !item.contains(GLOB_CHARACTERS) {
        markers::read(project, &[path])
    } else {
        markers::read(project, &expand(project, item)?)
    }
}

const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

fn expand(project: &Project, glob: &str) -> Result<Vec<PathBuf>, Error> {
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
    Ok(paths)
}
