//! Reads host files from folders in which a sandbox or an image may have planted symbolic links.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Reads a regular file below `folder`. Fails if any part of `path` is a symbolic link.
pub fn read_without_links(folder: &Path, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
    let file = match rustix::fs::openat2(File::open(folder)?, path, flags, Mode::empty(), resolve) {
        Err(Errno::LOOP) => return Err(io::Error::other("a symbolic link has been put in its way")),
        opened => File::from(opened?),
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > limit as u64 {
        return Err(io::Error::other(format!("it must be a file of at most {} MiB", limit >> 20)));
    }
    let mut contents = Vec::new();
    file.take(limit as u64).read_to_end(&mut contents)?;
    Ok(contents)
}
