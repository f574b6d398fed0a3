//! A view in which the kernel enforces a policy.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtest_sandbox::{CleanupGuard, Derive, FileKind, Files, Mount, MountSource, View};

use super::{Access, Rules, unenforceable};
use crate::rpc::{Error, Result};
use crate::server::Shared;

/// Every process needs these, whatever the policy says about the root.
const ALWAYS_THERE: [&str; 2] = ["dev", "proc"];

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
    placeholders: Vec<PathBuf>,
}

/// A path that exists, and what may be done with it.
type Mounts = BTreeMap<PathBuf, (Access, FileKind)>;

impl Confinement {
    pub async fn new(server: &Shared, base: &View, rules: &Rules, purpose: Purpose) -> Result<Self> {
        let (files, mut placeholders) = (base.files(), Vec::new());
        let built = async {
            let mounts = mounts(server, &files, rules, purpose, &mut placeholders).await?;
            derive(base, rules, &mounts, purpose).await.map_err(unenforceable)
        };
        match built.await {
            Ok(view) => Ok(Self { _guard: view.guard(), view, base: files, placeholders }),
            Err(error) => {
                server.placeholders.release(&files, placeholders).await;
                Err(error)
            }
        }
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Kills whatever still runs in it, and removes it.
    pub async fn end(self, server: &Shared) -> Result<()> {
        self.view.close(Duration::ZERO).await.map_err(Error::failed)?;
        server.placeholders.release(&self.base, self.placeholders).await;
        Ok(())
    }
}

async fn mounts(
    server: &Shared,
    files: &Files,
    rules: &Rules,
    purpose: Purpose,
    placeholders: &mut Vec<PathBuf>,
) -> Result<Mounts> {
    let mut mounts = Mounts::new();
    if rules.access(Path::new("/")) == Access::Deny {
        let entries = files.list("/").await?.into_iter();
        let hidden = entries.filter(|entry| {
            entry.metadata.kind != FileKind::Symlink && !ALWAYS_THERE.contains(&&*entry.name)
        });
        mounts.extend(
            hidden.map(|entry| (Path::new("/").join(entry.name), (Access::Deny, entry.metadata.kind))),
        );
    }
    for (path, rule) in &rules.0 {
        let Some(parent) = path.parent() else { continue };
        let is_protected = rules.access(parent) == Access::Write && rule.access != Access::Write;
        let create = is_protected && (rule.if_missing || purpose != Purpose::Files);
        server.placeholders.hold(files, path, create, placeholders).await?;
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
    // An empty network does not keep a process from a socket file.
    if purpose == (Purpose::Process { is_offline: true }) {
        let folders = server.stack.info().socket_folders.iter();
        mounts.extend(folders.map(|folder| (folder.clone(), (Access::Deny, FileKind::Directory))));
    }
    Ok(mounts)
}

/// Takes two steps, because what shows inside a hidden folder needs a place to be mounted on before
/// that folder becomes read-only.
async fn derive(
    base: &View,
    rules: &Rules,
    mounts: &Mounts,
    purpose: Purpose,
) -> std::result::Result<View, sandtest_sandbox::Error> {
    let again = |path: &PathBuf| Mount::new(path, MountSource::Base(path.clone()));
    let restricted = |(path, &(access, _)): (&PathBuf, &(Access, FileKind))| Mount {
        read_only: access != Access::Write,
        ..again(path)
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
        _ => again(path),
    });
    let hiding = base.derive(&Derive { mounts: shown.collect(), ..Derive::default() }).await?;
    let view = hiding.derive(&restrict).await;
    hiding.release().await.and(view)
}
