//! Advisory locks on files and folders. The kernel drops them when their process dies, so they are
//! the only evidence we accept that something is in use.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_logging::LogIgnored;

use crate::error::if_present;

/// Locks `path` against removal. `None` if it is gone or being removed.
pub(crate) fn shared(path: &Path) -> io::Result<Option<File>> {
    let Some(file) = if_present(File::open(path))? else { return Ok(None) };
    // Blocks only while `prune` looks at the folder's pins and renames it.
    file.lock_shared()?;
    still_at(file, path)
}

/// Locks `path` for us alone. `None` if it is gone or in use.
pub(crate) fn exclusive(path: &Path) -> io::Result<Option<File>> {
    let Some(file) = if_present(File::open(path))? else { return Ok(None) };
    try_exclusive(file, path)
}

fn try_exclusive(file: File, path: &Path) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => still_at(file, path),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// The last holder may have removed the file between our opening and locking it.
fn still_at(file: File, path: &Path) -> io::Result<Option<File>> {
    let held = file.metadata()?;
    let named = if_present(fs::metadata(path))?;
    Ok(named.is_some_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())).then_some(file))
}

/// The right to build or unpublish one key.
#[derive(Debug)]
pub(crate) struct KeyLock {
    path: PathBuf,
    _file: File,
}

impl KeyLock {
    /// Takes the lock of the entry whose link is `link`, unless someone has it.
    pub(crate) fn try_take(link: &Path) -> io::Result<Option<Self>> {
        let path = link.with_extension("lock");
        let file = File::options().append(true).create(true).open(&path)?;
        Ok(try_exclusive(file, &path)?.map(|file| Self { path, _file: file }))
    }
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        // An empty file that stays behind does no harm, and `prune` takes it.
        fs::remove_file(&self.path).log_ignored();
    }
}
