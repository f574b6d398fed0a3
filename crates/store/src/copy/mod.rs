//! Copies of the user's folders, for those that overlayfs cannot use where they are.
//!
//! ```text
//! cache/v1/copies/KEY         its users hold a shared lock on this
//! cache/v1/copies/KEY/files   the copy, which is locked while it is brought up to date
//! cache/v1/copies/KEY/index   what each file's original looked like when it was copied
//! ```

mod refresh;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::error::During;
use crate::{Error, Key, Store, lock};

/// A process snapshot can mount a copy again long after its sandbox has ended, so a copy is protected from
/// `prune` until this process ends.
static IN_USE: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

impl Store {
    /// Brings the store's copy of `source` up to date, and returns its path. It blocks.
    ///
    /// Whatever `is_covered` accepts, by its path from `source`, is neither read nor changed.
    pub fn copy_of(&self, source: &Path, is_covered: &dyn Fn(&Path) -> bool) -> Result<PathBuf, Error> {
        let files = self.copies_dir().join(files_of(source));
        let folder = files.with_file_name("");
        protect(&folder)?;
        fs::create_dir_all(&files).during("create", &files)?;
        let turn = File::open(&files).during("open", &files)?;
        turn.lock().during("lock", &files)?;
        refresh::run(source, &files, is_covered)?;
        Ok(files)
    }

    pub(crate) fn copies_dir(&self) -> PathBuf {
        self.cache_dir().join("copies")
    }
}

/// Whether [`Store::copy_of`] would give `folder` for `source`.
pub fn is_copy_of(folder: &Path, source: &Path) -> bool {
    folder.ends_with(files_of(source))
}

fn files_of(source: &Path) -> PathBuf {
    Path::new(&Key::builder("copy").add_path(source).finish().to_string()).join("files")
}

fn protect(folder: &Path) -> Result<(), Error> {
    let mut in_use = IN_USE.lock();
    // `prune` may take the folder before we have locked it.
    while !in_use.contains_key(folder) {
        fs::create_dir_all(folder).during("create", folder)?;
        in_use.extend(lock::shared(folder).during("lock", folder)?.map(|lock| (folder.to_owned(), lock)));
    }
    Ok(())
}
