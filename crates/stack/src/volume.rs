//! Named folders that outlive the sandboxes which mount them.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use jiff::Timestamp;
use sandtest_store::Store;

use crate::catalog::{Catalog, used_bytes};
use crate::record::find_stack;
use crate::{Error, MountSource, Name, Options, Result};

const DATA: &str = "data";

/// A named volume. All of its methods block.
#[derive(Clone, Debug)]
pub struct Volume {
    /// Its name.
    pub name: Name,
    /// When it was created.
    pub created: Timestamp,
    /// Arbitrary metadata from its creator.
    pub labels: BTreeMap<String, String>,
    pub(crate) dir: PathBuf,
}

impl Volume {
    /// Creates an empty volume.
    pub fn create(store: &Store, name: &Name, labels: BTreeMap<String, String>) -> Result<Self> {
        let catalog = catalog(store);
        let volume = Self { name: name.clone(), created: Timestamp::now(), labels, dir: catalog.path(name) };
        let draft = catalog.draft(&volume)?;
        fs::create_dir(draft.path().join(DATA)).map_err(Error::io("create a folder in", draft.path()))?;
        catalog.publish(draft, name)?;
        Ok(volume)
    }

    /// Finds a volume.
    pub fn get(store: &Store, name: &Name) -> Result<Self> {
        catalog(store).get(name)?.map(Self::with_dir).ok_or_else(|| Error::NoVolume(name.clone()))
    }

    /// Every volume, by name.
    pub fn list(store: &Store) -> Result<Vec<Self>> {
        Ok(catalog(store).list()?.into_iter().map(Self::with_dir).collect())
    }

    fn with_dir((volume, dir): (Self, PathBuf)) -> Self {
        Self { dir, ..volume }
    }

    /// Removes the volume with its files, unless a sandbox mounts it, even a stopped one.
    pub fn remove(self, store: &Store) -> Result<()> {
        let in_use = |user: String| {
            Error::Usage(format!("volume `{}` is in use by {user}; remove that first", self.name))
        };
        let this = MountSource::Volume(self.name.clone());
        let mounts_this = |options: &Options| options.mounts.iter().any(|mount| mount.source == this);
        if let Some(sandbox) = find_stack(store, mounts_this)? {
            return Err(in_use(format!("sandbox `{sandbox}`")));
        }
        let lock = File::open(&self.dir).map_err(Error::io("open", &self.dir))?;
        match lock.try_lock() {
            Ok(()) => catalog(store).remove(&self.name),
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

fn catalog(store: &Store) -> Catalog {
    Catalog::new(store, "volume")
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
