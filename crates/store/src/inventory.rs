//! Repairs an entry that has been archived and restored, as a CI cache is.
//!
//! Archivers drop the attributes and device files with which a layer hides what lies below it, apply
//! the umask, and round times. So each entry has a list of its files beside it, and the first use
//! of a copy puts back what the copy lacks.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, UTIME_OMIT, XattrFlags};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::entry::{DATA, is_pinned};
use crate::error::if_present;
use crate::file_hasher::stamp;
use crate::unpack::{OPAQUE, is_opaque};

const LIST: &str = "inventory.json";
/// Holds the inode and times that the list had when the entry was last known to be whole.
const CHECKED: &str = "checked";

/// A file, folder or link as it was published. Each folder comes before what it holds.
#[derive(Serialize, Deserialize)]
struct Item {
    path: Name,
    mode: u32,
    size: u64,
    modified: (i64, i64),
    is_opaque: bool,
}

/// A JSON string cannot hold every path.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(OsString),
}

/// Lists the files of a build that is about to be published.
pub(crate) fn write(build: &Path) -> io::Result<()> {
    let data = build.join(DATA);
    let items = WalkDir::new(&data).into_iter().map(|found| Item::read(&data, found?.path()));
    let items = match items.collect::<io::Result<Vec<_>>>() {
        // An archiver cannot read a folder without permissions either, so no copy of this entry can be complete.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
        items => Some(items?),
    };
    save(build, items.as_deref())
}

/// Marks a build whose files are going to change, so that any copy of it will do.
pub(crate) fn write_empty(build: &Path) -> io::Result<()> {
    save(build, Some(&[]))
}

fn save(build: &Path, items: Option<&[Item]>) -> io::Result<()> {
    let list = build.join(LIST);
    fs::write(&list, serde_json::to_vec(&items)?)?;
    fs::write(build.join(CHECKED), stamp(&list.metadata()?).to_string())
}

/// Whether `build` is as it was published, after a repair if it is a copy.
pub(crate) fn ensure_whole(build: &Path) -> io::Result<bool> {
    let Some(mut list) = if_present(File::open(build.join(LIST)))? else {
        // An entry without a list cannot be repaired, so a copy is rejected. A copy shows itself by a
        // modification time before its creation time.
        let folder = build.metadata()?;
        let is_copy =
            folder.created().is_ok_and(|created| folder.modified().is_ok_and(|time| time < created));
        return Ok(!is_copy || is_pinned(build)?);
    };
    let now = stamp(&list.metadata()?).to_string();
    let is_checked = || fs::read_to_string(build.join(CHECKED)).is_ok_and(|checked| checked == now);
    if is_checked() {
        return Ok(true);
    }
    list.lock()?;
    if is_checked() {
        return Ok(true);
    }
    let mut json = Vec::new();
    list.read_to_end(&mut json)?;
    let Ok(Some(items)) = serde_json::from_slice::<Option<Vec<Item>>>(&json) else { return Ok(false) };
    let data = build.join(DATA);
    for item in &items {
        if !item.restore(&item.path_in(&data))? {
            return Ok(false);
        }
    }
    // Modes and times are restored last, since repairs inside a folder need it writable and change its time.
    items.iter().rev().try_for_each(|item| item.restore_attributes(&item.path_in(&data)))?;
    fs::write(build.join(CHECKED), now).map(|()| true)
}

impl Item {
    fn read(data: &Path, path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        let relative = path.strip_prefix(data).unwrap_or(path).as_os_str().to_owned();
        Ok(Self {
            path: relative.into_string().map_or_else(Name::Bytes, Name::Text),
            mode: metadata.mode(),
            size: metadata.size(),
            modified: modified(&metadata),
            is_opaque: metadata.is_dir() && is_opaque(path)?,
        })
    }

    fn path_in(&self, data: &Path) -> PathBuf {
        match &self.path {
            Name::Text(path) => data.join(path),
            Name::Bytes(path) => data.join(path),
        }
    }

    /// Puts back a special file or a folder's mark. Returns false if contents have been lost.
    fn restore(&self, path: &Path) -> io::Result<bool> {
        let kind = FileType::from_raw_mode(self.mode);
        let found = if_present(path.symlink_metadata())?;
        let intact = found.filter(|found| FileType::from_raw_mode(found.mode()) == kind);
        match (kind, intact) {
            (FileType::Directory, Some(found)) => {
                let open = found.mode() | 0o700;
                if found.mode() != open {
                    fs::set_permissions(path, Permissions::from_mode(open))?;
                }
                if self.is_opaque && !is_opaque(path)? {
                    rustix::fs::lsetxattr(path, OPAQUE.0, OPAQUE.1, XattrFlags::empty())?;
                }
                Ok(true)
            }
            (FileType::RegularFile, Some(found)) => Ok(found.size() == self.size),
            (_, Some(_)) => Ok(true),
            // The only device in a layer is the whiteout, which anybody may create.
            (FileType::CharacterDevice | FileType::Fifo | FileType::Socket, None) => {
                if_present(fs::remove_file(path))?;
                rustix::fs::mknodat(CWD, path, kind, Mode::empty(), 0)?;
                Ok(true)
            }
            (_, None) => Ok(false),
        }
    }

    fn restore_attributes(&self, path: &Path) -> io::Result<()> {
        let found = path.symlink_metadata()?;
        if found.mode() != self.mode && !found.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(self.mode))?;
        }
        if modified(&found) != self.modified {
            let times = Timestamps {
                last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                last_modification: Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1 },
            };
            rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }
}

fn modified(file: &Metadata) -> (i64, i64) {
    (file.mtime(), file.mtime_nsec())
}
