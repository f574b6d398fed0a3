//! The only code that writes while unpacking. It never follows a link.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::member::{Attributes, Leaf, split};
use super::merged::{OPAQUE, WHITEOUT_DEVICE};
use super::{Error, refuse};
use crate::error::if_present;
use crate::tree::remove_at;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
const WRITE_BUFFER: usize = 128 << 10;

/// The folder that an archive is unpacked into.
pub(super) struct Destination {
    top: Folder,
    /// Applied last, so that read-only folders can be filled and their times hold.
    deferred: BTreeMap<PathBuf, Attributes>,
}

impl Destination {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { top: Folder::open(path)?, deferred: BTreeMap::new() })
    }

    /// Opens the folder at `path`. Those on the way that are missing are made, and will end up
    /// with the attributes that `implied` gives for their depth, from zero.
    pub(super) fn folder(
        &mut self,
        path: &Path,
        implied: impl Fn(usize) -> Option<Attributes>,
    ) -> io::Result<Folder> {
        let mut folder = self.top.clone();
        for (depth, name) in path.iter().enumerate() {
            if let Some(existing) = if_present(folder.enter(name))? {
                folder = existing;
                continue;
            }
            fs::mkdirat(&folder.0, name, Mode::from_raw_mode(0o777))?;
            self.deferred
                .extend(implied(depth).map(|implied| (path.iter().take(depth + 1).collect(), implied)));
            folder = folder.enter(name)?;
        }
        Ok(folder)
    }

    /// Makes the folder at `path`, in `parent`, or takes over the one that is there.
    pub(super) fn make_folder(
        &mut self,
        parent: &Folder,
        path: &Path,
        attributes: Attributes,
    ) -> io::Result<()> {
        let (_, name) = split(path);
        match fs::mkdirat(&parent.0, name, Mode::RWXU) {
            Err(Errno::EXIST) => fs::fchmod(&parent.enter(name)?.0, attributes.mode | Mode::RWXU)?,
            made => made?,
        }
        self.deferred.insert(path.to_owned(), attributes);
        Ok(())
    }

    /// Removes whatever is at `path`, in `parent`.
    pub(super) fn remove(&mut self, parent: &Folder, path: &Path) -> io::Result<()> {
        remove_at(parent.0.as_fd(), &CString::new(split(path).1.as_bytes())?)?;
        let gone = self.deferred.range(path.to_owned()..).map(|(folder, _)| folder);
        for folder in gone.take_while(|folder| folder.starts_with(path)).cloned().collect::<Vec<_>>() {
            self.deferred.remove(&folder);
        }
        Ok(())
    }

    /// Gives folders their modes and times, innermost first. The owner always keeps read and search
    /// permission, or later layers could not be unpacked on top.
    pub(super) fn finish(self) -> Result<(), Error> {
        for (path, attributes) in self.deferred.iter().rev() {
            let apply = || {
                let folder = path.iter().try_fold(self.top.clone(), |folder, name| folder.enter(name))?;
                fs::fchmod(&folder.0, attributes.mode | Mode::RUSR | Mode::XUSR)?;
                Ok(fs::futimens(&folder.0, &times(*attributes))?)
            };
            apply().map_err(Error::at(path))?;
        }
        Ok(())
    }
}

/// An open folder.
#[derive(Clone)]
pub(super) struct Folder(Rc<OwnedFd>);

impl Folder {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, FOLDER, Mode::empty())?.into()))
    }

    pub(super) fn enter(&self, name: &OsStr) -> io::Result<Self> {
        match fs::openat(&self.0, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOTDIR | Errno::LOOP) => {
                Err(refuse(format!("{name:?} is a file or link, not a folder")))
            }
            opened => Ok(Self(opened?.into())),
        }
    }

    /// Whether `name` is a folder; `None` if it is missing.
    pub(super) fn holds_folder(&self, name: &OsStr) -> io::Result<Option<bool>> {
        let stat = if_present(fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW))?;
        Ok(stat.map(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()))
    }

    /// Puts what `make` creates under a free name in the place of `name`, which stays as it was if that fails.
    pub(super) fn replace(
        &self,
        name: &OsStr,
        make: impl FnOnce(&OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let temporary = format!(".sandtest-{:016x}", RandomState::new().hash_one(name));
        let replaced =
            make(temporary.as_ref()).and_then(|()| Ok(fs::renameat(&self.0, &temporary, &self.0, name)?));
        // The temporary name remains after a failure, and after a rename between two links to one file.
        let removed = if_present(fs::unlinkat(&self.0, &temporary, AtFlags::empty()));
        replaced?;
        removed.map(drop)
    }

    pub(super) fn link(&self, name: &OsStr, from: &Self, original: &OsStr) -> io::Result<()> {
        Ok(fs::linkat(&from.0, original, &self.0, name, AtFlags::empty())?)
    }

    /// `name` must be free: writing into a file would also change its other hard links.
    pub(super) fn create(&self, name: &OsStr, leaf: Leaf<'_>, attributes: Attributes) -> io::Result<()> {
        match leaf {
            Leaf::File { contents, size } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?);
                let mut writer = BufWriter::with_capacity(WRITE_BUFFER, &file);
                if io::copy(contents, &mut writer)? < size {
                    return Err(refuse("the archive ends in the middle of it"));
                }
                writer.flush()?;
                fs::fchmod(&file, attributes.mode)?;
            }
            Leaf::Symlink(target) => fs::symlinkat(&target, &self.0, name)?,
            Leaf::Fifo => fs::mknodat(&self.0, name, FileType::Fifo, attributes.mode, 0)?,
        }
        Ok(fs::utimensat(&self.0, name, &times(attributes), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Hides `name` in the layers below.
    pub(super) fn white_out(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::mknodat(&self.0, name, FileType::CharacterDevice, Mode::empty(), WHITEOUT_DEVICE)?)
    }

    /// Hides all that this folder holds in the layers below.
    pub(super) fn make_opaque(&self) -> io::Result<()> {
        match fs::fsetxattr(&self.0, OPAQUE.0, OPAQUE.1, XattrFlags::empty()) {
            Err(Errno::NOTSUP) => {
                Err(refuse("the disk has no extended attributes; set SANDTEST_HOME to another"))
            }
            set => Ok(set?),
        }
    }
}

fn times(attributes: Attributes) -> Timestamps {
    let time = Timespec { tv_sec: attributes.modified, tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}
