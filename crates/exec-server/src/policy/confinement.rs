//! A view in which the kernel enforces a policy.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtest_sandbox::{CleanupGuard, Derive, FileKind, Files, Mount, MountSource, View};
use sandtest_stack::Stack;

use super::{Access, Placeholders, Rules, unenforceable};
use crate::rpc::{Error, Result};

/// Every process needs these, whatever the policy says about the root.
const ALWAYS_VISIBLE: [&str; 2] = ["dev", "proc"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Files,
    Process { is_offline: bool },
}

#[must_use = "it lasts until it is ended"]
pub(crate) struct Confinement {
    view: View,
    _guard: Option<CleanupGuard>,
    base: Files,
    /// The placeholder folders to release at the end.
    held: Vec<PathBuf>,
}

/// The access and the kind of each existing path that needs a mount.
type Mounts = BTreeMap<PathBuf, (Access, FileKind)>;

impl Confinement {
    pub async fn new(
        stack: &Stack,
        placeholders: &Placeholders,
        base: &View,
        rules: &Rules,
        purpose: Purpose,
    ) -> Result<Self> {
        let (files, mut held) = (base.files(), Vec::new());
        let built = async {
            let mounts = mounts(stack, placeholders, &files, rules, purpose, &mut held).await?;
            derive(base, rules, &mounts, purpose).await.map_err(unenforceable)
        };
        match built.await {
            Ok(view) => Ok(Self { _guard: view.guard(), view, base: files, held }),
            Err(error) => {
                placeholders.release(&files, held).await;
                Err(error)
            }
        }
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Kills the processes that still run in the view, and removes the view and its placeholders.
    pub async fn end(self, placeholders: &Placeholders) -> Result<()> {
        self.view.close(Duration::ZERO).await.map_err(Error::failed)?;
        placeholders.release(&self.base, self.held).await;
        Ok(())
    }
}

async fn mounts(
    stack: &Stack,
    placeholders: &Placeholders,
    files: &Files,
    rules: &Rules,
    purpose: Purpose,
    held: &mut Vec<PathBuf>,
) -> Result<Mounts> {
    let mut mounts = Mounts::new();
    if rules.access(Path::new("/")) == Access::Deny {
        let entries = files.list("/").await?.into_iter();
        let hidden = entries.filter(|entry| {
            entry.metadata.kind != FileKind::Symlink && !ALWAYS_VISIBLE.contains(&&*entry.name)
        });
        mounts.extend(
            hidden.map(|entry| (Path::new("/").join(entry.name), (Access::Deny, entry.metadata.kind))),
        );
    }
    for (path, rule) in &rules.0 {
        let Some(parent) = path.parent() else { continue };
        let is_protected = rules.access(parent) == Access::Write && rule.access != Access::Write;
        let create = is_protected && (rule.if_missing || purpose != Purpose::Files);
        placeholders.hold(files, path, create, held).await?;
        if path.starts_with("/proc") && rule.access != Access::Read {
            return Err(unenforceable("/proc cannot have rules of its own"));
        }
        match files.stat_link(path).await {
            Ok(found) if found.kind == FileKind::Symlink && is_protected => {
                return Err(unenforceable(format_args!("{} is a link that leads nowhere", path.display())));
            }
            Ok(found) if found.kind == FileKind::Symlink => {}
            Ok(found) => drop(mounts.insert(path.clone(), (rule.access, found.kind))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => return Err(unenforceable(error)),
        }
    }
    // An empty network namespace does not block Unix socket files, so their folders are hidden.
    if purpose == (Purpose::Process { is_offline: true }) {
        let folders = stack.info().socket_folders.values();
        mounts.extend(folders.map(|folder| (folder.clone(), (Access::Deny, FileKind::Directory))));
    }
    Ok(mounts)
}

/// Derives the confined view. Denied paths take two steps, because an allowed path inside a hidden folder
/// needs its mount point before that folder becomes read-only.
async fn derive(
    base: &View,
    rules: &Rules,
    mounts: &Mounts,
    purpose: Purpose,
) -> std::result::Result<View, sandtest_sandbox::Error> {
    let from_base = |path: &PathBuf| Mount::new(path, MountSource::Base(path.clone()));
    let restricted = |(path, &(access, _)): (&PathBuf, &(Access, FileKind))| Mount {
        read_only: access != Access::Write,
        ..from_base(path)
    };
    let restrict = Derive {
        read_only: rules.access(Path::new("/")) != Access::Write,
        mounts: mounts.iter().map(restricted).collect(),
        offline: purpose == (Purpose::Process { is_offline: true }),
        ..Derive::default()
    };
    if mounts.values().all(|&(access, _)| access != Access::Deny) {
        return base.derive(&restrict).await;
    }
    let shown = mounts.iter().map(|(path, mount)| match mount {
        (Access::Deny, FileKind::Directory) => Mount::new(path, MountSource::Memory(None)),
        (Access::Deny, _) => Mount::new(path, MountSource::EmptyFile),
        _ => from_base(path),
    });
    let hiding = base.derive(&Derive { mounts: shown.collect(), ..Derive::default() }).await?;
    let view = hiding.derive(&restrict).await;
    hiding.release().await?;
    view
}
