//! What git knows about a project.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The top of the work tree that holds `dir`.
pub(super) fn work_tree(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| dir.join(".git").exists())
}

/// The files in git's index, relative to one folder. Git runs only when the list is first needed.
pub(super) struct Tracked {
    dir: PathBuf,
    files: OnceCell<io::Result<BTreeSet<PathBuf>>>,
}

impl Tracked {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), files: OnceCell::new() }
    }

    pub fn empty() -> Self {
        Self { dir: PathBuf::new(), files: Ok(BTreeSet::new()).into() }
    }

    /// Whether `path`, or anything beneath it, is tracked.
    pub fn contains(&self, path: &Path) -> bool {
        let Ok(files) = self.files.get_or_init(|| list(&self.dir)) else { return false };
        let mut from_here = files.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_here.next().is_some_and(|next| next.starts_with(path))
    }

    /// A warning if git failed. No file then counts as tracked, which can only hide more files.
    pub fn warning(&self) -> Option<String> {
        let error = self.files.get()?.as_ref().err()?;
        Some(format!("cannot ask git which files it tracks, so all count as untracked: {error}"))
    }
}

fn list(dir: &Path) -> io::Result<BTreeSet<PathBuf>> {
    if work_tree(dir).is_none() {
        return Ok(BTreeSet::new());
    }
    let mut git = Command::new("git");
    // A repository's configuration can name a program to run, and a sandbox may have written it.
    git.args(["-c", "core.fsmonitor=false"]);
    // That is also why git distrusts another user's repository, as every project is to a container's root.
    git.args(["-c", "safe.directory=*", "ls-files", "-z", "--recurse-submodules"]);
    git.current_dir(dir).stdin(Stdio::null());
    // Inside a git hook, these point at the repository that ran the hook.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = git.output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
    let paths = output.stdout.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
}
