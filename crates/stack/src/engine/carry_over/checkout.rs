//! The hashes of the checkout's files at the time when a layer was mounted over it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use sandtest_store::{FileHasher, Key, Store};
use serde::{Deserialize, Serialize};

use crate::project::Project;
use crate::{Result, state_file};

const FILE: &str = "checkout.json";
/// Hashing larger files would slow every start, so changes to them are detected by their times alone.
pub(super) const MAX_HASHED_BYTES: u64 = 4 << 20;

/// The files that git does not ignore, each with its hash if it has one.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct CheckoutHashes(BTreeMap<PathBuf, Option<Key>>);

impl CheckoutHashes {
    /// Hashes the checkout. It reads the files that have changed, so it blocks.
    pub fn take(project: &Project, store: &Store) -> Result<Self> {
        let mut hasher = store.file_hasher(&project.root);
        // JSON has no form for a name that is not UTF-8.
        let files = project.listing.files.iter().filter(|file| file.to_str().is_some());
        let hashes = files.map(|file| (file.clone(), hash(&mut hasher, &project.root.join(file)))).collect();
        hasher.save()?;
        Ok(Self(hashes))
    }

    /// A layer without saved hashes counts as mounted over an empty checkout.
    pub fn read(layer: &Path) -> Result<Self> {
        Ok(state_file::read(&layer.join(FILE))?.unwrap_or_default())
    }

    pub fn write(&self, layer: &Path) -> Result<()> {
        state_file::write(&layer.join(FILE), self)
    }

    /// Whether there was a file at or beneath `path`.
    pub fn contains(&self, path: &Path) -> bool {
        let mut from_here = self.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_here.next().is_some_and(|(next, _)| next.starts_with(path))
    }

    /// Whether the file at `path` is known to be the same in both.
    pub fn agrees_with(&self, other: &Self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|hash| hash.is_some() && other.0.get(path) == Some(hash))
    }
}

fn hash(hasher: &mut FileHasher, file: &Path) -> Option<Key> {
    if file.metadata().is_ok_and(|found| found.len() > MAX_HASHED_BYTES) {
        return None;
    }
    // A file that cannot be read is judged by its times too.
    hasher.hash(file).ok()
}
