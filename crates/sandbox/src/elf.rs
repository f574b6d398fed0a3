//! What it takes to run one of the host's programs somewhere else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Tells the loader of libraries outside its usual folders.
pub(crate) const LIBRARY_INDEX: &str = "/etc/ld.so.cache";

/// A 64-bit ELF executable.
pub(crate) struct Program {
    pub path: PathBuf,
    /// How many of its bytes are loaded. The rest is debug information, which is not worth sending.
    pub length: u64,
    pub hash: blake3::Hash,
    /// Its dynamic loader. A static program has none.
    pub loader: Option<PathBuf>,
}

impl Program {
    pub(crate) fn read(path: PathBuf) -> io::Result<Self> {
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

    /// The files that it needs in order to start, as its loader finds them with no variables set.
    pub(crate) fn libraries(&self) -> io::Result<BTreeSet<PathBuf>> {
        let Some(loader) = &self.loader else { return Ok(BTreeSet::new()) };
        let listed = std::process::Command::new(loader).arg("--list").arg(&self.path).env_clear().output()?;
        if !listed.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&listed.stderr).trim().to_owned()));
        }
        // `libc.so.6 => /lib/libc.so.6 (0x7f00)`
        let listed = String::from_utf8_lossy(&listed.stdout);
        let found = listed.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
        let index = Path::new(LIBRARY_INDEX).exists().then_some(LIBRARY_INDEX);
        Ok(found.chain(index).map(PathBuf::from).chain([loader.clone()]).collect())
    }
}

/// The path of `ldconfig`, which glibc links statically. Ubuntu puts a script at the usual path.
#[cfg(test)]
pub(crate) fn static_program() -> &'static str {
    if std::fs::exists("/sbin/ldconfig.real").unwrap() { "/sbin/ldconfig.real" } else { "/sbin/ldconfig" }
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
        assert_eq!(libraries(static_program()).unwrap(), BTreeSet::new());
        assert!(libraries("/etc/passwd").unwrap_err().to_string().contains("not a 64-bit program"));
    }
}
