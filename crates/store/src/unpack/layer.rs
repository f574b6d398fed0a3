//! Turning an image's layers into folders that overlayfs can stack.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::destination::{Destination, Folder};
use super::member::{self, Attributes, Kind, Member, split};
use super::merged::{Merged, Resolved, is_whiteout};
use super::{Error, Limits, refuse};
use crate::error::if_present;

/// `.wh.NAME` says that NAME was deleted.
const WHITEOUT: &[u8] = b".wh.";
/// Says that all in its folder was deleted.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// What else starts like this is AUFS's own bookkeeping.
const RESERVED: &[u8] = b".wh..wh.";

/// Applies layer archives to one folder, so that it and the folders below it stack into the tree
/// that unpacking them all in order would give.
pub(crate) struct LayerWriter {
    top: PathBuf,
    destination: Destination,
    /// The layers below, with ours on top.
    root: Merged,
    /// What the current archive has made, and the folders above. Its whiteouts spare these, in
    /// whatever order they come.
    written: HashSet<PathBuf>,
    /// The paths of the current archive's devices. A hard link to a device counts as a device too.
    devices: HashSet<PathBuf>,
    /// The last member's folder, if no link led to it: then nothing written in it can change where it is.
    recent: Option<(PathBuf, Folder)>,
}

impl LayerWriter {
    /// Writes to the empty folder `top`, which will lie on `below` (bottom first).
    pub(crate) fn new(top: &Path, below: &[&Path]) -> Result<Self, Error> {
        Ok(Self {
            top: top.to_owned(),
            destination: Destination::open(top).map_err(Error::at(top))?,
            root: Merged::root(below.iter().copied().chain([top])),
            written: HashSet::new(),
            devices: HashSet::new(),
            recent: None,
        })
    }

    pub(crate) fn apply(&mut self, archive: impl Read) -> Result<(), Error> {
        self.written.clear();
        self.devices.clear();
        self.recent = None;
        let applied = member::for_each(archive, Limits::DEFAULT, |member| {
            let (parent, name) = split(&member.path);
            match name.as_bytes().strip_prefix(WHITEOUT) {
                _ if name.as_bytes() == OPAQUE => self.empty(parent),
                _ if member.path.iter().any(|part| part.as_bytes().starts_with(RESERVED)) => Ok(()),
                Some(b"" | b"." | b"..") => Err(refuse("it is a whiteout of no file")),
                Some(deleted) => self.delete(parent, OsStr::from_bytes(deleted)),
                None => self.add(member),
            }
        });
        match applied {
            // umoci and stacker ended layers without the last file's padding, and other runtimes take those.
            Err(Error::Archive(cause)) if cause.to_string() == "unexpected EOF during skip" => Ok(()),
            other => other,
        }
    }

    pub(crate) fn finish(self) -> Result<(), Error> {
        self.destination.finish()
    }

    fn add(&mut self, Member { path, kind, attributes }: Member<'_>) -> io::Result<()> {
        let kind = match kind {
            Kind::HardLink(original) if self.devices.contains(&original) => Kind::Device,
            other => other,
        };
        match kind {
            Kind::Device => self.devices.insert(path.clone()),
            _ => self.devices.remove(&path),
        };
        let (parent, name) = split(&path);
        let (parent, folder) = self.parent(parent)?;
        let path = parent.join(name);
        let existing = folder.holds_folder(name)?;
        match kind {
            Kind::Folder if existing == Some(false) => {
                self.replace_with_folder(&folder, &path, attributes)?
            }
            Kind::Folder => self.destination.make_folder(&folder, &path, attributes)?,
            Kind::HardLink(original) => self.link(&folder, &path, &original)?,
            // A device is not created, but it still replaces what was there.
            Kind::Device => return self.delete(&parent, name),
            Kind::Leaf(leaf) => {
                if existing.is_some() {
                    self.destination.remove(&folder, &path)?;
                }
                folder.create(name, leaf, attributes)?;
            }
        }
        self.mark_written(&path);
        Ok(())
    }

    fn mark_written(&mut self, path: &Path) {
        for path in path.ancestors() {
            if !self.written.insert(path.to_owned()) {
                break;
            }
        }
    }

    /// Replaces a file or whiteout with a folder. That hid the layers below, so the folder is made opaque.
    fn replace_with_folder(
        &mut self,
        parent: &Folder,
        path: &Path,
        attributes: Attributes,
    ) -> io::Result<()> {
        self.destination.remove(parent, path)?;
        self.destination.make_folder(parent, path, attributes)?;
        parent.enter(split(path).1)?.make_opaque()
    }

