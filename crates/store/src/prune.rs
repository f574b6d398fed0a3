//! Removing what nothing uses.

use std::fs;
use std::io;
use std::path::Path;

use crate::entry::is_pinned;
use crate::error::{During, if_present};
use crate::lock::{self, KeyLock};
use crate::scratch::remove_if_unlocked;
use crate::tree::children;
use crate::{Error, Store, remove_tree};

/// What [`Store::prune`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Pruned {
    /// Entries removed.
    pub removed: u64,
    /// Entries spared, because a process uses them or a stopped sandbox has pinned them.
    pub kept: u64,
    /// Disk space given back.
    pub freed_bytes: u64,
}

impl Store {
    /// Removes every entry that is neither in use nor pinned. It blocks, and is safe beside running sandboxes.
    pub fn prune(&self) -> Result<Pruned, Error> {
        let mut pruned = Pruned::default();
        for kind in children(&self.entries_dir())? {
            let (builds, names): (Vec<_>, Vec<_>) =
                children(&kind)?.into_iter().partition(|path| path.is_dir() && !path.is_symlink());
            let name = kind.file_name().unwrap_or_default().display();
            let _pruning = self.progress.spinner(format!("Pruning the {name} entries ({})", builds.len()));
            for build in builds {
                self.prune_build(&build, &mut pruned).during("remove", &build)?;
            }
            for name in names {
                remove_if_dangling(&name.with_extension("")).during("remove", &name)?;
            }
        }
        for copy in children(&self.copies_dir())? {
            self.prune_build(&copy, &mut pruned).during("remove", &copy)?;
        }
        for stray in children(&self.scratch_dir())? {
            pruned.freed_bytes += remove_if_unlocked(&stray).during("remove", &stray)?;
        }
        for index in children(&self.hashes_dir())? {
            pruned.freed_bytes += remove_tree(&index).during("remove", &index)?;
        }
        Ok(pruned)
    }

    fn prune_build(&self, build: &Path, pruned: &mut Pruned) -> io::Result<()> {
        // Only a holder of the entry can pin it, so no pin appears while we have this lock.
        let lock = lock::exclusive(build)?;
        if lock.is_none() || is_pinned(build)? {
            pruned.kept += u64::from(build.exists());
            return Ok(());
        }
        // Moved away first, so that being killed half-way leaves no half entry. This needs no free
        // space: it is what a user runs when the disk is full.
        let doomed = self.scratch_dir().join(build.file_name().unwrap_or_default());
        fs::create_dir_all(self.scratch_dir())?;
        fs::rename(build, &doomed)?;
        drop(lock);
        pruned.removed += 1;
        pruned.freed_bytes += remove_if_unlocked(&doomed)?;
        Ok(())
    }
}

/// Removes a link whose build is gone. Taking its lock also removes a lock file that a killed builder left.
fn remove_if_dangling(link: &Path) -> io::Result<()> {
    if let Some(_no_builder) = KeyLock::try_take(link)?
        && !link.try_exists()?
    {
        if_present(fs::remove_file(link))?;
    }
    Ok(())
}
