//! Listing folders.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use sandtest_sandbox::{FileKind, Files};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scope::{Intent, Target};
use crate::peer::Peer;
use crate::rpc::{Error, Result, uri};

const MAX_DEPTH: usize = 64;
const MAX_DIRECTORIES: usize = 10_000;
const MAX_ENTRIES: usize = 50_000;

pub(crate) async fn read_directory(peer: &Peer, target: Target) -> Result<Value> {
    let entries =
        target.with(peer, Intent::Read, async |files, path| list(&files, &path, true).await).await?;
    let describe = |(name, kind)| json!({ "fileName": name, "isFile": kind == FileKind::File, "isDirectory": kind == FileKind::Directory });
    Ok(json!({ "entries": Vec::from_iter(entries.into_iter().map(describe)) }))
}

/// The names and kinds of a folder's entries. With `follow_links`, a link has its target's kind. Other links,
/// and broken ones, are left out.
async fn list(files: &Files, folder: &Path, follow_links: bool) -> Result<Vec<(String, FileKind)>> {
    let mut entries = Vec::new();
    for entry in files.list(folder).await? {
        if entry.metadata.kind != FileKind::Symlink {
            entries.push((entry.name, entry.metadata.kind));
        } else if follow_links && let Ok(target) = files.stat(folder.join(&entry.name)).await {
            entries.push((entry.name, target.kind));
        }
    }
    Ok(entries)
}

#[derive(Deserialize)]
pub(crate) struct Walk {
    #[serde(flatten)]
    target: Target,
    options: Options,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    max_depth: usize,
    max_directories: usize,
    max_entries: usize,
    follow_directory_symlinks: bool,
    prune_hidden_directories: Option<bool>,
}

#[derive(Default, Serialize)]
pub(crate) struct WalkResult {
    entries: Vec<Entry>,
    errors: Vec<WalkError>,
    truncated: bool,
}

#[derive(Serialize)]
struct Entry {
    path: String,
    kind: &'static str,
}

#[derive(Serialize)]
struct WalkError {
    path: String,
    message: String,
}

pub(crate) async fn walk(peer: &Peer, Walk { target, options }: Walk) -> Result<WalkResult> {
    if options.max_depth > MAX_DEPTH
        || !(1..=MAX_DIRECTORIES).contains(&options.max_directories)
        || !(1..=MAX_ENTRIES).contains(&options.max_entries)
    {
        return Err(Error::refused(format_args!(
            "a walk goes at most {MAX_DEPTH} deep, through 1 to {MAX_DIRECTORIES} folders and 1 to {MAX_ENTRIES} entries"
        )));
    }
    target.with(peer, Intent::Read, async |files, root| options.walk(&files, root).await).await
}

impl Options {
    /// Goes breadth first, so that a limit cuts off the deepest entries.
    async fn walk(&self, files: &Files, root: PathBuf) -> Result<WalkResult> {
        let mut found = WalkResult::default();
        if files.stat(&root).await?.kind != FileKind::Directory {
            return Ok(found);
        }
        let (mut waiting, mut visited) = (VecDeque::from([(root, 0)]), HashSet::new());
        while let Some((folder, depth)) = waiting.pop_front() {
            if visited.len() == self.max_directories {
                return Ok(WalkResult { truncated: true, ..found });
            }
            let entries = self.visit(files, &folder, &mut visited).await.unwrap_or_else(|error| {
                found.errors.push(WalkError { path: uri(&folder), message: error.message });
                Vec::new()
            });
            for (name, kind) in entries {
                let label = match kind {
                    FileKind::File => "file",
                    FileKind::Directory => "directory",
                    FileKind::Symlink | FileKind::Other => continue,
                };
                if found.entries.len() == self.max_entries {
                    return Ok(WalkResult { truncated: true, ..found });
                }
                let path = folder.join(&name);
                found.entries.push(Entry { path: uri(&path), kind: label });
                let is_pruned = self.prune_hidden_directories == Some(true) && name.starts_with('.');
                if kind == FileKind::Directory && depth < self.max_depth && !is_pruned {
                    waiting.push_back((path, depth + 1));
                }
            }
        }
        Ok(found)
    }

    /// A folder's entries, or none if the folder has been visited already.
    async fn visit(
        &self,
        files: &Files,
        folder: &Path,
        visited: &mut HashSet<PathBuf>,
    ) -> Result<Vec<(String, FileKind)>> {
        let real =
            if self.follow_directory_symlinks { files.canonicalize(folder).await? } else { folder.into() };
        if visited.insert(real) {
            list(files, folder, self.follow_directory_symlinks).await
        } else {
            Ok(Vec::new())
        }
    }
}
