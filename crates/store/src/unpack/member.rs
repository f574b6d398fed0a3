//! Reading an archive's members.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::Mode;
use tar::EntryType;

use super::limits::{Limits, Totals};
use super::{Error, refuse};

/// Long names and PAX records are read into memory, so there is a limit to them.
const MAX_HEADER_BYTES: u64 = 4 << 20;

pub(super) struct Member<'a> {
    /// Relative, not empty, and free of `.` and `..`.
    pub path: PathBuf,
    pub kind: Kind<'a>,
    pub attributes: Attributes,
}

pub(super) enum Kind<'a> {
    Folder,
    /// To an earlier member, named as [`Member::path`] is.
    HardLink(PathBuf),
    Leaf(Leaf<'a>),
    Device,
}

pub(super) enum Leaf<'a> {
    File { contents: &'a mut dyn Read, size: u64 },
    Symlink(PathBuf),
    Fifo,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attributes {
    pub mode: Mode,
    /// Seconds since 1970. Python checks its bytecode against it.
    pub modified: i64,
}

impl Attributes {
    pub(super) fn new(mode: u32, modified: i64) -> Self {
        Self { mode: Mode::from_raw_mode(mode & 0o1777), modified }
    }
}

/// A member's folder and its name in it.
pub(super) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

/// Calls `visit` for each member, except the top folder.
pub(super) fn for_each(
    archive: impl Read,
    limits: Limits,
    mut visit: impl FnMut(Member<'_>) -> io::Result<()>,
) -> Result<(), Error> {
    let (allowance, mut totals) = (Cell::new(MAX_HEADER_BYTES), Totals::default());
    let mut archive = tar::Archive::new(LimitedReader { inner: archive, allowance: &allowance });
    for entry in archive.entries().map_err(Error::Archive)? {
        let mut entry = entry.map_err(Error::Archive)?;
        let name = entry.path().map_err(Error::Archive)?.into_owned();
        totals.add(&name, entry.size(), limits).map_err(Error::Archive)?;
        if !is_metadata(&entry) {
            allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        }
        if let Some(member) = read(&mut entry, &name).map_err(Error::at(&name))? {
            visit(member).map_err(Error::at(&name))?;
        }
        io::copy(&mut entry, &mut io::sink()).map_err(Error::Archive)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

fn is_metadata(entry: &tar::Entry<'_, impl Read>) -> bool {
    matches!(entry.header().entry_type(), EntryType::XGlobalHeader | EntryType::XHeader)
}

fn read<'a>(entry: &'a mut tar::Entry<'_, impl Read>, name: &Path) -> io::Result<Option<Member<'a>>> {
    if is_metadata(entry) {
        return Ok(None);
    }
    let path = inside(name)?;
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    if records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")) {
        return Err(refuse("it is a PAX sparse file; pack it without --sparse"));
    }
    let header = entry.header();
    let attributes = Attributes::new(header.mode()?, header.mtime()?.try_into().unwrap_or(0));
    let target = || entry.link_name()?.map(Into::into).ok_or_else(|| refuse("it is a link to nothing"));
    let kind = match header.entry_type() {
        EntryType::Directory => Kind::Folder,
        // How the oldest archives mark a folder.
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::Leaf(Leaf::File { size: entry.size(), contents: entry })
        }
        EntryType::Symlink => Kind::Leaf(Leaf::Symlink(target()?)),
        EntryType::Link => Kind::HardLink(inside(&target()?)?),
        EntryType::Fifo => Kind::Leaf(Leaf::Fifo),
        EntryType::Char | EntryType::Block => Kind::Device,
        other => return Err(refuse(format!("its type, {:?}, is unknown", char::from(other.as_byte())))),
    };
    match kind {
        _ if path.file_name().is_some() => Ok(Some(Member { path, kind, attributes })),
        Kind::Folder => Ok(None),
        _ => Err(refuse("it would replace the top folder")),
    }
}

/// Takes a name as relative to the top folder.
fn inside(name: &Path) -> io::Result<PathBuf> {
    let parts = name.components().filter_map(|part| match part {
        Component::Normal(part) => Some(Ok(part)),
        Component::ParentDir => Some(Err(refuse(format!("{name:?} has a `..` in it")))),
        Component::RootDir | Component::CurDir | Component::Prefix(_) => None,
    });
    parts.collect()
}

/// Fails once it has given `allowance` bytes.
struct LimitedReader<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| refuse("a header is too large"))?);
        Ok(count)
    }
}
