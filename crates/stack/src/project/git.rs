//! What git knows about a project.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, Result};

/// The top of the work tree that holds `dir`.
pub(super) fn work_tree(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| dir.join(".git").exists())
}

/// The files in git's index, relative to one folder. Git is asked only when an answer is needed.
pub(super) struct Tracked {
    dir: PathBuf,
    files: OnceCell<BTreeSet<PathBuf>>,
}

impl Tracked {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), files: OnceCell::new() }
    }

    pub fn nothing() -> Self {
        Self { dir: PathBuf::new(), files: BTreeSet::new().into() }
    }

    /// Whether `path`, or anything beneath it, is tracked.
    pub fn holds(&self, path: &Path) -> Result<bool> {
        let files = match self.files.get() {
            Some(files) => files,
            None => {
                let files = list(&self.dir)?;
                self.files.get_or_init(|| files)
            }
        };
        let mut from_here = files.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        Ok(from_here.next().is_some_and(|next| next.starts_with(path)))
    }
}

/// Nothing is tracked outside a work tree, or on a machine without git.
fn list(dir: &Path) -> Result<BTreeSet<PathBuf>> {
    if work_tree(dir).is_none() {
        return Ok(BTreeSet::new());
    }
    let mut git = Command::new("git");
    // A repository's configuration can name a program to run, and a sandbox may have written it.
    git.args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--recurse-submodules"]);
    git.current_dir(dir).stdin(Stdio::null());
    // Inside a git hook, these point at the repository that ran the hook.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = match git.output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        output => output.map_err(Error::io("run git in", dir))?,
    };
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(Error::io("list the files that git tracks in", dir)(io::Error::other(said)));
    }
    let paths = output.stdout.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
}
