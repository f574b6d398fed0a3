//! Finishes a step's layer, so that it can be mounted over later versions of the project.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use sandtest_store::remove_tree;
use sandtest_store::unpack::{OPAQUE, is_opaque};

use crate::project::Listing;

/// Marks the folders that the step created as opaque, so that the host's own `.venv` does not show
/// through the step's. Returns the outermost paths at which the layer now hides the project.
pub(super) fn seal(layer: &Path, project: &Listing, earlier: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    // A step that runs `git status` rewrites the index, which must not outlive the next commit.
    remove_tree(&layer.join(".git"))?;
    let mut shadows = Vec::new();
    let mut merged = vec![PathBuf::new()];
    while let Some(folder) = merged.pop() {
        for entry in fs::read_dir(layer.join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            // The opaque attribute cannot be read if the step has made the folder unreadable.
            if !entry.file_type()?.is_dir() || is_opaque(&entry.path()).unwrap_or(false) {
                shadows.push(path);
            } else if project.has_folder(&path) || earlier.iter().any(|layer| is_folder(&layer.join(&path))) {
                merged.push(path);
            } else {
                make_opaque(&entry.path())?;
                shadows.push(path);
            }
        }
    }
    shadows.sort_unstable();
    Ok(shadows)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    // Setting an attribute needs write permission, which the step may have removed.
    let mode = folder.metadata()?.mode();
    fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o200))?;
    rustix::fs::lsetxattr(folder, OPAQUE.0, OPAQUE.1, XattrFlags::empty())?;
    fs::set_permissions(folder, fs::Permissions::from_mode(mode))
}
