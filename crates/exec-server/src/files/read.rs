//! Reading one path.

use std::path::Path;
use std::time::SystemTime;

use futures_util::future::join_all;
use sandtest_sandbox::{FileKind, Files};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scope::{Intent, Scope, Target};
use crate::peer::Peer;
use crate::policy::Policy;
use crate::rpc::{Data, Error, Location, Result, uri};

const MAX_FILE_BYTES: u64 = 512 << 20;
/// How many paths of a batch are looked up at once.
const BATCH_CONCURRENCY: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Contents {
    data_base64: Data,
}

pub(crate) async fn read(peer: &Peer, target: Target) -> Result<Contents> {
    let read = async |files: Files, path| files.read(path, MAX_FILE_BYTES).await.map_err(Error::reading);
    Ok(Contents { data_base64: Data(target.with(peer, Intent::Read, read).await?.into()) })
}

pub(crate) async fn canonicalize(peer: &Peer, target: Target) -> Result<Value> {
    let real =
        target.with(peer, Intent::Read, async |files, path| Ok(files.canonicalize(path).await?)).await?;
    Ok(json!({ "path": uri(&real) }))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileMetadata {
    is_file: bool,
    is_directory: bool,
    is_symlink: bool,
    size: u64,
    created_at_ms: u128,
    modified_at_ms: u128,
}

pub(crate) async fn metadata(peer: &Peer, target: Target) -> Result<FileMetadata> {
    target.with(peer, Intent::Read, async |files, path| describe(&files, &path).await).await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Batch {
    paths: Vec<Location>,
    follow_symlinks: Option<bool>,
    sandbox: Option<Policy>,
}

pub(crate) async fn metadata_batch(peer: &Peer, batch: Batch) -> Result<Value> {
    Scope::with(peer, batch.sandbox.as_ref(), Intent::Read, async |scope, files| {
        let mut results = Vec::new();
        for locations in batch.paths.chunks(BATCH_CONCURRENCY) {
            let mut lookups = Vec::new();
            for location in locations {
                lookups.push(async {
                    describe(&files, &scope.admit(location, batch.follow_symlinks).await?).await
                });
            }
            results.extend(join_all(lookups).await);
        }
        Ok(json!({ "results": results }))
    })
    .await
}

async fn describe(files: &Files, path: &Path) -> Result<FileMetadata> {
    let itself = files.stat_link(path).await?;
    let is_symlink = itself.kind == FileKind::Symlink;
    let target = if is_symlink { files.stat(path).await? } else { itself };
    let milliseconds = |time: Option<SystemTime>| {
        time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_millis()
    };
    Ok(FileMetadata {
        is_file: target.kind == FileKind::File,
        is_directory: target.kind == FileKind::Directory,
        is_symlink,
        size: target.size,
        created_at_ms: milliseconds(target.created),
        modified_at_ms: milliseconds(target.modified),
    })
}
