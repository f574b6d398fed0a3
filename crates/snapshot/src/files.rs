//! Saving and restoring the folder that holds a sandbox's writes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use walkdir::WalkDir;

use crate::Result;
use crate::data::{self, DataWriter};
use crate::error::Context;
use crate::image::{EntryKind, FileEntry, Metadata};

/// The kernel's limit for the value of an extended attribute, and for the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// Saves all that is in `folder`, apart from what is mounted there.
pub(crate) fn save(folder: &Path, data: &mut DataWriter<'_>) -> Result<Vec<FileEntry>> {
    let device = fs::metadata(folder).context(format_args!("read {}", folder.display()))?.dev();
    let is_mounted = |entry: &walkdir::DirEntry| entry.metadata().is_ok_and(|found| found.dev() != device);
    let (mut entries, mut first_names) = (Vec::new(), HashMap::new());
    for found in WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| !is_mounted(entry)) {
        let path = found.context("list the sandbox's files")?.into_path();
        let entry = save_entry(folder, &path, &mut first_names, data);
        entries.push(entry.context(format_args!("save {}", path.display()))?);
    }
    Ok(entries)
}

fn save_entry(
    folder: &Path,
    path: &Path,
    first_names: &mut HashMap<u64, OsString>,
    data: &mut DataWriter<'_>,
) -> io::Result<FileEntry> {
    let relative = OsString::from(path.strip_prefix(folder).map_err(io::Error::other)?);
    let found = fs::symlink_metadata(path)?;
    let kind = match first_names.entry(found.ino()) {
        Entry::Occupied(first) => EntryKind::HardLink(first.get().clone()),
        Entry::Vacant(first) => {
            first.insert(relative.clone());
            match FileType::from_raw_mode(found.mode()) {
                FileType::Directory => EntryKind::Folder,
                FileType::Symlink => EntryKind::SymbolicLink(fs::read_link(path)?.into()),
                FileType::RegularFile => {
                    EntryKind::File { size: found.len(), contents: data.add_file(&File::open(path)?)? }
                }
                _ => EntryKind::Node,
            }
        }
    };
    Ok(FileEntry { path: relative, kind, metadata: Metadata::of(&found), attributes: attributes(path)? })
}

/// overlayfs marks a folder that hides the lower layers with one of these.
fn attributes(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
    rustix::fs::llistxattr(path, rustix::buffer::spare_capacity(&mut names))?;
    // Security modules label new files themselves.
    let is_saved = |name: &&[u8]| !name.is_empty() && !name.starts_with(b"security.selinux");
    let read = |name: &[u8]| {
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
        rustix::fs::lgetxattr(path, name, rustix::buffer::spare_capacity(&mut value))?;
        Ok((name.to_vec(), value.as_slice().to_vec()))
    };
    names.split(|&byte| byte == 0).filter(is_saved).map(read).collect()
}

/// Writes the entries into `folder`, which may already have the folders and links that every sandbox has.
pub(crate) fn restore(folder: &Path, entries: &[FileEntry], data: &File) -> Result<()> {
    let action = |entry: &FileEntry| format!("restore {}", entry.path.display());
    for entry in entries {
        create(folder, entry, data).or_else(|error| Err(error).context(action(entry)))?;
    }
    // Adding to a folder changes its time, so that is set once it is complete.
    for entry in entries {
        entry.metadata.apply(&folder.join(&entry.path)).or_else(|error| Err(error).context(action(entry)))?;
    }
    Ok(())
}

fn create(folder: &Path, entry: &FileEntry, data: &File) -> io::Result<()> {
    let path = folder.join(&entry.path);
    let unless_present = |created: io::Result<()>| match created {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created,
    };
    match &entry.kind {
        EntryKind::Folder => unless_present(fs::create_dir(&path))?,
        EntryKind::SymbolicLink(target) => unless_present(std::os::unix::fs::symlink(target, &path))?,
        EntryKind::HardLink(first) => fs::hard_link(folder.join(first), &path)?,
        EntryKind::File { size, contents } => data::fill(&File::create_new(&path)?, *size, contents, data)?,
        EntryKind::Node => {
            rustix::fs::mknodat(CWD, &path, FileType::from_raw_mode(entry.metadata.mode), Mode::empty(), 0)?;
        }
    }
    for (name, value) in &entry.attributes {
        rustix::fs::lsetxattr(&path, name.as_slice(), value, XattrFlags::empty())?;
    }
    Ok(())
}

impl Metadata {
    pub fn of(found: &fs::Metadata) -> Self {
        Self {
            mode: found.mode(),
            owner: (found.uid(), found.gid()),
            accessed: (found.atime(), found.atime_nsec()),
            modified: (found.mtime(), found.mtime_nsec()),
        }
    }

    pub fn times(&self) -> Timestamps {
        let time = |(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec };
        Timestamps { last_access: time(self.accessed), last_modification: time(self.modified) }
    }

    fn apply(&self, path: &Path) -> io::Result<()> {
        let (user, group) = self.owner;
        if (user, group) != (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()) {
            std::os::unix::fs::lchown(path, Some(user), Some(group))?;
        }
        if FileType::from_raw_mode(self.mode) != FileType::Symlink {
            fs::set_permissions(path, Permissions::from_mode(self.mode))?;
        }
        Ok(rustix::fs::utimensat(CWD, path, &self.times(), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_folder_comes_back_with_its_links_holes_modes_and_times() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (from, to, data) = (from.path(), to.path(), tempfile::tempfile().unwrap());
        fs::create_dir(from.join("folder")).unwrap();
        let sparse = File::create(from.join("folder/sparse")).unwrap();
        sparse.write_all_at(b"start", 0).and_then(|()| sparse.write_all_at(b"end", 5 << 20)).unwrap();
        sparse.set_permissions(Permissions::from_mode(0o640)).unwrap();
        fs::hard_link(from.join("folder/sparse"), from.join("twin")).unwrap();
        std::os::unix::fs::symlink("/nowhere", from.join("link")).unwrap();

        let entries = save(from, &mut DataWriter::new(&data).unwrap()).unwrap();
        restore(to, &entries, &data).unwrap();
        assert!(data.metadata().unwrap().len() < 1 << 20);
        assert_eq!(fs::read(to.join("twin")).unwrap(), fs::read(from.join("twin")).unwrap());
        assert_eq!(fs::read_link(to.join("link")).unwrap(), Path::new("/nowhere"));
        for name in ["folder", "folder/sparse", "link"] {
            let [was, is] = [from, to].map(|root| fs::symlink_metadata(root.join(name)).unwrap());
            assert_eq!(
                (is.mode(), is.nlink(), is.modified().ok()),
                (was.mode(), was.nlink(), was.modified().ok())
            );
        }
    }
}
