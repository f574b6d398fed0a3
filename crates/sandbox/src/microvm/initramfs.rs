//! The guest's first files: sandtest itself, its libraries if it has any, and the kernel's modules.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sandtest_store::kernel::Kernel;
use sandtest_store::{Entry, Key, Staging, Store};
use sandtest_wire::agent::Context;

use super::guest;
use crate::Error;

/// The archive, in its entry.
pub(super) const FILE: &str = "initramfs";
/// Tells the loader of libraries outside its usual folders.
const LIBRARY_INDEX: &str = "/etc/ld.so.cache";

pub(super) async fn get(store: &Store, kernel: &Kernel, binary: &Path) -> Result<Entry, Error> {
    // To the loader, which is another process, `self` would be itself.
    let own = format!("/proc/{}/exe", std::process::id());
    let binary = if binary.starts_with("/proc/self") { own.into() } else { binary.to_owned() };
    let reading = format!("read {}", binary.display());
    let program = blocking(move || Program::read(binary)).await.context(reading)?;
    let key = Key::builder("initramfs 1").add_key(kernel.id()).add(program.hash.as_bytes()).finish();
    let build = async |staging: &Staging| {
        let (archive, modules) = (staging.path().join(FILE), kernel.modules()?);
        Ok::<_, Error>(
            blocking(move || write(&archive, &program, &modules)).await.context("build the initramfs")?,
        )
    };
    store.entry("initramfs", key, build).await
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn write(path: &Path, program: &Program, modules: &[PathBuf]) -> io::Result<()> {
    let mut archive = Cpio { out: BufWriter::new(File::create(path)?), folders: BTreeSet::new(), members: 0 };
    archive.file(Path::new(guest::INIT), &program.path, program.length)?;
    for library in program.libraries()? {
        archive.file(&library, &library, u64::MAX)?;
    }
    archive.folder(Path::new(guest::MODULES))?;
    for module in modules {
        archive.file(
            &Path::new(guest::MODULES).join(module.file_name().unwrap_or_default()),
            module,
            u64::MAX,
        )?;
    }
    archive.member(Path::new("TRAILER!!!"), 0, 0, io::empty())?;
    archive.out.flush()
}

/// A 64-bit ELF executable.
struct Program {
    path: PathBuf,
    /// How much of it is loaded. The rest is for debuggers, and would only take the guest's memory.
    length: u64,
    hash: blake3::Hash,
    /// A static program has none.
    loader: Option<PathBuf>,
}

impl Program {
    fn read(path: PathBuf) -> io::Result<Self> {
        const LOADER_SEGMENT: u64 = 3;
        let file = File::open(&path)?;
        let number = |offset: u64, bytes: usize| {
            let mut number = [0; 8];
            file.read_exact_at(&mut number[..bytes], offset).map(|()| u64::from_le_bytes(number))
        };
        if number(0, 6)?.to_le_bytes() != *b"\x7fELF\x02\x01\0\0" {
            return Err(io::Error::other("it is not a 64-bit program"));
        }
        let (table, row_bytes, rows) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
        let (mut length, mut loader) = (0, None);
        for row in (0..rows).map(|row| table + row * row_bytes) {
            let (offset, size) = (number(row + 8, 8)?, number(row + 32, 8)?);
            length = length.max(offset + size);
            if number(row, 4)? == LOADER_SEGMENT {
                let mut name = vec![0; usize::try_from(size.saturating_sub(1)).map_err(io::Error::other)?];
                file.read_exact_at(&mut name, offset)?;
                loader = Some(OsStr::from_bytes(&name).into());
            }
        }
        let hash = blake3::Hasher::new().update_reader(file.take(length))?.finalize();
        Ok(Self { path, length, hash, loader })
    }

    /// What it needs in order to start, as its loader finds it with no variables set.
    fn libraries(&self) -> io::Result<BTreeSet<PathBuf>> {
        let Some(loader) = &self.loader else { return Ok(BTreeSet::new()) };
        let listed = std::process::Command::new(loader).arg("--list").arg(&self.path).env_clear().output()?;
        if !listed.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&listed.stderr).trim().to_owned()));
        }
        // `libc.so.6 => /lib/libc.so.6 (0x7f00)`
        let listed = String::from_utf8_lossy(&listed.stdout);
        let found = listed.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
        let index = Some(LIBRARY_INDEX).filter(|index| Path::new(index).exists());
        Ok(found.chain(index).map(PathBuf::from).chain([loader.clone()]).collect())
    }
}

/// An archive in the one format that the kernel unpacks, cpio's "newc". Everything in it is root's.
struct Cpio {
    out: BufWriter<File>,
    folders: BTreeSet<PathBuf>,
    members: u64,
}

impl Cpio {
    fn folder(&mut self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|_| self.folders.insert(path.to_owned())) else {
            return Ok(());
        };
        self.folder(parent)?;
        self.member(path, 0o040_755, 0, io::empty())
    }

    fn file(&mut self, path: &Path, source: &Path, most_bytes: u64) -> io::Result<()> {
        let source = File::open(source)?;
        self.folder(path.parent().unwrap_or(path))?;
        self.member(path, 0o100_755, source.metadata()?.len().min(most_bytes), source)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dynamic_program_brings_libraries() {
        let libraries = |path: &str| Program::read(path.into())?.libraries();
        let needed = libraries("/bin/sh").unwrap();
        assert!(needed.iter().any(|library| library.ends_with("libc.so.6")), "{needed:?}");
        assert!(needed.iter().all(|library| library.exists()), "{needed:?}");
        // glibc links this one statically.
        assert_eq!(libraries("/sbin/ldconfig").unwrap(), BTreeSet::new());
        assert!(libraries("/etc/passwd").unwrap_err().to_string().contains("not a 64-bit program"));
    }
}
