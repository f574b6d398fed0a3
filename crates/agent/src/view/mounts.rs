//! Mounts and their targets, handled by descriptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

/// An empty file system in memory, attached nowhere.
pub(super) fn tmpfs(size: Option<u64>) -> io::Result<OwnedFd> {
    let tmpfs = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    if let Some(size) = size {
        // To the kernel, zero means no limit.
        rustix::mount::fsconfig_set_string(&tmpfs, "size", size.max(1).to_string())?;
    }
    rustix::mount::fsconfig_create(&tmpfs)?;
    Ok(rustix::mount::fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// A mount point. One that is missing is made, with its parents.
pub(super) fn open_or_create(path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
    match (open_path(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            let parent = open_or_create(parent, true)?;
            let created = if is_folder {
                rustix::fs::mkdirat(&parent, name, Mode::from(0o755))
            } else {
                rustix::fs::mknodat(&parent, name, FileType::RegularFile, Mode::from(0o644), 0)
            };
            // Another view may have made it just now.
            created.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
            open_path(path)
        }
        (opened, _) => opened,
    }
}

/// Links such as `/proc/1/root` would lead the agent to the host, so they are not followed.
pub(super) fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_MAGICLINKS,
    )?)
}

/// A copy of the mounts at and beneath `path`, attached nowhere.
pub(super) fn copy_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(open_path(path)?, "", flags)?)
}

pub(super) fn attach(tree: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", target, "", flags)?)
}
