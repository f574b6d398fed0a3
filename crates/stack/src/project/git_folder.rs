//! The git folder of a worktree or a submodule, which lies outside the work tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandtest_sandbox::{Mount, MountSource, Writes};

/// The parts of a repository that git needs. Only these are mounted when the rest of its folder must stay
/// hidden.
const ESSENTIALS: [&str; 9] =
    ["HEAD", "config", "info", "logs", "objects", "packed-refs", "refs", "reftable", "shallow"];

/// A repository that the project's `.git` file leads to.
#[derive(Debug)]
pub(crate) struct GitFolder {
    /// What git calls the common directory.
    pub path: PathBuf,
    /// The folder with this work tree's `HEAD` and index: `path`, or one beneath it.
    git_dir: PathBuf,
    /// Whether the work tree lies inside `path`, as it may in a bare repository.
    holds_work_tree: bool,
}

impl GitFolder {
    /// The repository of `work_tree`. A sandbox may have written the `.git` file, so the repository must
    /// point back at the work tree.
    pub(super) fn of(work_tree: &Path) -> Option<Self> {
        let link = work_tree.join(".git");
        let git_dir = resolve(work_tree, first_line(&link)?.strip_prefix("gitdir: ")?)?;
        let path = match first_line(&git_dir.join("gitdir")) {
            Some(back) if resolve(&git_dir, &back)? == link => git_dir.parent()?.parent()?.to_owned(),
            None if resolve(&git_dir, &configured_work_tree(&git_dir)?)? == work_tree => git_dir.clone(),
            _ => return None,
        };
        let is_outside = !git_dir.starts_with(work_tree) && path.join("objects").is_dir();
        if !is_outside {
            return None;
        }
        Some(Self { holds_work_tree: work_tree.starts_with(&path), path, git_dir })
    }

    /// Mounts the repository at its host path. Git's writes there go to `writes`.
    pub(super) fn mounts(&self, writes: &Writes) -> Vec<Mount> {
        let mount = |path: PathBuf| {
            if path.is_dir() {
                Mount::new(&path, MountSource::Private(vec![path.clone()], writes.clone()))
            } else {
                Mount::same_path(&path)
            }
        };
        if !self.holds_work_tree {
            return vec![mount(self.path.clone())];
        }
        // The folder holds other work trees too, whose dotenv files must not be visible.
        let parts = ESSENTIALS.iter().map(|name| self.path.join(name)).chain([self.git_dir.clone()]);
        parts.filter(|part| part.exists()).map(mount).collect()
    }
}

fn first_line(file: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 8 << 10;
    let metadata = fs::metadata(file).ok()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return None;
    }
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
