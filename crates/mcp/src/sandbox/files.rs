//! A sandbox's files, one path at a time.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sandtest_sandbox::{FileKind, Files, Metadata};
use sandtest_stack::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::content::{MAX_REPLY_BYTES, byte_limit, decode, encode};
use super::{NameArg, time};
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::tool::Effect::{Adds, Changes, Reads};
use crate::tool::Tool;
use crate::utf8::complete_utf8_len;

const MAX_ENTRIES: usize = 5000;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("sandbox_fs_read", Reads, read, "Read a file in a sandbox."),
        Tool::new("sandbox_fs_write", Changes, write, "Write a file in a sandbox, and its parent folders."),
        Tool::new("sandbox_fs_list", Reads, list, "List a folder in a sandbox."),
        Tool::new("sandbox_fs_stat", Reads, stat, "Show a path's kind, size, mode and times."),
        Tool::new("sandbox_fs_exists", Reads, exists, "Say whether a path exists in a sandbox."),
        Tool::new("sandbox_fs_mkdir", Adds, mkdir, "Create a folder in a sandbox, and its parents."),
        Tool::new("sandbox_fs_remove", Changes, remove, "Remove a file, or a folder with all that it holds."),
    ]
}

/// A path in one sandbox.
pub(super) struct SandboxPath {
    pub files: Files,
    pub path: PathBuf,
}

impl SandboxPath {
    /// A relative `path` is resolved against the sandbox's working directory.
    pub async fn find(call: &Call, sandbox: &Name, path: &str) -> Result<Self> {
        if path.is_empty() {
            return Err(Failure::invalid("a path cannot be empty"));
        }
        let connected = call.connect(sandbox).await?;
        Ok(Self { files: connected.view.files(), path: connected.stack.info().workdir.join(path) })
    }

    pub async fn create_parents(&self) -> Result<()> {
        Ok(self.files.create_dir_all(self.path.parent().unwrap_or(Path::new("/"))).await?)
    }

    pub async fn exists(&self) -> Result<bool> {
        match self.files.stat_link(&self.path).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    pub async fn require_file(&self) -> Result<Metadata> {
        let metadata = self.files.stat(&self.path).await?;
        if metadata.kind != FileKind::File {
            return Err(Failure::new(format!(
                "{} is not a file; pack a folder with tar first",
                self.path.display()
            )));
        }
        Ok(metadata)
    }
}

#[derive(Deserialize, JsonSchema)]
struct PathArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    path: String,
}

impl PathArgs {
    async fn find(&self, call: &Call) -> Result<SandboxPath> {
        SandboxPath::find(call, &self.sandbox.parse()?, &self.path).await
    }
}

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Utf8,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ReadArgs {
    #[serde(flatten)]
    at: PathArgs,
    #[serde(default)]
    encoding: Encoding,
    max_bytes: Option<usize>,
}

async fn read(call: Call, ReadArgs { at, encoding, max_bytes }: ReadArgs) -> Result<Value> {
    let SandboxPath { files, path } = at.find(&call).await?;
    // A truncated binary file is useless, so the default output limit does not apply to base64.
    let limit = match encoding {
        Encoding::Utf8 => byte_limit(&call, max_bytes),
        Encoding::Base64 => byte_limit(&call, max_bytes.or(Some(MAX_REPLY_BYTES))),
    };
    let mut bytes = files.open(&path, 0, limit as u64).await?.into_bytes().await?;
    if bytes.len() == limit
        && let size = files.stat(&path).await?.size
        && size > limit as u64
    {
        if let Encoding::Utf8 = encoding {
            bytes.truncate(complete_utf8_len(&bytes));
        }
        call.note_cut("content", bytes.len(), size);
    }
    let content = match encoding {
        Encoding::Base64 => encode(&call.redacted(&bytes)),
        Encoding::Utf8 => String::from_utf8(bytes).unwrap_or_else(|invalid| {
            call.warn("bytes that are not UTF-8 were replaced; `encoding: \"base64\"` keeps them");
            String::from_utf8_lossy(invalid.as_bytes()).into_owned()
        }),
    };
    Ok(json!({ "path": at.path, "encoding": encoding, "content": content }))
}

#[derive(Deserialize, JsonSchema)]
struct WriteArgs {
    #[serde(flatten)]
    at: PathArgs,
    content: String,
    #[serde(default)]
    encoding: Encoding,
}

async fn write(call: Call, WriteArgs { at, content, encoding }: WriteArgs) -> Result<Value> {
    let bytes = match encoding {
        Encoding::Utf8 => content.into_bytes(),
        Encoding::Base64 => decode("content", content)?,
    };
    let target = at.find(&call).await?;
    target.create_parents().await?;
    target.files.write(&target.path, &bytes).await?;
    Ok(json!({ "path": at.path, "encoding": encoding, "written": bytes.len() }))
}

fn describe(Metadata { kind, size, mode, modified, .. }: Metadata) -> Value {
    let kind = match kind {
        FileKind::File => "file",
        FileKind::Directory => "directory",
        FileKind::Symlink => "symlink",
        FileKind::Other => "other",
    };
    json!({ "kind": kind, "size": size, "mode": mode, "modified": modified.and_then(time) })
}

async fn list(call: Call, at: PathArgs) -> Result<Value> {
    let SandboxPath { files, path } = at.find(&call).await?;
    let entries = files.list(&path).await?;
    if entries.len() > MAX_ENTRIES {
        call.warn(format!(
            "these are the first {MAX_ENTRIES} of {} entries; use `find` for more",
            entries.len()
        ));
    }
    let rows = entries.into_iter().take(MAX_ENTRIES).map(|entry| {
        let mut row = describe(entry.metadata);
        row["path"] = path.join(entry.name).to_string_lossy().into();
        row
    });
    Ok(rows.collect())
}

async fn stat(call: Call, at: PathArgs) -> Result<Value> {
    let SandboxPath { files, path } = at.find(&call).await?;
    let metadata = files.stat(path).await?;
    let mut data = describe(metadata);
    data["readonly"] = (metadata.mode & 0o222 == 0).into();
    data["created"] = json!(metadata.created.and_then(time));
    Ok(data)
}

async fn exists(call: Call, at: PathArgs) -> Result<Value> {
    Ok(json!({ "exists": at.find(&call).await?.exists().await?, "path": at.path }))
}

async fn mkdir(call: Call, at: PathArgs) -> Result<Value> {
    let SandboxPath { files, path } = at.find(&call).await?;
    files.create_dir_all(path).await?;
    Ok(json!({ "path": at.path, "created": true }))
}

#[derive(Deserialize, JsonSchema)]
struct RemoveArgs {
    #[serde(flatten)]
    at: PathArgs,
    kind: Option<RemoveKind>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RemoveKind {
    Auto,
    File,
    Dir,
}

async fn remove(call: Call, RemoveArgs { at, kind }: RemoveArgs) -> Result<Value> {
    let SandboxPath { files, path } = at.find(&call).await?;
    match (kind, files.stat_link(&path).await?.kind == FileKind::Directory) {
        (Some(RemoveKind::File), true) => return Err(Failure::new(format!("{} is a folder", at.path))),
        (Some(RemoveKind::Dir), false) => return Err(Failure::new(format!("{} is not a folder", at.path))),
        _ => files.remove_all(path).await?,
    }
    Ok(json!({ "path": at.path, "removed": true }))
}
