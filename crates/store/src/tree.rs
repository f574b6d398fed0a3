//! Listing folders, and removing those that a sandbox wrote, whatever their modes.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};

use crate::Error;
use crate::error::{During, if_present};

/// Removes a file or a folder with all in it, read-only and mode-000 folders included, and follows
/// no link. Returns the bytes of disk that this freed. A missing path is not an error.
pub fn remove_tree(path: &Path) -> io::Result<u64> {
    remove_at(CWD, &CString::new(path.as_os_str().as_bytes())?)
}

/// [`remove_tree`] relative to an open folder.
pub(crate) fn remove_at(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<u64> {
    let mut freed = 0;
    // An explicit stack, since a sandbox chooses how deep its folders go.
    let mut open: Vec<(Dir, CString)> = Vec::new();
    open.extend(unlink_or_open(parent, name, &mut freed)?);
    while let Some((folder, _)) = open.last_mut() {
        if let Some(child) = folder.next().transpose()? {
            if child.file_name() != c"." && child.file_name() != c".." {
                let subfolder = unlink_or_open(folder.fd()?, child.file_name(), &mut freed)?;
                open.extend(subfolder);
            }
        } else if let Some((_, name)) = open.pop() {
            let above = match open.last() {
                Some((folder, _)) => folder.fd()?,
                None => parent.as_fd(),
            };
            if_present(rustix::fs::unlinkat(above, &name, AtFlags::REMOVEDIR))?;
        }
    }
    Ok(freed)
}

fn unlink_or_open(
    parent: BorrowedFd<'_>,
    name: &CStr,
    freed: &mut u64,
) -> io::Result<Option<(Dir, CString)>> {
    let Some(stat) = if_present(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW))? else {
        return Ok(None);
    };
    let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
    if is_folder || stat.st_nlink == 1 {
        *freed += u64::try_from(stat.st_blocks).unwrap_or(0) * 512;
    }
    if !is_folder {
        if_present(rustix::fs::unlinkat(parent, name, AtFlags::empty()))?;
        return Ok(None);
    }
    if !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU) {
        rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = Dir::new(rustix::fs::openat(parent, name, flags, Mode::empty())?)?;
    Ok(Some((folder, name.to_owned())))
}

/// The paths in `folder`; none if it is missing.
pub fn children(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listing = if_present(std::fs::read_dir(folder)).during("read", folder)?;
    listing
        .into_iter()
        .flatten()
        .map(|child| child.map(|child| child.path()).during("read", folder))
        .collect()
}
