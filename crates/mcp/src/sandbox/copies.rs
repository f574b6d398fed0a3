//! Moving and copying files: in a sandbox, between two, and to and from the host.

use std::path::PathBuf;

use sandtest_sandbox::WriteMode;
use sandtest_stack::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::NameArg;
use super::files::SandboxPath;
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::tool::Effect::Changes;
use crate::tool::Tool;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("sandbox_fs_rename", Changes, rename, "Move a file or folder within a sandbox."),
        Tool::new("sandbox_fs_copy", Changes, copy, "Copy one file within a sandbox, or to another."),
        Tool::new("sandbox_fs_copy_from_host", Changes, from_host, "Copy a file from an allowed host path."),
        Tool::new("sandbox_fs_copy_to_host", Changes, to_host, "Copy one file to an allowed host path."),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct FromTo {
    #[serde(flatten)]
    sandbox: NameArg,
    from: String,
    to: String,
}

async fn rename(call: Call, FromTo { sandbox, from, to }: FromTo) -> Result<Value> {
    let name = sandbox.parse()?;
    let (source, target) =
        (SandboxPath::find(&call, &name, &from).await?, SandboxPath::find(&call, &name, &to).await?);
    source.files.stat_link(&source.path).await?;
    target.create_parents().await?;
    source.files.rename(&source.path, &target.path).await?;
    Ok(json!({ "from": from, "to": to, "renamed": true }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CopyArgs {
    #[serde(flatten)]
    from_to: FromTo,
    to_sandbox: Option<String>,
}

async fn copy(call: Call, CopyArgs { from_to, to_sandbox }: CopyArgs) -> Result<Value> {
    let FromTo { sandbox, from, to } = from_to;
    let (here, there) = (sandbox.parse()?, Name::new(to_sandbox.as_ref().unwrap_or(&sandbox.name))?);
    let (source, target) =
        (SandboxPath::find(&call, &here, &from).await?, SandboxPath::find(&call, &there, &to).await?);
    let metadata = source.require_file().await?;
    target.create_parents().await?;
    // Source and target may be the same file, through a link or a shared mount. So copy to a temporary file,
    // and then rename it.
    let partial = target.path.with_file_name(format!(".sandtest-copy-{}", uuid::Uuid::new_v4().simple()));
    let (files, leftover) = (target.files.clone(), partial.clone());
    let discard = call.on_drop(async move { Ok(files.remove(leftover).await?) });
    let contents = source.files.open(&source.path, 0, u64::MAX).await?;
    target.files.create(&partial, WriteMode::Replace).await?.write_from(contents).await?;
    target.files.set_mode(&partial, metadata.mode & 0o777).await?;
    target.files.rename(&partial, &target.path).await?;
    discard.dismiss();
    Ok(json!({
        "from": { "sandbox": here, "path": from },
        "to": { "sandbox": there, "path": to },
        "copied": true,
        "bytes": metadata.size,
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct HostArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    host_path: String,
    guest_path: String,
}

impl HostArgs {
    async fn find(&self, call: &Call) -> Result<(PathBuf, SandboxPath)> {
        let host = call.settings.host_path(&self.host_path)?;
        Ok((host, SandboxPath::find(call, &self.sandbox.parse()?, &self.guest_path).await?))
    }

    fn copied(&self) -> Value {
        json!({ "hostPath": self.host_path, "guestPath": self.guest_path, "copied": true })
    }
}

async fn from_host(call: Call, args: HostArgs) -> Result<Value> {
    let (host, guest) = args.find(&call).await?;
    guest.create_parents().await?;
    sandtest_stack::copy_in(&guest.files, &host, &guest.path).await?;
    Ok(args.copied())
}

async fn to_host(call: Call, args: HostArgs) -> Result<Value> {
    let (host, guest) = args.find(&call).await?;
    guest.require_file().await?;
    if let Some(folder) = host.parent() {
        let failed = |error| Failure::new(format!("cannot create {}: {error}", folder.display()));
        tokio::fs::create_dir_all(folder).await.map_err(failed)?;
    }
    sandtest_stack::copy_out(&guest.files, &guest.path, &host).await?;
    Ok(args.copied())
}
