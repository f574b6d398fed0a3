//! Everything that a throwaway stack would start from, for a caller that starts one before it is needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandtest_spec::config::{Config, SqlSource};
use sandtest_store::{Key, Progress, Store};
use tracing::{Instrument, debug_span};
use walkdir::WalkDir;

use crate::config_file::loader;
use crate::project::{Globs, add_stamp};
use crate::resolved::Resolved;
use crate::setup::PreparedProject;
use crate::staleness::{Fingerprint, Staleness, diff};
use crate::wait::blocking;
use crate::{Plan, Result};

/// With more files than this that git ignores and the sandbox sees, a start is quicker than a look at each.
const MAX_IGNORED_FILES: usize = 200_000;

/// The inputs of a plan at one moment.
pub struct Inputs(Fingerprint);

impl Inputs {
    /// Like a start, this fetches what is missing and runs the set-up steps that are not cached.
    pub async fn read(plan: &Plan, store: &Store, progress: &Progress) -> Result<Self> {
        let read = async {
            let fingerprint = Fingerprint::of_plan(plan.clone());
            let resolved = Arc::new(Resolved::prepare(plan.clone(), true, store, progress).await?);
            let prepared = PreparedProject::new(&resolved, plan.reuse(), progress).await?;
            let files = blocking(move || Ok(stamp(&resolved, &prepared))).await?;
            Ok(Self(Fingerprint { files, ..fingerprint }))
        };
        Box::pin(read.instrument(debug_span!("read inputs"))).await
    }

    /// Whether a stack that started from these is the one that would start from `now`.
    pub fn are_current(&self, now: &Self) -> bool {
        diff(&self.0, &now.0) == Staleness::Reuse
    }
}

/// A key that changes with any file or variable that the stack can see. It blocks.
fn stamp(resolved: &Resolved, prepared: &PreparedProject) -> Option<Key> {
    let project = prepared.project.as_ref()?;
    let mut key = Key::builder("inputs of a stack");
    key.add_key(project.stamp?).add_key(resolved.key());
    key.add_all(
        prepared.steps.iter().map(|step| &step.entry).chain(resolved.entries()).map(|it| it.id().to_string()),
    );
    key.add_all(resolved.plan.host_variables().into_iter().flat_map(<[String; 2]>::from));
    for path in project.listing.folders.iter().chain(&project.hidden) {
        key.add_path(path);
    }
    let shadows: Vec<_> =
        prepared.steps.iter().flat_map(|step| &step.shadows).chain(&project.hidden).collect();
    let is_visible = |path: &&PathBuf| !shadows.iter().any(|shadow| path.starts_with(shadow));
    let ignored = project.listing.ignored.iter().filter(is_visible).map(|path| project.root.join(path));
    // An app may report its commit. The rest of the repository changes with every `git status`.
    let repository = project.git.as_ref().map_or_else(|| project.root.join(".git"), |git| git.path.clone());
    let commit = ["HEAD", "packed-refs", "refs"].map(|name| repository.join(name));
    // Migrations, seeds and the files of stubs may lie outside the project.
    let config = resolved.config();
    let stubs = config.network.stubs.as_ref().map(|file| loader(&config.dir).stubs(file, config));
    key.add(format!("{:?}", stubs.transpose().ok()?));
    let trees = ignored.chain(commit).chain(sql_files(config)?);
    let mut entries = trees.flat_map(|tree| WalkDir::new(tree).sort_by_file_name()).flatten();
    for entry in entries.by_ref().take(MAX_IGNORED_FILES) {
        add_stamp(&mut key, entry.path(), entry.path().metadata().ok());
    }
    entries.next().is_none().then(|| key.finish())
}

fn sql_files(config: &Config) -> Option<Vec<PathBuf>> {
    let sources = config.resources().flat_map(|resource| resource.migrations.iter().chain(resource.seed));
    let patterns: Vec<_> = sources
        .filter_map(|source| match source {
            SqlSource::Files(pattern) => Some(pattern.clone()),
            SqlSource::Command(_) => None,
        })
        .collect();
    let globs = Globs::new(&config.dir, &patterns).ok()?;
    Some(globs.literals().map(Path::to_owned).chain(globs.files().ok()?).collect())
}
