//! Applies a plan, on a thread of its own.
//!
//! Sources are opened first, while the host's files are in sight. Targets are resolved only after the
//! thread has moved into the view, so that no link in an image or a project can lead a mount astray.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FileType;
use rustix::mount::{MountAttrFlags, UnmountFlags};
use sandtest_wire::agent::{Attachment, Context, Fault, Source, Step, ViewPlan};

use super::mounts::{attach, copy_tree, open_or_create, open_path, tmpfs};
use super::{Stage, View, enter, overlay, unshare_mounts};
use crate::sys;

/// From this many mounts on, a second thread pays for itself.
const PARALLEL_THRESHOLD: usize = 8;

pub(super) fn build(stage: &Stage, base: Option<&View>, plan: &ViewPlan) -> Result<View, Fault> {
    let network = if plan.offline {
        let network = sys::unshare_network().and_then(|()| File::open("/proc/thread-self/ns/net"));
        Some(Arc::new(network.context("create an empty network")?))
    } else {
        base.and_then(|base| base.network.clone())
    };
    let attachments: Vec<&Attachment> = plan
        .steps
        .iter()
        .filter_map(|step| if let Step::Mount(attachment) = step { Some(attachment) } else { None })
        .collect();
    let mut trees = open_all_outside(stage, &attachments)?;
    if let Some(base) = base {
        enter(&base.mounts)?;
        for (attachment, tree) in attachments.iter().zip(&mut trees) {
            if let Source::Base(path) = &attachment.source {
                *tree = Some(copy_tree(path).context(format_args!("find {}", path.display()))?);
            }
        }
    }
    let mounts = unshare_mounts()?;
    let mut trees = trees.into_iter();
    for (index, step) in plan.steps.iter().enumerate() {
        match step {
            Step::FreezeAll => freeze().context("make the view read-only")?,
            Step::Mount(attachment) => {
                let action = || format!("mount {}", attachment.target.display());
                let tree =
                    trees.next().flatten().ok_or_else(|| Fault::new(action(), "there is no base view"))?;
                place(&tree, attachment, index == 0 && base.is_none()).context(action())?;
            }
        }
    }
    View::new(mounts, network, plan.clone())
}

/// Mounting overlays is most of the work, so a second thread takes half of a long list.
fn open_all_outside(stage: &Stage, attachments: &[&Attachment]) -> Result<Vec<Option<OwnedFd>>, Fault> {
    let open = |part: Range<usize>| -> Result<Vec<_>, Fault> {
        part.map(|index| open_outside(&stage.for_mount(index), attachments[index])).collect()
    };
    if attachments.len() < PARALLEL_THRESHOLD {
        return open(0..attachments.len());
    }
    let (ours, theirs) = (0..attachments.len() / 2, attachments.len() / 2..attachments.len());
    std::thread::scope(|scope| {
        // This thread could not change its mount namespace later if the helper still shared its root.
        let help = || sys::unshare_directories().context("detach a thread").and_then(|()| open(theirs));
        let helper = std::thread::Builder::new().spawn_scoped(scope, help).context("start a thread")?;
        let mut trees = open(ours)?;
        trees.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        Ok(trees)
    })
}

/// The source as a mount that is attached nowhere yet. One that is in the base view is left for later.
fn open_outside(stage: &Stage, attachment: &Attachment) -> Result<Option<OwnedFd>, Fault> {
    let target = attachment.target.display();
    let copy = |path: &Path| copy_tree(path).context(format_args!("mount {} at {target}", path.display()));
    Ok(Some(match &attachment.source {
        Source::Base(_) => return Ok(None),
        Source::Overlay(layers) => overlay::mount(stage, layers, &attachment.target)?,
        Source::Host(path) | Source::Device(path) => copy(path)?,
        Source::Shared(name) => copy(&Stage::shared(name)?)?,
        Source::Proc => copy(&Stage::proc())?,
        Source::Dev => copy(&Stage::dev())?,
        Source::Sys => copy(&Stage::sys())?,
        Source::Memory(size) => tmpfs(*size).context(format_args!("mount a tmpfs at {target}"))?,
        Source::File(contents) => {
            let file = stage.memory_path("file");
            // A restored sandbox has it already.
            if !file.exists() {
                fs::write(&file, contents).context(format_args!("write {target}"))?;
            }
            copy(&file)?
        }
    }))
}

fn place(tree: &OwnedFd, attachment: &Attachment, as_root: bool) -> io::Result<()> {
    let mut restrictions = MountAttrFlags::MOUNT_ATTR_NOSUID;
    restrictions.set(MountAttrFlags::MOUNT_ATTR_NODEV, matches!(attachment.source, Source::Host(_)));
    restrictions.set(MountAttrFlags::MOUNT_ATTR_RDONLY, attachment.read_only);
    restrictions.set(MountAttrFlags::MOUNT_ATTR_NOEXEC, attachment.no_exec);
    sys::restrict_mounts(tree, restrictions)?;
    if as_root {
        attach(tree, open_path(Path::new("/"))?)?;
        rustix::process::fchdir(tree)?;
        rustix::process::pivot_root(".", ".")?;
        return Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?);
    }
    let is_folder = FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir();
    attach(tree, open_or_create(&attachment.target, is_folder)?)
}

/// Makes every mount read-only except `/proc` and `/dev`, which processes must still be able to write to.
fn freeze() -> io::Result<()> {
    let kept = ["/proc", "/dev"].map(Path::new).map(|path| (path, copy_tree(path)));
    sys::restrict_mounts(open_path(Path::new("/"))?, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    kept.into_iter().try_for_each(|(path, tree)| {
        let tree = tree?;
        rustix::mount::unmount(path, UnmountFlags::DETACH)?;
        attach(&tree, open_path(path)?)
    })
}
