//! Turns the items of `migrations` and `seed` into scripts, as each folder's own tool would.

mod dump;
mod folder;
mod markers;
mod order;
#[cfg(test)]
mod properties;
pub(crate) mod replay;
mod script;
#[cfg(test)]
mod tests;
mod tool;

use sandtest_spec::config::{SetupStep, SqlSource};

pub(crate) use script::{ExtensionRequest, Script};
pub(crate) use tool::Tool;

use crate::Error;

pub(crate) type Project = sandtest_resource::sql_files::Project<Error>;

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
    } else {
        markers::read(project, &project.expand(item)?)
    }
}
