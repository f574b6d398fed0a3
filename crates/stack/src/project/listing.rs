//! One walk that sorts a project's files into those that git ignores and the rest.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::GitFolder;
use super::git::{self, Tracked};
use crate::{Error, Result};

/// A project's files, relative to its root and sorted. `.git` is in no list.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// Files and links that are not ignored.
    pub files: Vec<PathBuf>,
    /// The folders that were searched, empty ones too.
    pub folders: Vec<PathBuf>,
    /// The ignored paths. An ignored folder is listed without its contents.
    pub ignored: Vec<PathBuf>,
}

impl Listing {
    /// Lists `root`. The folder `keep` is searched even if a rule ignores it.
    pub(super) fn read(root: &Path, keep: &Path, tracked: &Tracked) -> Result<Self> {
        let mut walk = Walk { root, keep, tracked, rules: outer_rules(root), listing: Self::default() };
        walk.folder(Path::new(""), false)?;
        Ok(walk.listing)
    }

    /// Whether `path` is a folder with a file beneath it.
    pub fn has_folder(&self, path: &Path) -> bool {
        self.beneath(path).first().is_some_and(|file| file != path)
    }

    /// The files at or beneath `path`.
    pub fn beneath(&self, path: &Path) -> &[PathBuf] {
        let rest = &self.files[self.files.partition_point(|file| file.as_path() < path)..];
        &rest[..rest.partition_point(|file| file.starts_with(path))]
    }
}

struct Walk<'a> {
    root: &'a Path,
    keep: &'a Path,
    tracked: &'a Tracked,
    /// The rules of every folder above the current one, outermost first.
    rules: Vec<Gitignore>,
    listing: Listing,
}

impl Walk<'_> {
    /// An ignored folder is only entered for the tracked files that it holds.
    fn folder(&mut self, relative: &Path, in_ignored: bool) -> Result<()> {
        let dir = self.root.join(relative);
        let entries = entries(&dir).map_err(Error::io("list", &dir))?;
        self.listing.folders.push(relative.to_owned());
        let outer = self.rules.len();
        if entries.iter().any(|(name, _)| name == Path::new(".gitignore")) {
            self.rules.push(rules(&dir, &dir.join(".gitignore")));
        }
        for (name, is_folder) in entries.into_iter().filter(|(name, _)| name != Path::new(".git")) {
            let (path, absolute) = (relative.join(&name), dir.join(&name));
            let is_kept = self.keep.starts_with(&absolute);
            let ignored = !is_kept && (in_ignored || self.ignores(&absolute, is_folder));
            if ignored && !self.tracked.contains(&path) {
                self.listing.ignored.push(path);
            } else if is_folder {
                let folders = self.listing.folders.len();
                let (files, ignored_before) = (self.listing.files.len(), self.listing.ignored.len());
                self.folder(&path, ignored)?;
                // A virtual environment ignores itself with a `.gitignore` of `*`.
                if !is_kept
                    && self.listing.files.len() == files
                    && self.listing.ignored.len() > ignored_before
                {
                    self.listing.folders.truncate(folders + 1);
                    self.listing.ignored.truncate(ignored_before);
                    self.listing.ignored.push(path);
                }
            } else {
                self.listing.files.push(path);
            }
        }
        self.rules.truncate(outer);
        Ok(())
    }

    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// The names in `dir`, sorted, each with whether it is a folder.
fn entries(dir: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
    let listing = match fs::read_dir(dir) {
        // A folder that is unreadable or has just been removed counts as empty, since the sandbox cannot read
        // it either.
        Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound) => {
            return Ok(Vec::new());
        }
        listing => listing?,
    };
    let mut entries = Vec::new();
    for entry in listing {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() || kind.is_file() || kind.is_symlink() {
            entries.push((PathBuf::from(entry.file_name()), kind.is_dir()));
        }
    }
    entries.sort_unstable();
    Ok(entries)
}

/// The ignore rules that apply in `root` but are written outside it, lowest precedence first.
fn outer_rules(root: &Path) -> Vec<Gitignore> {
    let Some(top) = git::work_tree(root) else { return Vec::new() };
    let above = root.ancestors().skip(1).take_while(|dir| dir.starts_with(top));
    let mut outer: Vec<_> = above.map(|dir| rules(dir, &dir.join(".gitignore"))).collect();
    let repository = GitFolder::of(top).map_or_else(|| top.join(".git"), |git| git.path);
    outer.push(rules(top, &repository.join("info/exclude")));
    outer.push(GitignoreBuilder::new(top).build_global().0);
    outer.reverse();
    outer
}

/// Like git, this skips a file that cannot be read and a line that is not a pattern.
fn rules(dir: &Path, file: &Path) -> Gitignore {
    let mut builder = GitignoreBuilder::new(dir);
    builder.add(file);
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
