//! Layers whose entries are listed in the plan itself.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use sandtest_wire::agent::Entry;

/// Writes `entries` into the new folder `layer`, which will lie over `below`.
pub(super) fn write(layer: PathBuf, entries: &[(PathBuf, Entry)], below: &[PathBuf]) -> io::Result<PathBuf> {
    fs::create_dir(&layer)?;
    copy_mode(&layer, Path::new(""), below)?;
    for (relative, entry) in entries {
        if !relative.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other(format!("{} is not a plain path", relative.display())));
        }
        if !create_parents(&layer, relative, below)? {
            continue;
        }
        let path = layer.join(relative);
        match (entry, fs::symlink_metadata(&path)) {
            (Entry::Folder(mode), Err(_)) => {
                fs::create_dir(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(*mode))?;
            }
            (Entry::Text(text), Err(_)) => fs::write(&path, text)?,
            (Entry::Link(target), Err(_)) => symlink(target, &path)?,
            (Entry::Whiteout, existing) => {
                if existing.is_ok_and(|existing| existing.is_dir()) {
                    fs::remove_dir_all(&path)?;
                }
                if fs::symlink_metadata(&path).is_err() {
                    rustix::fs::mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), 0)?;
                }
            }
            (_, Ok(_)) => {}
        }
    }
    Ok(layer)
}

/// Returns false if an earlier entry, such as a hidden folder, stands in the way.
fn create_parents(layer: &Path, relative: &Path, below: &[PathBuf]) -> io::Result<bool> {
    let mut parent = PathBuf::new();
    for name in relative.parent().into_iter().flatten() {
        parent.push(name);
        let folder = layer.join(&parent);
        match fs::symlink_metadata(&folder) {
            Ok(existing) if existing.is_dir() => {}
            Ok(_) => return Ok(false),
            Err(_) => {
                fs::create_dir(&folder)?;
                copy_mode(&folder, &parent, below)?;
            }
        }
    }
    Ok(true)
}

/// Gives `folder` the mode that `relative` has in the topmost of the layers `below`, if any has it.
pub(super) fn copy_mode(folder: &Path, relative: &Path, below: &[PathBuf]) -> io::Result<()> {
    let existing = below.iter().find_map(|layer| fs::symlink_metadata(layer.join(relative)).ok());
    match existing {
        Some(existing) if existing.is_dir() => fs::set_permissions(folder, existing.permissions()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_keep_their_mode_and_links_are_never_written_through() {
        let root = tempfile::tempdir().unwrap();
        let (below, outside) = (root.path().join("below"), root.path().join("outside"));
        fs::create_dir_all(below.join("tmp")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::set_permissions(below.join("tmp"), Permissions::from_mode(0o1777)).unwrap();
        let text = || Entry::Text("x".into());
        let entries = [
            ("tmp/a".into(), text()),
            ("link".into(), Entry::Link(outside.clone())),
            ("link/b".into(), text()),
        ];
        let layer = write(root.path().join("layer"), &entries, &[below]).unwrap();
        assert_eq!(fs::metadata(layer.join("tmp")).unwrap().permissions().mode() & 0o7777, 0o1777);
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
        assert!(write(root.path().join("other"), &[("../c".into(), text())], &[]).is_err());
    }
}