    /// Creates a hard link. The original may be in a layer below, whose file is then shared and not changed.
    fn link(&mut self, folder: &Folder, path: &Path, original: &Path) -> io::Result<()> {
        let (parent, name) = split(original);
        let found = self.root.resolve(parent)?.contents(&self.root).find(name)?;
        let Some(found) = found.filter(|found| !found.metadata.is_dir()) else {
            return Err(refuse(format!(
                "it is a hard link to {original:?}, which is not a file of the image"
            )));
        };
        if found.path == self.top.join(path) {
            return Ok(());
        }
        self.destination.remove(folder, path)?;
        folder.link(split(path).1, &Folder::open(split(&found.path).0)?, name)
    }

    /// Our folder for members of `path`, and its real path once links in any layer are followed.
    fn parent(&mut self, path: &Path) -> io::Result<(PathBuf, Folder)> {
        if let Some(recent) = self.recent.as_ref().filter(|(recent, _)| recent == path) {
            return Ok(recent.clone());
        }
        let resolved = self.root.resolve(path)?;
        let parent = (resolved.path(), self.open(&resolved)?);
        self.recent = if parent.0 == path { Some(parent.clone()) } else { None };
        Ok(parent)
    }

    /// Opens a folder in our layer. A folder that the archive leaves implicit copies the attributes of the
    /// same folder below, since it would otherwise hide a mode such as that of `/tmp`.
    fn open(&mut self, resolved: &Resolved) -> io::Result<Folder> {
        let implied = |depth| {
            let below = resolved.folder_at(depth).map(|below| Attributes::new(below.mode(), below.mtime()));
            below.unwrap_or(Attributes::new(0o755, 0))
        };
        let path = resolved.path();
        // Only the first part that is no folder can be a whiteout of ours.
        if let Some(depth) = (0..path.iter().count()).find(|&depth| resolved.folder_at(depth).is_none()) {
            let missing: PathBuf = path.iter().take(depth + 1).collect();
            let above = self.destination.folder(split(&missing).0, |depth| Some(implied(depth)))?;
            if if_present(fs::symlink_metadata(self.top.join(&missing)))?.as_ref().is_some_and(is_whiteout) {
                self.replace_with_folder(&above, &missing, implied(depth))?;
            }
        }
        self.destination.folder(&path, |depth| Some(implied(depth)))
    }

    /// Hides what earlier layers put at `name` in `parent`.
    fn delete(&mut self, parent: &Path, name: &OsStr) -> io::Result<()> {
        let resolved = self.root.resolve(parent)?;
        let siblings = resolved.contents(&self.root).clone();
        let path = resolved.path().join(name);
        let Some(found) = siblings.find(name)? else { return Ok(()) };
        if self.written.contains(&path) && found.path.starts_with(&self.top) {
            return if found.metadata.is_dir() { self.empty(&path) } else { Ok(()) };
        }
        self.recent = None;
        let folder = self.open(&resolved)?;
        self.destination.remove(&folder, &path)?;
        // A whiteout that hides nothing would itself be listed, where only one layer has the folder.
        if siblings.find(name)?.is_some() { folder.white_out(name) } else { Ok(()) }
    }

    /// Hides all that earlier layers put in the folder at `path`.
    fn empty(&mut self, path: &Path) -> io::Result<()> {
        self.recent = None;
        let resolved = self.root.resolve(path)?;
        let (folder, path) = (self.open(&resolved)?, resolved.path());
        self.mark_written(&path);
        // overlayfs ignores the mark on a layer's root.
        if path.file_name().is_none() {
            return self.root.names()?.iter().try_for_each(|name| self.delete(&path, name));
        }
        folder.make_opaque()?;
        self.remove_unwritten(path)
    }

    /// Removes from our own layer what is not the current archive's, whiteouts included.
    fn remove_unwritten(&mut self, path: PathBuf) -> io::Result<()> {
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            let folder = self.destination.folder(&path, |_| None)?;
            for child in fs::read_dir(self.top.join(&path))? {
                let child = child?;
                let path = path.join(child.file_name());
                if !self.written.contains(&path) || is_whiteout(&child.metadata()?) {
                    self.destination.remove(&folder, &path)?;
                } else if child.file_type()?.is_dir() {
                    pending.push(path);
                }
            }
        }
        Ok(())
    }
}
