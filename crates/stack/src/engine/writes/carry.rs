//! Carries what was written in the project over to a new layer, which lies over the checkout as it is now.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sandtest_sandbox::{Layer, MountSource, Writes};
use sandtest_store::unpack::Merged;
use sandtest_store::{if_present, remove_tree};

use super::baseline::Baseline;
use super::link::{Linker, changed, written};
use super::reconcile::Reconciler;
use super::{WriteLayers, numbers};
use crate::engine::mount_plan::MountPlan;
use crate::project::Project;
use crate::wait::blocking;
use crate::{Error, Result};

/// A layer has this name until it is whole.
const DRAFT: &str = "draft";
const BACKUPS: &str = "overridden";
const PATHS_SHOWN: usize = 10;

impl WriteLayers {
    /// Moves on to a layer with all that was written so far, except where the checkout has changed since.
    /// Returns a warning that names those files.
    pub(in crate::engine) async fn carry_over(
        &mut self,
        mount_plan: &Arc<MountPlan>,
    ) -> Result<Option<String>> {
        let (Some(folder), Some(project)) = (self.kept_in.clone(), mount_plan.prepared.project.clone())
        else {
            return Ok(None);
        };
        let (mount_plan, number) = (mount_plan.clone(), self.number);
        let warning = blocking(move || Carry { folder, number, mount_plan, project }.run()).await?;
        self.number += 1;
        Ok(warning)
    }

    /// Does the same for a stack that starts, and leaves the warning in the mount plan.
    pub(in crate::engine) async fn resume_over(&mut self, mount_plan: &Arc<MountPlan>) -> Result<()> {
        *mount_plan.overridden.lock() = self.carry_over(mount_plan).await?;
        self.remove_earlier()
    }
}

struct Carry {
    /// The folder of the numbered layers.
    folder: PathBuf,
    /// That of the current layer.
    number: u64,
    mount_plan: Arc<MountPlan>,
    project: Arc<Project>,
}

impl Carry {
    fn run(&self) -> Result<Option<String>> {
        let (current, draft) = (self.layer(self.number), self.folder.join(DRAFT));
        let backup = self.folder.with_file_name(BACKUPS).join(self.number.to_string());
        let (before, now) =
            (Baseline::read(&current)?, Baseline::take(&self.project, &self.mount_plan.resolved.store)?);
        let earlier =
            Vec::from_iter(numbers(&self.folder)?.into_iter().filter(|&number| number < self.number));
        let build = || {
            remove_tree(&draft).and(remove_tree(&backup))?;
            fs::create_dir_all(&draft)?;
            let linker = self.link(&earlier, &draft)?;
            let mut overridden = self.reconcile_project(&draft, &backup, &before, &now)?;
            overridden.extend(self.reconcile_mounts(&draft, &backup)?);
            linker.finish().map(|()| overridden)
        };
        let overridden = build().map_err(Error::io("keep the writes in", &current))?;
        now.write(&draft)?;
        fs::rename(&draft, self.layer(self.number + 1)).map_err(Error::io("rename", &draft))?;
        Ok(warning(&overridden, &backup))
    }

    fn layer(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// A service or shell that outlived a restart still writes to an `earlier` layer.
    fn link(&self, earlier: &[u64], draft: &Path) -> io::Result<Linker> {
        let mut linker = Linker::default();
        let Some(current) = if_present(self.layer(self.number).metadata())? else { return Ok(linker) };
        let earlier = earlier.iter().map(|&number| (number, written(&current)));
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
        before: &Baseline,
        now: &Baseline,
    ) -> io::Result<Vec<PathBuf>> {
        let Project { root, hidden, .. } = &*self.project;
        let (original, copy) = (Layer::at(self.layer(self.number)).project(), Layer::at(draft).project());
        let set_up = self
            .mount_plan
            .prepared
            .layers(&self.mount_plan.resolved)
            .into_iter()
            .map(|layer| layer.project());
        let below: Vec<_> = [root.clone()].into_iter().chain(set_up).collect();
        let overridden = Vec::new();
        reconcile(
            Reconciler { original: &original, copy: &copy, backup, before, now, hidden, overridden },
            &below,
        )
    }

    /// These are set-up's folders in a shared checkout, and the repository of a worktree.
    fn reconcile_mounts(&self, draft: &Path, backup: &Path) -> io::Result<Vec<PathBuf>> {
        let (current, draft) = (Layer::at(self.layer(self.number)), Layer::at(draft));
        let (unknown, mut overridden) = (Baseline::default(), Vec::new());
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

/// `below` comes lowest first.
fn reconcile(mut reconciler: Reconciler<'_>, below: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    if let Some(bottom) = below.first()
        && reconciler.copy.exists()
    {
        let merged = Merged::root(below.iter().filter(|folder| folder.exists()).map(PathBuf::as_path));
        reconciler.folder(Path::new(""), &merged, changed(&bottom.metadata()?))?;
    }
    Ok(reconciler.overridden)
}

fn warning(overridden: &[PathBuf], backup: &Path) -> Option<String> {
    let names = overridden.iter().take(PATHS_SHOWN).map(|path| path.display().to_string());
    let mut names = sandtest_spec::escape_controls(&names.collect::<Vec<_>>().join(", ")).into_owned();
    match overridden.len().checked_sub(PATHS_SHOWN) {
        _ if overridden.is_empty() => return None,
        Some(more @ 1..) => names = format!("{names} and {more} more"),
        _ => {}
    }
    let warning = format!("the checkout wins over what was written inside, since it changed later: {names}");
    Some(match backup.exists() {
        true => format!("{warning}; the stack's versions are in {}", backup.display()),
        false => warning,
    })
}
