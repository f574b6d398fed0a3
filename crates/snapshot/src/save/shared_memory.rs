//! Memory that processes share, and files that have no name.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::SealFlags;

use super::pages::flagged_pages;
use super::remote::{BUFFER_BYTES, Remote};
use crate::data::{self, Base, DataWriter};
use crate::error::{Context, refuse};
use crate::image::{Metadata, PAGE, Segment, SharedMemory};
use crate::syscall::syscall;
use crate::{Result, proc};

pub(super) struct SharedMemories {
    list: Vec<SharedMemory>,
    /// Those that are open, by inode and former path. overlayfs shows another device for a mapping of the same file.
    open: HashMap<(u64, PathBuf), (usize, File)>,
    /// Those that are only mapped, by device and inode.
    mapped: HashMap<(String, u64), usize>,
    /// The mappings whose pages are in `parts`, by memory, offset and size.
    seen: HashSet<(usize, u64, u64)>,
    parts: Vec<Part>,
}

/// Pages that are to be read through a process's mapping.
struct Part {
    memory: usize,
    offset: u64,
    pid: i32,
    addresses: Range<u64>,
}

impl SharedMemories {
    pub fn new(segments: Vec<(Segment, u64)>) -> Self {
        let memory =
            |(segment, size)| SharedMemory { size, segment: Some(segment), ..SharedMemory::default() };
        let (open, mapped, seen, parts) = Default::default();
        Self { list: segments.into_iter().map(memory).collect(), open, mapped, seen, parts }
    }

    /// The System V segment with this id, which is mapped from `offset`.
    pub fn segment(&self, id: u64, offset: u64) -> Result<usize> {
        let has_id = |memory: &SharedMemory| memory.segment.is_some_and(|it| u64::try_from(it.id) == Ok(id));
        match self.list.iter().position(has_id) {
            Some(index) if offset == 0 => Ok(index),
            _ => refuse!("has mapped a part of a System V segment"),
        }
    }

    /// The memory behind a descriptor of a deleted file or a memfd.
    pub fn add_open(&mut self, descriptor: &OwnedFd, path: &Path) -> Result<usize> {
        let harmless = SealFlags::SEAL | SealFlags::EXEC;
        if rustix::fs::fcntl_get_seals(descriptor).is_ok_and(|seals| !harmless.contains(seals)) {
            refuse!("holds a sealed file");
        }
        // It is opened anew, so that reading it does not move the process's position.
        let file = File::open(proc::path_of(descriptor)).context(format_args!("open {}", path.display()))?;
        let found = file.metadata().context(format_args!("read {}", path.display()))?;
        let (index, _) = self.open.entry((found.ino(), path.to_owned())).or_insert_with(|| {
            let metadata = Some(Metadata::of(&found));
            self.list.push(SharedMemory { size: found.len(), metadata, ..SharedMemory::default() });
            (self.list.len() - 1, file)
        });
        Ok(*index)
    }

    pub fn find_open(&self, inode: u64, path: &Path) -> Option<usize> {
        self.open.get(&(inode, path.to_owned())).map(|(index, _)| *index)
    }

    /// The memory behind a shared mapping for which no descriptor is known.
    pub fn unnamed(&mut self, device: &str, inode: u64) -> usize {
        *self.mapped.entry((device.to_owned(), inode)).or_insert_with(|| {
            self.list.push(SharedMemory::default());
            self.list.len() - 1
        })
    }

    /// Notes which pages of a mapping of `memory` exist. Reading the others would allocate them.
    pub fn add_mapped(
        &mut self,
        memory: usize,
        remote: &Remote,
        addresses: Range<u64>,
        offset: u64,
        is_swapped: bool,
    ) -> Result<()> {
        let (pid, size) = (remote.pid, addresses.end - addresses.start);
        if !self.seen.insert((memory, offset, size)) {
            return Ok(());
        }
        if self.list[memory].segment.is_none() {
            self.list[memory].size = self.list[memory].size.max(offset + size);
        }
        for first in (0..size.div_ceil(BUFFER_BYTES * PAGE)).map(|step| step * BUFFER_BYTES * PAGE) {
            let (start, length) = (addresses.start + first, (size - first).min(BUFFER_BYTES * PAGE));
            remote.call(pid, syscall!(SYS_mincore, start, length, remote.buffer))?;
            let residence = remote.bytes(remote.buffer, length / PAGE)?;
            let exists: Vec<_> = residence.iter().map(|page| is_swapped || page & 1 == 1).collect();
            let part = |pages: Range<u64>| Part {
                memory,
                offset: offset + pages.start - addresses.start,
                pid,
                addresses: pages,
            };
            self.parts.extend(flagged_pages(start, &exists).map(part));
        }
        Ok(())
    }

    pub fn save_contents(&mut self, data: &mut DataWriter<'_>) -> Result<()> {
        let mut save = || -> io::Result<()> {
            for (index, file) in self.open.values() {
                self.list[*index].contents = data.add_file(file)?;
            }
            for Part { memory, offset, pid, addresses } in &self.parts {
                let source = File::open(format!("/proc/{pid}/mem"))?;
                for chunk in data::chunks(addresses.clone()) {
                    let (offset, bytes) =
                        (offset + chunk.start - addresses.start, data::read(&source, &chunk)?);
                    data.add(offset, &bytes, Base::Zeros, &mut self.list[*memory].contents)?;
                }
            }
            Ok(())
        };
        save().context("read shared memory")
    }

    pub fn finish(self) -> Result<Vec<SharedMemory>> {
        let is_mapped = |index| self.seen.iter().any(|&(memory, ..)| memory == index);
        if self.list.iter().enumerate().any(|(index, memory)| memory.segment.is_some() && !is_mapped(index)) {
            refuse!("the sandbox has a System V segment that no process has attached");
        }
        // A restore would give the two processes different memory.
        if self.mapped.keys().any(|(_, inode)| self.open.keys().any(|(open, _)| open == inode)) {
            refuse!("a process maps a deleted file that only a later process has open");
        }
        Ok(self.list)
    }
}
