//! Storage for the named folders that outlive sandboxes: volumes and snapshots.
//!
//! A folder is built and deleted under a temporary name that is not a valid [`Name`], so a reader never sees
//! a partial one.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use sandtest_logging::LogIgnored;
use sandtest_store::{Store, remove_tree};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::naming::names_in;
use crate::{Error, Name, Result, state_file};

/// The prefixes of temporary names. A valid [`Name`] cannot start with a dot.
const DRAFT: &str = ".draft-";
pub(crate) const DISCARDED: &str = ".discarded-";

/// All folders of one kind. Each is `KINDs/NAME` in the store's state folder, with its metadata in
/// `KIND.json`.
pub(crate) struct Catalog {
    kind: &'static str,
    dir: PathBuf,
}

/// A folder that is being filled. It is deleted on drop, unless it has been [published](Catalog::publish).
pub(crate) struct Draft {
    path: PathBuf,
    /// A shared lock on the catalog, which keeps [`sweep`] away from drafts.
    _lock: File,
}

impl Catalog {
    pub fn new(store: &Store, kind: &'static str) -> Self {
        Self { kind, dir: store.state_dir().join(format!("{kind}s")) }
    }

    pub fn path(&self, name: &Name) -> PathBuf {
        self.dir.join(name.as_str())
    }

    /// The metadata and the folder of `name`.
    pub fn get<T: DeserializeOwned>(&self, name: &Name) -> Result<Option<(T, PathBuf)>> {
        let folder = self.path(name);
        Ok(state_file::read(&self.metadata_file(&folder))?.map(|metadata| (metadata, folder)))
    }

    /// Every entry, sorted by name. An entry that is removed during the listing is left out.
    pub fn list<T: DeserializeOwned>(&self) -> Result<Vec<(T, PathBuf)>> {
        names_in(&self.dir)?.iter().filter_map(|name| self.get(name).transpose()).collect()
    }

    pub fn draft(&self, metadata: &impl Serialize) -> Result<Draft> {
        let create = || {
            fs::create_dir_all(&self.dir)?;
            let (lock, path) = (File::open(&self.dir)?, self.unused_path(DRAFT));
            lock.lock_shared()?;
            fs::create_dir(&path).map(|()| Draft { path, _lock: lock })
        };
        let draft = create().map_err(Error::io("create a folder in", &self.dir))?;
        state_file::write(&self.metadata_file(draft.path()), metadata)?;
        Ok(draft)
    }

    pub fn publish(&self, draft: Draft, name: &Name) -> Result<()> {
        let folder = self.path(name);
        fs::rename(draft.path(), &folder).map_err(|error| match error.kind() {
            io::ErrorKind::DirectoryNotEmpty => Error::AlreadyExists { kind: self.kind, name: name.clone() },
            _ => Error::io("create", &folder)(error),
        })
    }

    /// Puts `draft` in the place of an existing folder in one step, so that a kill leaves one or the other.
    pub fn replace(&self, draft: Draft, name: &Name) -> Result<()> {
        let folder = self.path(name);
        renameat_with(CWD, draft.path(), CWD, &folder, RenameFlags::EXCHANGE)
            .map_err(|error| Error::io("replace", folder)(error.into()))
    }

    /// Deletes what killed processes have left.
    pub fn sweep(&self) {
        sweep(&self.dir);
    }

    pub fn remove(&self, name: &Name) -> Result<()> {
        let (folder, discarded) = (self.path(name), self.unused_path(DISCARDED));
        match fs::rename(&folder, &discarded).and_then(|()| remove_tree(&discarded)) {
            // A concurrent removal or sweep has already deleted the folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => drop(removed.map_err(Error::io("remove", folder))?),
        }
        self.sweep();
        Ok(())
    }

    fn metadata_file(&self, folder: &Path) -> PathBuf {
        folder.join(self.kind).with_extension("json")
    }

    fn unused_path(&self, prefix: &str) -> PathBuf {
        self.dir.join(format!("{prefix}{}", uuid::Uuid::new_v4()))
    }
}

impl Draft {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The caller reports the error that left the draft unfinished, which matters more than this one.
        remove_tree(&self.path).log_ignored();
    }
}

/// Finishes the removals in `dir` that were interrupted, and deletes drafts unless one is being filled. Errors
/// are only logged, because another process may be removing the same folders.
pub(crate) fn sweep(dir: &Path) {
    let lock = File::open(dir).ok().filter(|lock| lock.try_lock().is_ok());
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(DISCARDED) || name.starts_with(DRAFT) && lock.is_some() {
            remove_tree(&entry.path()).log_ignored();
        }
    }
}

/// The disk space that the readable files in `folder` take.
pub(crate) fn used_bytes(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.blocks() * 512).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_half_made_or_half_removed_is_not_listed_and_does_not_stay() {
        let home = tempfile::tempdir().unwrap();
        let catalog = Catalog::new(&Store::at(home.path()).unwrap(), "snapshot");
        let [whole, broken] = ["whole", "broken"].map(|name| Name::new(name).unwrap());
        catalog.publish(catalog.draft(&1).unwrap(), &whole).unwrap();
        assert!(home.path().join("state/snapshots/whole/snapshot.json").is_file());
        assert!(matches!(
            catalog.publish(catalog.draft(&2).unwrap(), &whole),
            Err(Error::AlreadyExists { .. })
        ));

        let draft = catalog.draft(&3).unwrap();
        for leftover in [catalog.path(&broken), catalog.unused_path(DISCARDED), catalog.unused_path(DRAFT)] {
            fs::create_dir_all(leftover.join("files")).unwrap();
        }
        assert_eq!(catalog.list::<u32>().unwrap(), [(1, catalog.path(&whole))]);

        catalog.sweep();
        catalog.replace(draft, &whole).unwrap();
        assert_eq!(catalog.list::<u32>().unwrap(), [(3, catalog.path(&whole))]);

        [whole, broken].iter().for_each(|name| catalog.remove(name).unwrap());
        assert_eq!(fs::read_dir(&catalog.dir).unwrap().count(), 0);
    }
}
