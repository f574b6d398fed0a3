//! Hashes what a cached command would find at a path of the project. Every function here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandtest_sandbox::Access;
use sandtest_store::{FileHasher, Key, KeyBuilder, Store};

use crate::Result;
use crate::project::Project;

/// Inspects paths relative to the project's root. A path that the command could not reach counts as missing.
pub(super) struct Scanner<'a> {
    root: &'a Path,
    /// The paths that a cached command does not see, sorted.
    unseen: Vec<PathBuf>,
    /// The files that exist only in the sandbox.
    added: &'a BTreeMap<PathBuf, String>,
    hasher: FileHasher,
    last_change: SystemTime,
}

impl<'a> Scanner<'a> {
    pub fn new(project: &'a Project, store: &Store) -> Self {
        Self {
            root: &project.root,
            unseen: project.unseen_by_steps(),
            added: &project.added,
            hasher: store.file_hasher(&project.root),
            last_change: SystemTime::UNIX_EPOCH,
        }
    }

    /// The state of a path at which there is nothing.
    pub fn missing() -> Key {
        Key::builder("missing").finish()
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.metadata(path).is_some() || self.added_at(path).next().is_some()
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.metadata(path).is_some_and(|found| found.is_dir())
            || self.added_at(path).any(|(file, _)| file != path)
    }

    /// A key of everything that a command can learn about `path` with this `access`.
    pub fn state(&mut self, path: &Path, access: Access) -> Result<Key> {
        let in_checkout = self.state_in_checkout(path, access)?;
        let is_only_passed =
            self.metadata(path).is_some_and(|found| found.is_dir()) && access < Access::Entries;
        if is_only_passed || self.added_at(path).next().is_none() {
            return Ok(in_checkout);
        }
        let mut key = Key::builder("with added files");
        for (file, text) in self.added_at(path) {
            key.add_path(file).add(if file == path || access == Access::Tree { text } else { "" });
        }
        Ok(key.add_key(in_checkout).finish())
    }

    /// The added files at or beneath `path`.
    fn added_at(&self, path: &Path) -> impl Iterator<Item = (&PathBuf, &String)> {
        self.added.iter().filter(move |(file, _)| file.starts_with(path))
    }

    fn state_in_checkout(&mut self, path: &Path, access: Access) -> Result<Key> {
        let Some(found) = self.metadata(path) else {
            if !self.is_unseen(path) {
                self.last_change = self.last_change.max(self.parent_changed(path));
            }
            return Ok(Self::missing());
        };
        let absolute = self.root.join(path);
        let mut key = Key::builder("path 1");
        key.add(found.mode().to_le_bytes());
        if found.is_symlink() {
            key.add_path(fs::read_link(&absolute).unwrap_or_default());
        } else if found.is_dir() && access >= Access::Entries {
            self.add_entries(&mut key, path, access)?;
        } else if found.is_file() && access >= Access::Contents {
            match self.hasher.hash(&absolute) {
                Err(_) if File::open(&absolute).is_err() => key.add(found.size().to_le_bytes()),
                hash => key.add_key(hash?),
            };
        }
        // The time is read last, so that it covers a write during the hashing.
        let mut last_change =
            absolute.symlink_metadata().map_or_else(|_| SystemTime::now(), |now| changed_at(&now));
        if found.is_dir() && access < Access::Entries {
            // A folder's change time also moves when its entries change, which does not matter for this
            // access. If the folder itself was replaced, its parent's time has moved too.
            last_change = last_change.min(self.parent_changed(path));
        }
        self.last_change = self.last_change.max(last_change);
        Ok(key.finish())
    }

    /// Returns the latest time at which a scanned path changed, even if the change was undone.
    pub fn finish(self) -> Result<SystemTime> {
        self.hasher.save()?;
        Ok(self.last_change)
    }

    fn add_entries(&mut self, key: &mut KeyBuilder, folder: &Path, access: Access) -> Result<()> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| folder.join(entry.file_name())).collect();
        paths.sort_unstable();
        for path in paths {
            let Some(found) = self.metadata(&path) else { continue };
            key.add_path(&path).add([found.is_dir(), found.is_symlink()].map(u8::from));
            // Git's object store is skipped: objects are named by their contents, so the references and the
            // index cover them.
            if access == Access::Tree && !is_object_store(&self.root.join(&path)) {
                key.add_key(self.state(&path, access)?);
            }
        }
        Ok(())
    }

    fn is_unseen(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|above| self.unseen.binary_search_by(|unseen| unseen.as_path().cmp(above)).is_ok())
    }

    fn metadata(&self, path: &Path) -> Option<Metadata> {
        if self.is_unseen(path) { None } else { self.root.join(path).symlink_metadata().ok() }
    }

    fn parent_changed(&self, path: &Path) -> SystemTime {
        let parent = path.parent().and_then(|parent| self.metadata(parent));
        parent.map_or(SystemTime::UNIX_EPOCH, |parent| changed_at(&parent))
    }
}

fn is_object_store(folder: &Path) -> bool {
    folder.ends_with("objects") && folder.with_file_name("HEAD").is_file() && folder.join("pack").is_dir()
}

fn changed_at(file: &Metadata) -> SystemTime {
    let (seconds, nanoseconds) = (file.ctime().try_into(), file.ctime_nsec().try_into());
    SystemTime::UNIX_EPOCH + Duration::new(seconds.unwrap_or(0), nanoseconds.unwrap_or(0))
}
