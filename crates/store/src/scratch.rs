use std::fs::{self, File};
use std::path::{Path, PathBuf};

use sandtest_logging::LogIgnored;

use crate::error::During;
use crate::{Error, Store, lock, remove_tree};

/// An empty folder on the store's file system. It is removed when dropped, or by the next run if this process
/// is killed.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Whatever cannot be removed now is tried again by the next sweep, and reported by `prune`.
        remove_tree(&self.path).log_ignored();
    }
}

impl Store {
    /// Makes a scratch folder.
    pub fn scratch(&self) -> Result<Scratch, Error> {
        loop {
            let path = self.scratch_dir().join(random_name());
            fs::create_dir_all(&path).during("create", &path)?;
            // Another process's sweep may take the folder before we have locked it.
            if let Some(lock) = lock::exclusive(&path).during("lock", &path)? {
                return Ok(Scratch { path, _lock: lock });
            }
        }
    }

    /// Removes the scratch folders of dead processes. Failures must not stop a run; `prune` reports them.
    pub(crate) fn sweep(&self) {
        for stray in fs::read_dir(self.scratch_dir()).into_iter().flatten().flatten() {
            remove_if_unlocked(&stray.path()).log_ignored();
        }
    }

    pub(crate) fn scratch_dir(&self) -> PathBuf {
        self.cache_dir().join("scratch")
    }
}

/// Returns the bytes freed.
pub(crate) fn remove_if_unlocked(path: &Path) -> std::io::Result<u64> {
    let Some(_lock) = lock::exclusive(path)? else { return Ok(0) };
    remove_tree(path)
}

/// Not `fastrand`: its seed is the time and the thread, which two processes can share.
pub(crate) fn random_name() -> String {
    let (high, _) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:012x}", high >> 16)
}
