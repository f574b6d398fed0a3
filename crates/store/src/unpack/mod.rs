//! Unpacking untrusted tar archives.
//!
//! Whatever names and links an archive holds, nothing is written outside the destination: every
//! write is relative to an open folder that was reached without following a link. Owners, setuid
//! bits, extended attributes and device files are dropped, since a sandbox has one user and its own `/dev`.

mod destination;
mod layer;
mod limits;
mod member;
mod merged;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use self::destination::Destination;
pub(crate) use self::layer::LayerWriter;
pub(crate) use self::limits::Limits;
use self::member::{Kind, Member};
pub use self::merged::{Found, Merged, OPAQUE, is_opaque};
use crate::error::advice;

/// Why an archive could not be unpacked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes are not a whole tar archive.
    #[error("cannot read the archive: {0}")]
    Archive(io::Error),
    /// One file could not be written, or must not be.
    #[error("cannot unpack {path:?}: {cause}{}", advice(cause))]
    File {
        /// Its name.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

impl Error {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

fn refuse(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

/// Unpacks an uncompressed tar archive into the folder `into`, as `cp -R` would: files are
/// replaced atomically, folders are merged, and neither replaces the other. It blocks.
pub fn extract(archive: impl Read, into: &Path) -> Result<(), Error> {
    let mut destination = Destination::open(into).map_err(Error::at(into))?;
    let mut written = HashSet::new();
    member::for_each(archive, Limits::DEFAULT, |Member { path, kind, attributes }| {
        let (parent, name) = member::split(&path);
        let folder = destination.folder(parent, |_| None)?;
        match (&kind, folder.holds_folder(name)?) {
            (Kind::Device, _) => return Ok(()),
            (Kind::Folder, Some(false)) => return Err(refuse("a file or link is in the way of this folder")),
            (Kind::Folder, _) | (_, None | Some(false)) => {}
            (_, Some(true)) => return Err(refuse("a folder is in the way of this file")),
        }
        match kind {
            Kind::Folder => destination.make_folder(&folder, &path, attributes)?,
            Kind::HardLink(original) if written.contains(&original) => {
                let (parent, original) = member::split(&original);
                let source = destination.folder(parent, |_| None)?;
                folder.replace(name, |temporary| folder.link(temporary, &source, original))?;
            }
            Kind::HardLink(original) => {
                return Err(refuse(format!(
                    "it is a hard link to {original:?}, which is not in the archive"
                )));
            }
            Kind::Device => {}
            Kind::Leaf(leaf) => {
                folder.replace(name, |temporary| folder.create(temporary, leaf, attributes))?
            }
        }
        written.insert(path);
        Ok(())
    })?;
    destination.finish()
}
