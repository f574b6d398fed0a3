//! The project: which folder a sandbox sees, and which of its files it does not.

pub(crate) mod added;
mod dotenv;
mod git;
mod git_folder;
mod globs;
mod listing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_sandbox::{ExtraFile, Mount, Writes};
use sandtest_spec::config::{Config, SetupStep};
use sandtest_store::{Key, KeyBuilder, Store};

use self::git::Tracked;
pub(crate) use self::git_folder::GitFolder;
pub(crate) use self::globs::Globs;
pub(crate) use self::listing::Listing;
use crate::{Error, Result};

/// The project's files as they were at one moment.
#[derive(Debug)]
pub(crate) struct Project {
    pub root: PathBuf,
    /// The files, without the hidden ones.
    pub listing: Listing,
    /// The paths that are hidden from every command, relative to the root.
    pub hidden: Vec<PathBuf>,
    /// The text of each file that exists only in the sandbox, by its path from the root.
    pub added: BTreeMap<PathBuf, String>,
    /// The repository of a worktree or a submodule. A main checkout has its own inside the root.
    pub git: Option<GitFolder>,
    pub warning: Option<String>,
    /// A key that changes with any listed file or `env_file`. It is `None` until [`Self::take_stamp`] is
    /// called.
    pub stamp: Option<Key>,
}

impl Project {
    /// Walks the project, so it blocks.
    pub fn read(root: &Path, config: &Config) -> Result<Self> {
        let tracked = Tracked::new(root);
        // Only a cached step needs to know about tracked files that a rule ignores.
        let has_steps = cached_steps(config).next().is_some();
        let empty = Tracked::empty();
        let mut listing = Listing::read(root, &config.dir, if has_steps { &tracked } else { &empty })?;
        let hidden = match &config.sandbox.hide {
            Some(patterns) => matching(root, &Globs::new(&config.dir, patterns)?)?,
            None => dotenv::find(root, &listing, &tracked),
        };
        listing.files.retain(|file| !covers(&hidden, file));
        Ok(Self {
            root: root.to_owned(),
            added: added::read(root, config, &hidden)?,
            listing,
            hidden,
            git: GitFolder::of(root),
            warning: tracked.warning(),
            stamp: None,
        })
    }

    /// Sets [`Self::stamp`]. It reads the metadata of every file, so it blocks.
    pub fn take_stamp(&mut self, config: &Config) {
        let env_files = config.services.values().filter_map(|service| service.env_file.clone());
        let mut key = Key::builder("project");
        for path in self.listing.files.iter().map(|file| self.root.join(file)).chain(env_files) {
            add_stamp(&mut key, &path, path.metadata().ok());
        }
        key.add_all(self.added.values());
        self.stamp = Some(key.finish());
    }

    /// The added files, for a view that shows the project at `root`.
    pub fn added_files(&self, root: &Path) -> impl Iterator<Item = ExtraFile> {
        self.added.iter().map(|(path, text)| ExtraFile { path: root.join(path), contents: text.clone() })
    }

    /// The mounts that git needs from outside the root. Its writes go to `writes`, never to the repository.
    pub fn git_mounts(&self, writes: &Writes) -> Vec<Mount> {
        self.git.iter().flat_map(|git| git.mounts(writes)).collect()
    }

    /// The paths that a cached step does not see: all that are hidden or ignored.
    pub fn unseen_by_steps(&self) -> Vec<PathBuf> {
        outermost(self.hidden.iter().chain(&self.listing.ignored).cloned().collect())
    }
}

/// The set-up steps and migration commands.
pub(crate) fn cached_steps(config: &Config) -> impl Iterator<Item = &SetupStep> {
    config.setup.iter().chain(config.migration_commands())
}

/// The folder that a sandbox sees as the project.
pub(crate) fn root(config: &Config, store: &Store, home: Option<&Path>) -> Result<PathBuf> {
    let home = home.map(|home| fs::canonicalize(home).unwrap_or_else(|_| home.to_owned()));
    let holds_home = |dir: &Path| home.as_ref().is_some_and(|home| home.starts_with(dir));
    let chosen = match &config.sandbox.root {
        Some(root) => root,
        // A work tree that holds the home folder is a collection of dotfiles, not this project.
        None => git::work_tree(&config.dir).filter(|top| !holds_home(top)).unwrap_or(&config.dir),
    };
    let refuse = |problem: &str, help: &str| {
        let message = format!("the project's folder, {}, {problem}", chosen.display());
        Error::at(config, "sandbox.root", message, help)
    };
    let set_root = "work in a folder of the project's own, or name one as `root` in `[sandbox]`";
    let root =
        fs::canonicalize(chosen).map_err(|error| refuse(&format!("cannot be opened: {error}"), set_root))?;
    if !root.is_dir() {
        Err(refuse("is not a folder", set_root))
    } else if holds_home(&root) || root.parent().is_none() {
        Err(refuse("holds your home folder, which a sandbox must not see", set_root))
    } else if let Some(dir) = [store.cache_dir(), store.state_dir()].iter().find(|dir| dir.starts_with(&root))
    {
        let problem = format!("holds sandtest's own files in {}", dir.display());
        Err(refuse(&problem, "set SANDTEST_HOME to a folder outside the project"))
    } else {
        Ok(root)
    }
}

/// Adds the file's path, inode, size and change time to `key`, so that the key changes whenever the file
/// does.
pub(crate) fn add_stamp(key: &mut KeyBuilder, path: &Path, metadata: Option<Metadata>) {
    let stamp = metadata.map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
    key.add_path(path).add(format!("{stamp:?}"));
}

fn matching(root: &Path, globs: &Globs) -> Result<Vec<PathBuf>> {
    let named = globs.literals().filter(|path| path.symlink_metadata().is_ok()).map(Path::to_owned);
    let inside = |path: PathBuf| {
        path.strip_prefix(root).ok().filter(|path| !path.as_os_str().is_empty()).map(Path::to_owned)
    };
    Ok(outermost(globs.files()?.into_iter().chain(named).filter_map(inside).collect()))
}

/// Whether `path` is at or beneath one of `paths`, which have been through [`outermost`].
fn covers(paths: &[PathBuf], path: &Path) -> bool {
    let up_to_it = &paths[..paths.partition_point(|other| other.as_path() <= path)];
    up_to_it.last().is_some_and(|nearest| path.starts_with(nearest))
}

/// Sorts `paths`, and drops those that lie beneath another.
pub(crate) fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort_unstable();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths
}
