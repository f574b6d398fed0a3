//! Changes to a new sandbox's files, made before any command runs.

use std::path::{Path, PathBuf};

use sandtest_sandbox::WriteMode;
use sandtest_stack::Stack;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{round_up, take_either};
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::sandbox::content::bytes;
use crate::sandbox::files::SandboxPath;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Patch {
    kind: Option<Kind>,
    r#type: Option<Kind>,
    path: Option<String>,
    guest_path: Option<String>,
    link_path: Option<String>,
    host_path: Option<String>,
    content: Option<String>,
    content_base64: Option<String>,
    target: Option<String>,
    #[schemars(range(min = 0))]
    mode: Option<f64>,
    /// With false, it fails if the path exists
    replace: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Kind {
    Text,
    File,
    CopyFile,
    CopyDir,
    Mkdir,
    Append,
    Remove,
    Symlink,
}

/// A patch that has been checked.
pub(super) struct Change {
    path: PathBuf,
    action: Action,
    mode: Option<u32>,
    must_be_new: bool,
}

enum Action {
    Write(Vec<u8>, WriteMode),
    Copy(PathBuf),
    CreateFolder,
    Remove,
    Link(String),
}

pub(super) fn convert(call: &Call, patches: Vec<Patch>) -> Result<Vec<Change>> {
    let convert = |(index, patch): (_, Patch)| patch.convert(call, &format!("patches[{index}]"));
    patches.into_iter().enumerate().map(convert).collect()
}

impl Patch {
    fn convert(mut self, call: &Call, at: &str) -> Result<Change> {
        let missing = |what: &str| Failure::invalid(format!("`{at}` needs `{what}`"));
        let kind = take_either(&mut self.kind, &mut self.r#type).ok_or_else(|| missing("kind"))?;
        self.r#type.take_if(|alias| *alias == kind);
        let path = if kind == Kind::Symlink { self.link_path.take() } else { None };
        let path = path.or_else(|| take_either(&mut self.guest_path, &mut self.path));
        let path = Path::new("/").join(path.filter(|path| !path.is_empty()).ok_or_else(|| missing("path"))?);
        let action = match kind {
            Kind::Text | Kind::File | Kind::Append => {
                let content =
                    bytes(call, &format!("{at}.content"), self.content.take(), self.content_base64.take())?;
                let how = if kind == Kind::Append { WriteMode::Append } else { WriteMode::Replace };
                Action::Write(content.unwrap_or_default(), how)
            }
            Kind::CopyFile | Kind::CopyDir => Action::Copy(
                call.settings.host_path(self.host_path.take().ok_or_else(|| missing("hostPath"))?)?,
            ),
            Kind::Mkdir => Action::CreateFolder,
            Kind::Remove => Action::Remove,
            Kind::Symlink => Action::Link(self.target.take().ok_or_else(|| missing("target"))?),
        };
        let mode = match kind {
            Kind::Remove | Kind::Symlink => None,
            _ => self.mode.take().map(round_up),
        };
        if mode > Some(0o7777) {
            return Err(Failure::invalid(format!("`{at}.mode` is too large; 0o644 is written 420")));
        }
        let must_be_new = match kind {
            Kind::Remove | Kind::Append => false,
            _ => self.replace.take() == Some(false),
        };
        call.warn_of_unused(at, &self);
        Ok(Change { path, action, mode, must_be_new })
    }
}

impl Change {
    /// A change that writes an executable script into `folder`.
    pub fn script(folder: &str, name: &str, mut script: String) -> Result<Self> {
        if Path::new(name).file_name().is_none_or(|last| last != name) {
            return Err(Failure::invalid(format!("`{name}` in `process.scripts` is not a file's name")));
        }
        if !script.starts_with("#!") {
            script.insert_str(0, "#!/bin/sh\n");
        }
        let action = Action::Write(script.into_bytes(), WriteMode::Replace);
        Ok(Self { path: Path::new(folder).join(name), action, mode: Some(0o755), must_be_new: false })
    }
}

/// Applies the changes, and creates the working directory.
pub(super) async fn apply(stack: &Stack, changes: Vec<Change>) -> Result<()> {
    let files = stack.view().await?.files();
    for Change { path, action, mode, must_be_new } in changes {
        let target = SandboxPath { files: files.clone(), path };
        let (path, exists) = (&target.path, target.exists().await?);
        if exists && must_be_new {
            return Err(Failure::new(format!(
                "{} already exists, and its patch has `replace: false`",
                path.display()
            )));
        }
        if !matches!(action, Action::Remove) {
            target.create_parents().await?;
        }
        if exists && matches!(action, Action::Remove | Action::Link(_)) {
            files.remove_all(path).await?;
        }
        match action {
            Action::Write(content, how) => {
                files.create(path, how).await?.write_from(content.as_slice()).await?
            }
            // The trailing dot copies the folder's contents. Without it, the folder would be nested inside an
            // existing target.
            Action::Copy(host) if host.is_dir() => {
                sandtest_stack::copy_in(&files, &host.join("."), path).await?
            }
            Action::Copy(host) => sandtest_stack::copy_in(&files, &host, path).await?,
            Action::CreateFolder => files.create_dir_all(path).await?,
            Action::Link(target) => files.symlink(target, path).await?,
            Action::Remove => {}
        }
        if let Some(mode) = mode {
            files.set_mode(path, mode).await?;
        }
    }
    Ok(files.create_dir_all(&stack.info().workdir).await?)
}
