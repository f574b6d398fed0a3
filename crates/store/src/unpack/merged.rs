//! Reading a stack of layers as overlayfs would show it, without mounting it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use crate::error::if_present;

/// The attribute and value that make a folder hide the same folder in lower layers, under `userxattr`.
pub const OPAQUE: (&str, &[u8]) = ("user.overlay.opaque", b"y");
/// A character device with this number hides the same path in lower layers.
pub(super) const WHITEOUT_DEVICE: u64 = 0;
/// The kernel's limit.
const MAX_LINKS: usize = 40;

/// One folder of the merged view: its path in each layer that shows through, topmost first.
#[derive(Clone, Debug, Default)]
pub struct Merged(Vec<PathBuf>);

/// What a name in a [`Merged`] folder stands for.
#[derive(Debug)]
pub struct Found {
    /// Where it is on the host.
    pub path: PathBuf,
    /// The metadata of the entry itself, even if it is a link.
    pub metadata: Metadata,
    /// Empty unless it is a folder.
    pub contents: Merged,
}

/// A path with its links followed.
#[derive(Default)]
pub(super) struct Resolved(Vec<(OsString, Option<Found>)>);

impl Merged {
    /// The root of `layers`, which come bottom first.
    pub fn root<'a>(layers: impl IntoIterator<Item = &'a Path, IntoIter: DoubleEndedIterator>) -> Self {
        Self(layers.into_iter().rev().map(Path::to_owned).collect())
    }

    /// Where the regular file that shows at `path` is on the host.
    pub(crate) fn file(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        Ok(self.follow(path)?.filter(|found| found.metadata.is_file()).map(|found| found.path))
    }

    /// What shows at `path`, once links are followed.
    pub fn follow(&self, path: &Path) -> io::Result<Option<Found>> {
        Ok(self.resolve(path)?.0.pop().and_then(|(_, found)| found))
    }

    /// What shows under `name`.
    pub fn find(&self, name: &OsStr) -> io::Result<Option<Found>> {
        let mut topmost = None;
        let mut contents = Vec::new();
        for path in self.0.iter().map(|folder| folder.join(name)) {
            let Some(metadata) = if_present(fs::symlink_metadata(&path))? else { continue };
            if is_whiteout(&metadata) {
                break;
            }
            let ends_here = !metadata.is_dir() || is_opaque(&path)?;
            if metadata.is_dir() {
                contents.push(path.clone());
            }
            topmost.get_or_insert((path, metadata));
            if ends_here {
                break;
            }
        }
        Ok(topmost.map(|(path, metadata)| Found { path, metadata, contents: Self(contents) }))
    }

    /// Every name in any of the layers, hidden or not.
    pub fn names(&self) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for folder in &self.0 {
            for child in fs::read_dir(folder)? {
                names.insert(child?.file_name());
            }
        }
        Ok(names)
    }

    /// Follows `path` with this folder as the root, which neither `..` nor any link can leave.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        let mut resolved = Resolved::default();
        self.walk(path, &mut resolved, &mut 0)?;
        Ok(resolved)
    }

    fn walk(&self, path: &Path, resolved: &mut Resolved, links: &mut usize) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => resolved.0.clear(),
                Component::ParentDir => drop(resolved.0.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => match resolved.contents(self).find(name)? {
                    Some(link) if link.metadata.is_symlink() => {
                        *links += 1;
                        if *links > MAX_LINKS {
                            return Err(Errno::LOOP.into());
                        }
                        self.walk(&fs::read_link(link.path)?, resolved, links)?;
                    }
                    found => resolved.0.push((name.to_owned(), found)),
                },
            }
        }
        Ok(())
    }
}

impl Resolved {
    /// Relative to the root, with no link in it.
    pub(super) fn path(&self) -> PathBuf {
        self.0.iter().map(|(name, _)| name).collect()
    }

    /// The folder at `depth`, from zero, if there is one.
    pub(super) fn folder_at(&self, depth: usize) -> Option<&Metadata> {
        let (_, found) = self.0.get(depth)?;
        found.as_ref().map(|found| &found.metadata).filter(|metadata| metadata.is_dir())
    }

    /// What the path holds; nothing unless it is a folder.
    pub(super) fn contents<'a>(&'a self, root: &'a Merged) -> &'a Merged {
        static NOTHING: Merged = Merged(Vec::new());
        match self.0.last() {
            None => root,
            Some((_, Some(found))) => &found.contents,
            Some((_, None)) => &NOTHING,
        }
    }
}

pub(super) fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == WHITEOUT_DEVICE
}

/// Whether `folder` hides, and does not merge with, the folders below it.
pub fn is_opaque(folder: &Path) -> io::Result<bool> {
    let mut value = [0; 1];
    match rustix::fs::lgetxattr(folder, OPAQUE.0, &mut value) {
        Ok(length) => Ok(&value[..length] == OPAQUE.1),
        Err(Errno::NODATA | Errno::NOTSUP | Errno::RANGE) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
