//! Named folders that outlive the sandboxes which mount them.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sandtest_store::{Store, remove_tree};
use serde::{Deserialize, Serialize};

use crate::keeper::names_in;
use crate::{Error, MountSource, Name, Record, Result, state_file};

const FACTS: &str = "volume.json";
const DATA: &str = "data";

/// A named volume. All of its methods block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    /// Its name.
    pub name: Name,
    /// When it was created.
    pub created: Timestamp,
    /// Whatever its creator wants to remember.
    pub labels: BTreeMap<String, String>,
    #[serde(skip)]
    dir: PathBuf,
}

impl Volume {
    /// Creates an empty volume.
    pub fn create(store: &Store, name: &Name, labels: BTreeMap<String, String>) -> Result<Self> {
        let all = folder(store);
        let volume =
            Self { name: name.clone(), created: Timestamp::now(), labels, dir: all.join(name.as_str()) };
        // It is made under another name, so that nobody sees half of it.
        let new = fs::create_dir_all(&all).and_then(|()| tempfile::tempdir_in(&all));
        let new = new.map_err(Error::io("create a folder in", &all))?;
        fs::create_dir(new.path().join(DATA)).map_err(Error::io("create a folder in", new.path()))?;
        state_file::write(&new.path().join(FACTS), &volume)?;
        match fs::rename(new.path(), &volume.dir) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                Err(Error::AlreadyExists { kind: "volume", name: name.clone() })
            }
            renamed => renamed.map_err(Error::io("create", &volume.dir)).map(|()| volume.clone()),
        }
    }

    /// Finds a volume.
    pub fn get(store: &Store, name: &Name) -> Result<Self> {
        let dir = folder(store).join(name.as_str());
        let volume = state_file::read(&dir.join(FACTS))?;
        volume.map(|volume| Self { dir, ..volume }).ok_or_else(|| Error::NoVolume(name.clone()))
    }

    /// Every volume, by name.
    pub fn list(store: &Store) -> Result<Vec<Self>> {
        let volumes = names_in(&folder(store))?.into_iter().map(|name| Self::get(store, &name));
        volumes.filter(|volume| !matches!(volume, Err(Error::NoVolume(_)))).collect()
    }

    /// Removes the volume with its files, unless a sandbox mounts it, even a stopped one.
    pub fn remove(self, store: &Store) -> Result<()> {
        let in_use = |user: String| {
            Error::Usage(format!("volume `{}` is in use by {user}; remove that first", self.name))
        };
        let this = MountSource::Volume(self.name.clone());
        let mounts_this =
            |record: &Record| record.plan.options.mounts.iter().any(|mount| mount.source == this);
        if let Some(record) =
            Record::list(store)?.into_iter().filter_map(|(_, record)| record.ok()).find(mounts_this)
        {
            return Err(in_use(format!("sandbox `{}`", record.name)));
        }
        let lock = File::open(&self.dir).map_err(Error::io("open", &self.dir))?;
        match lock.try_lock() {
            Ok(()) => remove_tree(&self.dir).map(drop).map_err(Error::io("remove", &self.dir)),
            Err(TryLockError::WouldBlock) => Err(in_use("a running sandbox".into())),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", &self.dir)(error)),
        }
    }

    /// Where its files are on the host.
    pub fn path(&self) -> PathBuf {
        self.dir.join(DATA)
    }

    /// The disk space that its readable files take.
    pub fn used_bytes(&self) -> u64 {
        used_bytes(&self.path())
    }

    /// Keeps the volume from being removed until the result is dropped.
    pub(crate) fn hold(&self) -> Result<File> {
        let lock = File::open(&self.dir).map_err(Error::io("open", &self.dir))?;
        lock.try_lock_shared().map_err(|_| Error::NoVolume(self.name.clone()))?;
        Ok(lock)
    }
}

pub(crate) fn used_bytes(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.blocks() * 512).sum()
}

fn folder(store: &Store) -> PathBuf {
    store.state_dir().join("volumes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_created_once_and_not_removed_while_held() {
        let home = tempfile::tempdir().unwrap();
        let (store, name) = (Store::at(home.path()).unwrap(), Name::new("wheels").unwrap());
        let volume = Volume::create(&store, &name, BTreeMap::new()).unwrap();
        fs::write(volume.path().join("a"), [1; 5000]).unwrap();
        assert!(matches!(Volume::create(&store, &name, BTreeMap::new()), Err(Error::AlreadyExists { .. })));
        let [listed] = Volume::list(&store).unwrap().try_into().unwrap();
        assert!(listed.used_bytes() >= 5000);

        let held = volume.hold().unwrap();
        assert!(listed.remove(&store).unwrap_err().to_string().contains("in use"));
        drop(held);
        volume.remove(&store).unwrap();
        assert!(matches!(Volume::get(&store, &name), Err(Error::NoVolume(_))));
    }
}
