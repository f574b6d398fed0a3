//! Mounting layers with overlayfs.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string,
    fsmount, fsopen,
};
use sandtest_wire::agent::{Context, Fault, Lower, Overlay, UNPRIVILEGED_ID, Upper};

use super::mounts::open_path;
use super::{Stage, generated};
use crate::sys;

/// The most that `fsconfig` takes as one value.
const MAX_OPTION_BYTES: usize = 255;

/// Returns the overlay as a mount that is attached nowhere yet.
pub(super) fn mount(stage: &Stage, overlay: &Overlay, target: &Path) -> Result<OwnedFd, Fault> {
    let action = || format!("mount an overlay at {}", target.display());
    let lower = lower_folders(stage, overlay).context(action())?;
    let upper = overlay
        .upper
        .as_ref()
        .map(|upper| upper_folders(stage, upper, &lower))
        .transpose()
        .context(action())?;
    let open = |folder: &PathBuf| open_path(folder).context(format_args!("open {}", folder.display()));
    let lower = lower.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let upper = upper.iter().flatten().map(open).collect::<Result<Vec<_>, _>>()?;
    configure(&lower, &upper, overlay.public_only).context(action())
}

/// Writes the generated layers, and returns all layers as folders, topmost first.
fn lower_folders(stage: &Stage, overlay: &Overlay) -> io::Result<Vec<PathBuf>> {
    // The kernel wants two layers at least; more empty ones would only slow every look-up.
    let mut fillers = 2_usize.saturating_sub(
        overlay.upper.iter().len() + overlay.lower.iter().filter(|layer| !is_empty(layer)).count(),
    );
    let mut folders = Vec::new();
    for layer in overlay.lower.iter().rev() {
        if is_empty(layer) {
            let Some(left) = fillers.checked_sub(1) else { continue };
            fillers = left;
        }
        let folder = match layer {
            Lower::Folder(folder) => folder.clone(),
            Lower::Generated(entries) => match stage.memory_path(folders.len()) {
                restored if restored.exists() => restored,
                new => generated::write(new, entries, &folders)?,
            },
        };
        folders.insert(0, folder);
    }
    Ok(folders)
}

fn is_empty(layer: &Lower) -> bool {
    matches!(layer, Lower::Generated(entries) if entries.is_empty())
}

/// Prepares the folder for changes and the kernel's working folder.
fn upper_folders(stage: &Stage, upper: &Upper, lower: &[PathBuf]) -> io::Result<[PathBuf; 2]> {
    let [changes, work] = match upper {
        Upper::Scratch => [stage.scratch_path("changes"), stage.scratch_path("work")],
        Upper::Folder { changes, work } => [changes.clone(), work.clone()],
    };
    if !changes.exists() {
        fs::create_dir_all(&changes)?;
        // The top layer's root gives the mount its mode, which Postgres, for one, checks.
        generated::copy_mode(&changes, Path::new(""), lower)?;
    }
    // An earlier `volatile` mount leaves a mark here that refuses the next.
    if work.exists() {
        fs::remove_dir_all(&work)?;
    }
    fs::create_dir_all(&work)?;
    Ok([changes, work])
}

fn configure(lower: &[OwnedFd], upper: &[OwnedFd], public_only: bool) -> io::Result<OwnedFd> {
    // Naming layers by descriptor keeps the options short, and free of characters that need escaping.
    std::env::set_current_dir("/proc/self/fd")?;
    let name = |folder: &OwnedFd| folder.as_raw_fd().to_string();
    let overlay = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let names: Vec<_> = lower.iter().map(name).collect();
    match names.join(":") {
        joined if joined.len() <= MAX_OPTION_BYTES => fsconfig_set_string(&overlay, "lowerdir", joined)?,
        // This form needs Linux 6.8.
        _ => names.iter().try_for_each(|name| fsconfig_set_string(&overlay, "lowerdir+", name))?,
    }
    if let [changes, work] = upper {
        fsconfig_set_string(&overlay, "upperdir", name(changes))?;
        fsconfig_set_string(&overlay, "workdir", name(work))?;
        // Otherwise unmounting would flush the whole disk.
        fsconfig_set_flag(&overlay, "volatile")?;
    }
    fsconfig_set_flag(&overlay, "userxattr")?;
    // The kernel reads the layers as whoever created the overlay.
    let create = || fsconfig_create(&overlay);
    if public_only { sys::with_file_identity(UNPRIVILEGED_ID, create) } else { create() }?;
    Ok(fsmount(&overlay, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}
