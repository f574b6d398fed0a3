//! Finding and reading `sandtest.toml` and the files that it names.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use sandtest_spec::Loader;
use sandtest_spec::config::FILE_NAME;

use crate::{Error, Result};

/// A loader for the user's files, which names them relative to `cwd` in messages.
pub(crate) fn loader(cwd: &Path) -> Loader<'static> {
    Loader::new(cwd, |path| File::open(path))
}

/// The nearest folder at or above `dir` that has a `sandtest.toml`.
pub(crate) fn config_folder(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| dir.join(FILE_NAME).symlink_metadata().is_ok())
}

/// The canonical path of `dir`, which must be a folder.
pub(crate) fn real_folder(dir: &Path) -> Result<PathBuf> {
    match fs::canonicalize(dir) {
        Ok(real) if real.is_dir() => Ok(real),
        Ok(_) => Err(Error::Usage(format!("{} is not a folder", dir.display()))),
        Err(error) => Err(Error::Usage(format!("cannot open {}: {error}", dir.display()))),
    }
}
