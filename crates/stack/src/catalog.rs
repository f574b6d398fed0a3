//! Where named folders that outlive sandboxes are kept: volumes, and snapshots.
//!
//! Each is made and removed under a name that no user can give, so nobody ever sees half of one.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sandtest_logging::LogIgnored;
use sandtest_store::{Store, remove_tree};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::name::names_in;
use crate::{Error, Name, Options, Record, Result, state_file};

/// No name starts with a dot.
const DRAFT: &str = ".draft-";
pub(crate) const DISCARDED: &str = ".discarded-";

/// All folders of one kind. Each is `KINDs/NAME` in the store's state, with its facts in `KIND.json`.
pub(crate) struct Catalog {
    kind: &'static str,
    dir: PathBuf,
}

/// A folder to fill. It goes when dropped, unless it has been [put](Catalog::put) in its catalog.
pub(crate) struct Draft(PathBuf);

impl Catalog {
    pub fn new(store: &Store, kind: &'static str) -> Self {
        Self { kind, dir: store.state_dir().join(format!("{kind}s")) }
    }

    pub fn path(&self, name: &Name) -> PathBuf {
        self.dir.join(name.as_str())
    }

    /// The facts about `name`, and its folder.
    pub fn get<T: DeserializeOwned>(&self, name: &Name) -> Result<Option<(T, PathBuf)>> {
        let folder = self.path(name);
        Ok(state_file::read(&self.facts_in(&folder))?.map(|facts| (facts, folder)))
    }

    /// By name. One that is removed meanwhile is left out.
    pub fn list<T: DeserializeOwned>(&self) -> Result<Vec<(T, PathBuf)>> {
        names_in(&self.dir)?.iter().filter_map(|name| self.get(name).transpose()).collect()
    }

    pub fn draft(&self, facts: &impl Serialize) -> Result<Draft> {
        let draft = Draft(self.unused_path(DRAFT));
        fs::create_dir_all(draft.path()).map_err(Error::io("create a folder in", &self.dir))?;
        state_file::write(&self.facts_in(draft.path()), facts).map(|()| draft)
    }

    pub fn put(&self, draft: Draft, name: &Name) -> Result<()> {
        let folder = self.path(name);
        fs::rename(draft.path(), &folder).map_err(|error| match error.kind() {
            io::ErrorKind::DirectoryNotEmpty => Error::AlreadyExists { kind: self.kind, name: name.clone() },
            _ => Error::io("create", &folder)(error),
        })
    }

    pub fn remove(&self, name: &Name) -> Result<()> {
        let (folder, discarded) = (self.path(name), self.unused_path(DISCARDED));
        match fs::rename(&folder, &discarded).and_then(|()| remove_tree(&discarded)) {
            // Another removal of it, or another's sweep, was quicker.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => drop(removed.map_err(Error::io("remove", folder))?),
        }
        sweep(&self.dir);
        Ok(())
    }

    fn facts_in(&self, folder: &Path) -> PathBuf {
        folder.join(self.kind).with_extension("json")
    }

    fn unused_path(&self, prefix: &str) -> PathBuf {
        self.dir.join(format!("{prefix}{}", uuid::Uuid::new_v4()))
    }
}

impl Draft {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The failure that left it unfinished is the one to tell.
        remove_tree(&self.0).log_ignored();
    }
}

/// Finishes the removals in `dir` that were cut short. Others may be at it too, and report their own failures.
pub(crate) fn sweep(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DISCARDED) {
            remove_tree(&entry.path()).log_ignored();
        }
    }
}

/// A long-lived stack, running or not, that was started with such options. A record that cannot be
/// read is an error, since it might be of one.
pub(crate) fn sandbox_with(store: &Store, fits: impl Fn(&Options) -> bool) -> Result<Option<Name>> {
    for (name, record) in Record::list(store)? {
        if fits(&record?.plan.options) {
            return Ok(Some(name));
        }
    }
    Ok(None)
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
        catalog.put(catalog.draft(&1).unwrap(), &whole).unwrap();
        assert!(home.path().join("state/snapshots/whole/snapshot.json").is_file());
        assert!(matches!(catalog.put(catalog.draft(&2).unwrap(), &whole), Err(Error::AlreadyExists { .. })));

        let draft = catalog.draft(&3).unwrap();
        for leftover in [catalog.path(&broken), catalog.unused_path(DISCARDED)] {
            fs::create_dir_all(leftover.join("files")).unwrap();
        }
        assert_eq!(catalog.list::<u32>().unwrap(), [(1, catalog.path(&whole))]);

        drop(draft);
        [whole, broken].iter().for_each(|name| catalog.remove(name).unwrap());
        assert_eq!(fs::read_dir(&catalog.dir).unwrap().count(), 0);
    }

    #[test]
    fn a_damaged_record_is_not_taken_for_one_that_uses_nothing() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::at(home.path()).unwrap();
        assert_eq!(sandbox_with(&store, |_| true).unwrap(), None);
        let folder = store.state_dir().join("sandboxes/box");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("state.json"), "{").unwrap();
        assert!(sandbox_with(&store, |_| true).unwrap_err().to_string().contains("box/state.json"));
    }
}
