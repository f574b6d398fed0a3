//! The git folder of a worktree or a submodule, which lies outside the work tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandtest_sandbox::{Mount, MountSource, Writes};

/// What git needs of a repository, for when the rest of its folder must stay unseen.
const ESSENTIALS: [&str; 9] =
    ["HEAD", "config", "info", "logs", "objects", "packed-refs", "refs", "reftable", "shallow"];

/// A repository that the project's `.git` file leads to.
#[derive(Debug)]
pub(crate) struct GitFolder {
    /// What git calls the common directory.
    pub path: PathBuf,
    /// The folder with this work tree's `HEAD` and index: `path`, or one beneath it.
    own: PathBuf,
    /// Whether the work tree lies inside `path`, as it may in a bare repository.
    holds_work_tree: bool,
}

impl GitFolder {
    /// A sandbox may have written the `.git` file, so the repository must name the work tree in return.
    pub(super) fn of(work_tree: &Path) -> Option<Self> {
        let link = work_tree.join(".git");
        let own = resolve(work_tree, first_line(&link)?.strip_prefix("gitdir: ")?)?;
        let path = match first_line(&own.join("gitdir")) {
            Some(back) if resolve(&own, &back)? == link => own.parent()?.parent()?.to_owned(),
            None if resolve(&own, &configured_work_tree(&own)?)? == work_tree => own.clone(),
            _ => return None,
        };
        let is_outside = !own.starts_with(work_tree) && path.join("objects").is_dir();
        is_outside.then(|| Self { holds_work_tree: work_tree.starts_with(&path), path, own })
    }

    /// Shows the repository at its own path. What git writes there goes to `writes`.
    pub(super) fn mounts(&self, writes: &Writes) -> Vec<Mount> {
        let show = |path: PathBuf| match path.is_dir() {
            true => Mount::new(&path, MountSource::Private(vec![path.clone()], writes.clone())),
            false => Mount::same_path(&path),
        };
        if !self.holds_work_tree {
            return vec![show(self.path.clone())];
        }
        // The other work trees in there have dotenv files of their own.
        let parts = ESSENTIALS.iter().map(|name| self.path.join(name)).chain([self.own.clone()]);
        parts.filter(|part| part.exists()).map(show).collect()
    }
}

fn first_line(file: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 8 << 10;
    fs::metadata(file).ok().filter(|found| found.is_file() && found.len() <= MAX_BYTES)?;
    Some(fs::read_to_string(file).ok()?.lines().next()?.to_owned())
}

fn resolve(from: &Path, path: &str) -> Option<PathBuf> {
    from.join(path).canonicalize().ok()
}

/// A submodule's repository names its work tree in `core.worktree`, which a sparse checkout moves to a file of its own.
fn configured_work_tree(folder: &Path) -> Option<String> {
    ["config", "config.worktree"].iter().find_map(|file| {
        let mut git = Command::new("git");
        git.args(["config", "--file"]).arg(folder.join(file)).arg("core.worktree");
        let output = git.current_dir("/").stdin(Stdio::null()).output().ok()?;
        Some(String::from_utf8(output.stdout).ok()?.lines().next()?.to_owned())
    })
}
