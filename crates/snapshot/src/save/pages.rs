//! The contents of private memory.

use std::fs::File;
use std::io;
use std::ops::Range;

use crate::Result;
use crate::data::{self, Base, DataWriter};
use crate::error::Context;
use crate::image::{Backing, Mapping, PAGE, Process};
use crate::syscall::words;

/// Below this, it is quicker to keep a second copy of a parent's pages than to write the differences.
const WORTH_SHARING_KB: u64 = 4096;

/// Which pages of a mapping differ from its backing.
#[derive(Clone, Copy)]
pub(super) enum Dirty {
    None,
    /// Those that the process has written. `shared_kb` of them are still shared with relatives after a fork.
    Written {
        total_kb: u64,
        shared_kb: u64,
    },
    /// It maps a file, and becomes anonymous memory.
    All,
}

/// Fills in the pages of every mapping. `dirty` has a list for each process, with an item for each mapping.
pub(super) fn save(processes: &mut [Process], dirty: &[Vec<Dirty>], data: &mut DataWriter<'_>) -> Result<()> {
    for (index, dirty) in dirty.iter().enumerate() {
        let (earlier, rest) = processes.split_at_mut(index);
        let process = &mut rest[0];
        let parent = earlier.iter().find(|other| other.pid == process.family.parent);
        let saved = save_process(process, dirty, parent, data).context("give its memory");
        saved.map_err(|error| error.about(&process.name, process.pid))?;
    }
    Ok(())
}

fn save_process(
    process: &mut Process,
    dirty: &[Dirty],
    parent: Option<&Process>,
    data: &mut DataWriter<'_>,
) -> io::Result<()> {
    let own = Memory::open(process.pid)?;
    let parents = parent.map(|parent| Memory::open(parent.pid)).transpose()?;
    for (mapping, &dirty) in std::mem::take(&mut process.mappings).into_iter().zip(dirty) {
        let pieces = match (dirty, parent) {
            (Dirty::Written { total_kb, shared_kb }, Some(parent))
                if shared_kb >= WORTH_SHARING_KB.max(total_kb / 2) =>
            {
                split_by_parent(mapping, parent)
            }
            _ => vec![mapping],
        };
        for mut piece in pieces {
            match (dirty, piece.backing, &parents) {
                (Dirty::None, ..) => {}
                (Dirty::All, ..) => own.save_readable(&mut piece, data)?,
                (_, Backing::Parent { .. }, Some(parents)) => {
                    own.save_differences(&mut piece, parents, data)?
                }
                _ => own.save_written(&mut piece, data)?,
            }
            process.mappings.push(piece);
        }
    }
    Ok(())
}

/// Splits anonymous memory into the pieces that lie within one of the parent's mappings, and those between.
fn split_by_parent(mapping: Mapping, parent: &Process) -> Vec<Mapping> {
    if mapping.backing != Backing::Anonymous || mapping.flags & libc::MAP_GROWSDOWN != 0 {
        return vec![mapping];
    }
    let piece = |start, end: u64, backing| Mapping { start, size: end - start, backing, ..mapping.clone() };
    let (mut pieces, mut done) = (Vec::new(), mapping.start);
    for (index, theirs) in parent.mappings.iter().enumerate().filter(|(_, theirs)| theirs.is_movable()) {
        let (start, end) = (theirs.start.max(mapping.start), theirs.end().min(mapping.end()));
        if start < end {
            pieces.push(piece(done, start, Backing::Anonymous));
            pieces.push(piece(start, end, Backing::Parent { mapping: index }));
            done = end;
        }
    }
    pieces.push(piece(done, mapping.end(), Backing::Anonymous));
    pieces.retain(|piece| piece.size > 0);
    pieces
}

/// The memory of a frozen process.
struct Memory {
    contents: File,
    page_map: File,
}

impl Memory {
    fn open(pid: i32) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/{name}"));
        Ok(Self { contents: open("mem")?, page_map: open("pagemap")? })
    }

    fn save_written(&self, mapping: &mut Mapping, data: &mut DataWriter<'_>) -> io::Result<()> {
        let base = if mapping.backing == Backing::Anonymous { Base::Zeros } else { Base::Unknown };
        for chunk in written(mapping, &[self])?.into_iter().flat_map(data::chunks) {
            data.add(
                chunk.start - mapping.start,
                &data::read(&self.contents, &chunk)?,
                base,
                &mut mapping.pages,
            )?;
        }
        Ok(())
    }

    fn save_differences(
        &self,
        mapping: &mut Mapping,
        parent: &Self,
        data: &mut DataWriter<'_>,
    ) -> io::Result<()> {
        for chunk in written(mapping, &[self, parent])?.into_iter().flat_map(data::chunks) {
            let (own, parents) = (data::read(&self.contents, &chunk)?, data::read(&parent.contents, &chunk)?);
            data.add(chunk.start - mapping.start, &own, Base::Bytes(&parents), &mut mapping.pages)?;
        }
        Ok(())
    }

    /// The pages past the end of the mapping's file cannot be read, by the process either.
    fn save_readable(&self, mapping: &mut Mapping, data: &mut DataWriter<'_>) -> io::Result<()> {
        for offset in (0..mapping.size / PAGE).map(|page| page * PAGE) {
            let address = mapping.start + offset;
            match data::read(&self.contents, &(address..address + PAGE)) {
                Err(error) if error.raw_os_error() == Some(libc::EIO) => break,
                page => data.add(offset, &page?, Base::Zeros, &mut mapping.pages)?,
            }
        }
        Ok(())
    }
}

/// The addresses within `mapping` at which any of the processes has anonymous pages.
fn written(mapping: &Mapping, processes: &[&Memory]) -> io::Result<Vec<Range<u64>>> {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    let mut ranges = Vec::new();
    // The map has eight bytes for each page.
    for entries in data::chunks(mapping.start / PAGE * 8..mapping.end() / PAGE * 8) {
        let mut is_written =
            vec![false; usize::try_from((entries.end - entries.start) / 8).map_err(io::Error::other)?];
        for process in processes {
            for (flag, entry) in is_written.iter_mut().zip(words(&data::read(&process.page_map, &entries)?)) {
                *flag |= entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0;
            }
        }
        ranges.extend(flagged_pages(entries.start / 8 * PAGE, &is_written));
    }
    Ok(ranges)
}

/// The ranges of the pages from `start` on whose flags are set.
pub(super) fn flagged_pages(mut start: u64, flags: &[bool]) -> impl Iterator<Item = Range<u64>> {
    flags.chunk_by(PartialEq::eq).filter_map(move |group| {
        let range = start..start + group.len() as u64 * PAGE;
        start = range.end;
        group[0].then_some(range)
    })
}
