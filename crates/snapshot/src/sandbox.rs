//! What the agent provides to the processes of a sandbox.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::thread::move_into_link_name_space;

use crate::Result;
use crate::error::Context;

/// The sandbox to save, or to restore in. A restore needs lists that match those of the save, item by item.
pub struct Sandbox {
    /// Every process has one of these.
    pub confinements: Vec<Confinement>,
    /// An end of each pipe from which the agent reads output. A restore needs the writing ends.
    pub outputs: Vec<OwnedFd>,
}

/// The namespaces and seccomp filters of a command and its descendants.
pub struct Confinement {
    pub(crate) user_namespace: OwnedFd,
    pub(crate) mount_namespace: OwnedFd,
    /// Each is a BPF program, in the order of installation.
    pub(crate) filters: Vec<Vec<u8>>,
    pub(crate) root: OwnedFd,
}

impl Confinement {
    /// It visits the mount namespace to open its root, and so resets the caller's working directory.
    pub fn new(user_namespace: OwnedFd, mount_namespace: OwnedFd, filters: Vec<Vec<u8>>) -> Result<Self> {
        let own = File::open("/proc/self/ns/mnt").context("open the mount namespace")?;
        move_into_link_name_space(mount_namespace.as_fd(), None).context("enter a view")?;
        let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        move_into_link_name_space(own.as_fd(), None).context("leave a view")?;
        Ok(Self { user_namespace, mount_namespace, filters, root: root.context("open a view")? })
    }

    /// Opens a path as the kernel shows it for an open file, which has no symbolic link in it.
    pub(crate) fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        self.resolve(path, flags, ResolveFlags::NO_SYMLINKS)
    }

    /// Opens a path as the processes would.
    pub(crate) fn follow(&self, path: &Path) -> Result<OwnedFd> {
        self.resolve(path, OFlags::PATH, ResolveFlags::NO_MAGICLINKS)
    }

    fn resolve(&self, path: &Path, flags: OFlags, links: ResolveFlags) -> Result<OwnedFd> {
        let (flags, resolve) = (flags | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | links);
        rustix::fs::openat2(&self.root, path, flags, Mode::empty(), resolve)
            .context(format_args!("open {}", path.display()))
    }

    /// A path that leads the calling process to the root.
    pub(crate) fn root_path(&self) -> PathBuf {
        crate::proc::path_of(&self.root)
    }
}
