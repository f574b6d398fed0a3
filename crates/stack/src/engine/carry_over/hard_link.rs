//! Copies a layer that may still be mounted, by hard-linking its files.
//!
//! A process that still runs in an earlier view therefore writes to the same file that the new view has.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, FileType, Mode, OFlags, XattrFlags};
use sandtest_store::if_present;
use sandtest_store::unpack::{OPAQUE, is_opaque};

const OWNER_ACCESS: u32 = 0o700;

/// Builds a copy. Its folders stay writable until [`Self::finish`] is called.
#[derive(Default)]
pub(super) struct Linker {
    /// The copy's folders, outermost first, each with the metadata of its original.
    folders: Vec<(PathBuf, Metadata)>,
}

impl Linker {
    /// Adds to `copy` what was written in the folder `original` from `since` on.
    pub fn link(&mut self, original: &Path, copy: &Path, since: SystemTime) -> io::Result<()> {
        // A sandbox could swap the folder for a link to the host's files, so it is held by descriptor.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Some(held) =
            if_present(rustix::fs::open(original, flags, Mode::empty()).map_err(io::Error::from))?
        else {
            return Ok(());
        };
        let original = PathBuf::from(format!("/proc/self/fd/{}/.", held.as_raw_fd()));
        let (folder, metadata) = (original.components().as_path(), File::from(held.try_clone()?).metadata()?);
        let is_unreadable = metadata.mode() & 0o500 != 0o500;
        if is_unreadable {
            fs::set_permissions(folder, Permissions::from_mode(metadata.mode() | OWNER_ACCESS))?;
        }
        let linked = self.link_folder(&original, &metadata, copy, since);
        if is_unreadable {
            fs::set_permissions(folder, metadata.permissions())?;
        }
        linked
    }

    /// Sets each folder's mode and modification time to those of its original.
    pub fn finish(self) -> io::Result<()> {
        for (path, original) in self.folders.into_iter().rev() {
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let folder = File::open(path)?;
                folder.set_modified(original.modified()?)?;
                folder.set_permissions(original.permissions())?;
            }
        }
        Ok(())
    }

    fn link_folder(
        &mut self,
        original: &Path,
        metadata: &Metadata,
        copy: &Path,
        mut since: SystemTime,
    ) -> io::Result<()> {
        match if_present(copy.symlink_metadata())? {
            Some(existing) if existing.is_dir() => {}
            None if written_at(metadata) >= since => {
                fs::create_dir(copy)?;
                if is_opaque(original)? {
                    rustix::fs::lsetxattr(copy, OPAQUE.0, OPAQUE.1, XattrFlags::empty())?;
                }
                self.folders.push((copy.to_owned(), metadata.clone()));
                since = SystemTime::UNIX_EPOCH;
            }
            _ => return Ok(()),
        }
        let has_new_names = changed_at(metadata) >= since;
        for entry in fs::read_dir(original)? {
            let entry = entry?;
            let copy = copy.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                self.link(&entry.path(), &copy, since)?;
            } else if has_new_names {
                if_present(link_file(&entry.path(), &copy, since))?;
            }
        }
        Ok(())
    }
}

fn link_file(original: &Path, copy: &Path, since: SystemTime) -> io::Result<()> {
    let metadata = original.symlink_metadata()?;
    if written_at(&metadata) < since {
        return Ok(());
    }
    match if_present(copy.symlink_metadata())? {
        Some(other)
            if other.is_dir() || (!is_whiteout(&other) && written_at(&other) >= written_at(&metadata)) =>
        {
            return Ok(());
        }
        Some(_) => fs::remove_file(copy)?,
        None => {}
    }
    // The kernel's whiteouts are all links to one inode, which would run out of links.
    if is_whiteout(&metadata) { create_whiteout(copy) } else { fs::hard_link(original, copy) }
}

pub(super) fn create_whiteout(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}

pub(super) fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

/// When a file came into its layer, and so began to hide the one beneath.
pub(super) fn written_at(metadata: &Metadata) -> SystemTime {
    metadata.created().or_else(|_| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// When a file's contents or metadata last changed. Unlike the modification time, no tool can set this back.
pub(super) fn changed_at(metadata: &Metadata) -> SystemTime {
    let (seconds, nanos) = (metadata.ctime().try_into(), metadata.ctime_nsec().try_into());
    SystemTime::UNIX_EPOCH + std::time::Duration::new(seconds.unwrap_or(0), nanos.unwrap_or(0))
}
