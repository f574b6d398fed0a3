//! The one format of archive that the kernel unpacks: cpio's "newc".

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// An archive that is being written. Everything in it is root's.
pub(super) struct Cpio {
    out: BufWriter<File>,
    folders: BTreeSet<PathBuf>,
    members: u64,
}

impl Cpio {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { out: BufWriter::new(File::create(path)?), folders: BTreeSet::new(), members: 0 })
    }

    pub(super) fn folder(&mut self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if !self.folders.insert(path.to_owned()) {
            return Ok(());
        }
        self.folder(parent)?;
        self.member(path, 0o040_755, 0, io::empty())
    }

    pub(super) fn file(&mut self, path: &Path, source: &Path, max_bytes: u64) -> io::Result<()> {
        let source = File::open(source)?;
        self.folder(path.parent().unwrap_or(path))?;
        self.member(path, 0o100_755, source.metadata()?.len().min(max_bytes), source)
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.member(Path::new("TRAILER!!!"), 0, 0, io::empty())?;
        self.out.flush()
    }

    fn member(&mut self, path: &Path, mode: u64, length: u64, contents: impl Read) -> io::Result<()> {
        let name = path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes();
        let (name_length, padding) =
            (name.len() as u64 + 1, |length: u64| io::repeat(0).take(length.wrapping_neg() % 4));
        self.members += 1;
        let fields = [self.members, mode, 0, 0, 1, 0, length, 0, 0, 0, 0, name_length, 0];
        let header = format!("070701{}", fields.map(|field| format!("{field:08x}")).concat());
        let head =
            header.as_bytes().chain(name).chain(&[0][..]).chain(padding(header.len() as u64 + name_length));
        io::copy(&mut head.chain(contents.take(length)).chain(padding(length)), &mut self.out).map(drop)
    }
}
