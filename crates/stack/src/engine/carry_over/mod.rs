//! Carries the sandbox's writes in the project over to a new layer, to be mounted over the current checkout.

mod checkout;
mod hard_link;
mod reconcile;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sandtest_sandbox::{Layer, MountSource, Writes};
use sandtest_store::unpack::Merged;
use sandtest_store::{if_present, remove_tree};

use self::checkout::CheckoutHashes;
use self::hard_link::{Linker, changed_at, written_at};
use self::reconcile::Reconciler;
use super::mount_plan::MountPlan;
use crate::project::Project;
use crate::wait::blocking;
use crate::write_layers::{WriteLayers, layer_numbers};
use crate::{Error, Result};

/// The name of a layer until it is complete.
const DRAFT: &str = "draft";
const BACKUPS: &str = "overridden";
const PATHS_SHOWN: usize = 10;

impl WriteLayers {
    /// Switches to a new layer that has all the writes so far, except those to files that have changed in the
    /// checkout since. Returns a warning that names those files.
    pub(super) async fn carry_over(&mut self, mount_plan: &Arc<MountPlan>) -> Result<Option<String>> {
        let (Some(folder), Some(project)) = (self.folder.clone(), mount_plan.prepared.project.clone()) else {
            return Ok(None);
        };
        // The work below can outlive a start that fails, and must not bring that stack's removed folder back.
        fs::create_dir_all(&folder).map_err(Error::io("create", &folder))?;
        let (mount_plan, number) = (mount_plan.clone(), self.number);
        let warning = blocking(move || CarryOver { folder, number, mount_plan, project }.run()).await?;
        self.number += 1;
        Ok(warning)
    }

    /// Calls [`Self::carry_over`] for a stack that is starting, and leaves the warning in the mount plan.
    pub(super) async fn resume_over(&mut self, mount_plan: &Arc<MountPlan>) -> Result<()> {
        *mount_plan.overridden.lock() = self.carry_over(mount_plan).await?;
        self.remove_earlier()
    }
}

struct CarryOver {
    /// The folder of the numbered layers.
    folder: PathBuf,
    /// The number of the current layer.
    number: u64,
    mount_plan: Arc<MountPlan>,
    project: Arc<Project>,
}

impl CarryOver {
    fn run(&self) -> Result<Option<String>> {
        let (current, draft) = (self.layer(self.number), self.folder.join(DRAFT));
        let backup = self.folder.with_file_name(BACKUPS).join(self.number.to_string());
        let (before, now) = (
            CheckoutHashes::read(&current)?,
            CheckoutHashes::take(&self.project, &self.mount_plan.resolved.store)?,
        );
        let earlier =
            Vec::from_iter(layer_numbers(&self.folder)?.into_iter().filter(|&number| number < self.number));
        let build = || {
            remove_tree(&draft)?;
            remove_tree(&backup)?;
            fs::create_dir(&draft)?;
            let linker = self.link(&earlier, &draft)?;
            let mut overridden = self.reconcile_project(&draft, &backup, &before, &now)?;
            overridden.extend(self.reconcile_mounts(&draft, &backup)?);
            linker.finish()?;
            Ok(overridden)
        };
        let overridden = build().map_err(Error::io("keep the writes in", &current))?;
        now.write(&draft)?;
        fs::rename(&draft, self.layer(self.number + 1)).map_err(Error::io("rename", &draft))?;
        Ok(warning(&overridden, backup.exists().then_some(&backup)))
    }

    fn layer(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// Links the current layer's files into `draft`, and the recent files of the `earlier` layers, to which a
    /// service or shell that outlived a restart still writes.
    fn link(&self, earlier: &[u64], draft: &Path) -> io::Result<Linker> {
        let mut linker = Linker::default();
        let Some(current) = if_present(self.layer(self.number).metadata())? else { return Ok(linker) };
        let earlier = earlier.iter().map(|&number| (number, written_at(&current)));
        for (number, since) in [(self.number, SystemTime::UNIX_EPOCH)].into_iter().chain(earlier) {
            let layer = self.layer(number);
            for part in fs::read_dir(&layer)? {
                let part = part?;
                if part.file_type()?.is_dir() && part.path() != Layer::at(&layer).work() {
                    linker.link(&part.path(), &draft.join(part.file_name()), since)?;
                }
            }
        }
        Ok(linker)
    }

    fn reconcile_project(
        &self,
        draft: &Path,
        backup: &Path,
        before: &CheckoutHashes,
        now: &CheckoutHashes,
    ) -> io::Result<Vec<PathBuf>> {
        let Project { root, hidden, .. } = &*self.project;
        let (original, copy) = (Layer::at(self.layer(self.number)).project(), Layer::at(draft).project());
        let setup = self
            .mount_plan
            .prepared
            .layers(&self.mount_plan.resolved)
            .into_iter()
            .map(|layer| layer.project());
        let below: Vec<_> = [root.clone()].into_iter().chain(setup).collect();
        let overridden = Vec::new();
        reconcile(
            Reconciler { original: &original, copy: &copy, backup, before, now, hidden, overridden },
            &below,
        )
    }

    /// Reconciles the private mounts: set-up's folders in a shared checkout, and the repository of a
    /// worktree.
    fn reconcile_mounts(&self, draft: &Path, backup: &Path) -> io::Result<Vec<PathBuf>> {
        let (current, draft) = (Layer::at(self.layer(self.number)), Layer::at(draft));
        let (unknown, mut overridden) = (CheckoutHashes::default(), Vec::new());
        for mount in self.mount_plan.view(Writes::Discard, Writes::Keep(draft.clone())).mounts {
            let MountSource::Private(below, Writes::Keep(_)) = &mount.source else { continue };
            let shown = mount.target.strip_prefix(&self.project.root).unwrap_or(&mount.target);
            let reconciler = Reconciler {
                original: &current.mounted_at(&mount.target),
                copy: &draft.mounted_at(&mount.target),
                backup: &backup.join(shown.strip_prefix("/").unwrap_or(shown)),
                before: &unknown,
                now: &unknown,
                hidden: &[],
                overridden: Vec::new(),
            };
            overridden.extend(reconcile(reconciler, below)?.iter().map(|path| shown.join(path)));
        }
        Ok(overridden)
    }
}

/// `below` lists the overlay's lower folders, lowest first.
fn reconcile(mut reconciler: Reconciler<'_>, below: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    if let Some(bottom) = below.first()
        && reconciler.copy.exists()
    {
        let merged = Merged::root(below.iter().filter(|folder| folder.exists()).map(PathBuf::as_path));
        reconciler.folder(Path::new(""), &merged, changed_at(&bottom.metadata()?))?;
    }
    Ok(reconciler.overridden)
}

pub(super) fn warning(overridden: &[PathBuf], backup: Option<&Path>) -> Option<String> {
    if overridden.is_empty() {
        return None;
    }
    let names = overridden.iter().take(PATHS_SHOWN).map(|path| path.display().to_string());
    let mut names = sandtest_spec::escape_controls(&names.collect::<Vec<_>>().join(", ")).into_owned();
    if overridden.len() > PATHS_SHOWN {
        let more = overridden.len() - PATHS_SHOWN;
        names = format!("{names} and {more} more");
    }
    let warning = format!("the checkout wins over what was written inside, since it changed later: {names}");
    if let Some(backup) = backup {
        Some(format!("{warning}; the stack's versions are in {}", backup.display()))
    } else {
        Some(warning)
    }
}
