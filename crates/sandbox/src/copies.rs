//! Layers that overlayfs cannot use where they are, and which a copy in the store stands in for.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};
use sandtest_store::unpack::is_opaque;
use sandtest_store::{Store, blocking};
use sandtest_wire::agent::{Attachment, Entry, Lower, Source, Step, ViewPlan};
use tracing::{Instrument, debug_span};

use crate::backend::ViewRequest;
use crate::image::host::{self, HostMount};
use crate::{Error, MountSource, ProjectWrites};

/// The file systems through which a virtual machine sees its host's files, besides those of FUSE.
const SERVED: [&str; 6] = ["virtiofs", "9p", "fakeowner", "drvfs", "vboxsf", "prl_fs"];

/// Whether a file server holds `folder` or something in it. The kernel then hears of no edit that is made on the
/// server's side.
pub fn is_served(folder: &Path) -> bool {
    host::mounts().is_ok_and(|mounts| is_served_among(&mounts, folder))
}

fn is_served_among(mounts: &[HostMount], folder: &Path) -> bool {
    let around = mounts.iter().filter(|mount| folder.starts_with(&mount.point));
    let holder = around.max_by_key(|mount| mount.point.as_os_str().len());
    let mut involved =
        holder.into_iter().chain(mounts.iter().filter(|mount| mount.point.starts_with(folder)));
    involved.any(|HostMount { file_system, .. }| {
        file_system.starts_with("fuse") || SERVED.contains(&&**file_system)
    })
}

/// The kernel refuses a layer with a mount inside. It refuses a write to a file whose owner the sandbox does not
/// map, and file servers fail such writes in ways of their own.
fn needs_copy(mounts: &[HostMount], folder: &Path) -> bool {
    let caller = (geteuid().as_raw(), getegid().as_raw());
    folder.metadata().is_ok_and(|found| found.is_dir() && (found.uid(), found.gid()) != caller)
        || mounts.iter().any(|mount| mount.point.starts_with(folder) && mount.point != folder)
        || is_served_among(mounts, folder)
}

/// Has `plan` use an up-to-date copy of each of the user's folders that needs one.
pub(crate) async fn substitute(
    store: &Store,
    request: ViewRequest<'_>,
    mut plan: ViewPlan,
) -> Result<ViewPlan, Error> {
    let (project, mounts) = match request {
        ViewRequest::View(spec) => (&spec.project, &spec.mounts),
        ViewRequest::Derived(_, changes) => (&changes.project, &changes.mounts),
    };
    let project = project.iter().filter(|project| project.writes != ProjectWrites::Shared);
    let private = mounts.iter().flat_map(|mount| match &mount.source {
        MountSource::Private(folders, _) => folders.as_slice(),
        _ => &[],
    });
    let mut folders: Vec<PathBuf> = project.map(|project| &project.path).chain(private).cloned().collect();
    folders.retain(|folder| !folder.starts_with(store.cache_dir()) && !folder.starts_with(store.state_dir()));
    if !folders.is_empty() {
        let mounts = host::mounts()?;
        folders.retain(|folder| needs_copy(&mounts, folder));
    }
    if folders.is_empty() {
        return Ok(plan);
    }
    let store = store.clone();
    let copying = blocking(move || {
        for step in &mut plan.steps {
            if let Step::Mount(Attachment { source: Source::Overlay(overlay), .. }) = step
                && let Some((Lower::Folder(bottom), above)) = overlay.lower.split_last_mut()
                && overlay.upper.is_some()
                && folders.contains(bottom)
            {
                *bottom = store.copy_of(bottom, &covered_by(above))?;
            }
        }
        Ok(plan)
    });
    copying.instrument(debug_span!("copy project")).await
}

/// Tells the paths that these layers hide, such as a `.env`, or the host's `node_modules` beneath set-up's.
fn covered_by(layers: &[Lower]) -> impl Fn(&Path) -> bool {
    let (mut hidden, mut folders) = (HashSet::new(), Vec::new());
    for layer in layers {
        match layer {
            Lower::Folder(folder) => folders.push(folder),
            Lower::Generated(entries) => {
                hidden.extend(
                    entries.iter().filter(|(_, entry)| *entry == Entry::Whiteout).map(|(path, _)| &**path),
                );
            }
        }
    }
    move |path| {
        let replaces = |path: PathBuf| path.is_dir() && is_opaque(&path).unwrap_or(false);
        hidden.contains(path) || folders.iter().any(|layer| replaces(layer.join(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mount_and_those_inside_decide_what_is_served() {
        let mounts =
            [("/", "ext4"), ("/Users", "virtiofs"), ("/Users/disk", "ext4"), ("/p/data", "fuse.sshfs")];
        let mounts = mounts.map(|(point, file_system)| HostMount {
            root: "/".into(),
            point: point.into(),
            file_system: file_system.into(),
            options: String::new(),
        });
        let served =
            ["/Users/me", "/Users/disk/p", "/p", "/q"].map(|path| is_served_among(&mounts, path.as_ref()));
        assert_eq!(served, [true, false, true, false]);
    }
}
