//! One range of addresses that is free in this process and in every process of the image.
//!
//! It starts with room for the [scripts](super::script) and for the vDSO, which has to be parked before it can
//! go to its place. Then comes a copy of each movable mapping. The copies are anonymous memory, so a fork shares
//! them until they are written, and `MADV_DONTNEED` gives zeros as it would not for a mapped file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::FallocateFlags;

use crate::arch::USER_END;
use crate::error::{Context, refuse};
use crate::image::{Image, Mapping, PAGE};
use crate::sys::Region;
use crate::{Result, data};

pub(super) const SCRIPT_BYTES: u64 = 64 << 20;
/// It also serves to fill System V segments, so it is as large as one can sensibly be.
const PARKING_BYTES: u64 = 64 << 30;
const HUGE_PAGE: u64 = 2 << 20;
const FIRST_CANDIDATE: u64 = 1 << 44;
const CANDIDATE_STEP: u64 = 1 << 38;

pub(super) struct Layout {
    pub addresses: Range<u64>,
    /// For each process, the addresses of all its copies.
    pub copies: Vec<Range<u64>>,
    /// For each process and each of its mappings, where the copy is. It means nothing unless that is movable.
    pub copy_of: Vec<Vec<u64>>,
    _region: Region,
}

impl Layout {
    pub fn load(image: &Image, data: &File) -> Result<Self> {
        let mappings = || image.processes.iter().flat_map(|process| &process.mappings);
        let copied: u64 = mappings().filter(|it| it.is_movable()).map(|it| it.size + PAGE + HUGE_PAGE).sum();
        let size = SCRIPT_BYTES + PARKING_BYTES + copied;
        let starts = (0..).map(|step| FIRST_CANDIDATE + step * CANDIDATE_STEP);
        let candidates = starts.map(|start| start..start + size).take_while(|range| range.end < USER_END);
        let mut free =
            candidates.filter(|range| mappings().all(|it| it.end() <= range.start || range.end <= it.start));
        let Some(addresses) = free.next() else { refuse!("no range of addresses is free in every process") };
        let mut next = addresses.start + SCRIPT_BYTES + PARKING_BYTES;
        let mut region = Region::at(next..addresses.end + PAGE).context("reserve memory")?;

        let (mut copies, mut copy_of) = (Vec::new(), Vec::new());
        for process in &image.processes {
            let (first, mut places) = (next, Vec::new());
            for mapping in &process.mappings {
                if mapping.is_movable() && mapping.size >= HUGE_PAGE {
                    // With the same alignment, `mremap` moves whole page tables.
                    next += mapping.start.wrapping_sub(next) % HUGE_PAGE;
                }
                places.push(next);
                if mapping.is_movable() {
                    load(&mut region, next, mapping, data).context("load the saved memory")?;
                    next += mapping.size + PAGE;
                }
            }
            copies.push(first..next);
            copy_of.push(places);
        }
        Ok(Self { addresses: addresses.start..addresses.end + PAGE, copies, copy_of, _region: region })
    }

    /// The start of the room for the vDSO.
    pub fn parking(&self) -> u64 {
        self.addresses.start + SCRIPT_BYTES
    }
}

/// Moves a mapping's pages from the data file to `copy`.
fn load(region: &mut Region, copy: u64, mapping: &Mapping, data: &File) -> io::Result<()> {
    for extent in &mapping.pages {
        for chunk in data::chunks(0..extent.size) {
            let (target, size) = (copy + extent.offset + chunk.start, chunk.end - chunk.start);
            data.read_exact_at(region.bytes(target..target + size), extent.position + chunk.start)?;
            let free = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(data, free, extent.position + chunk.start, size)?;
        }
    }
    // A fork copies one entry for a huge page, in place of 512.
    let first = copy.next_multiple_of(HUGE_PAGE);
    for start in
        (0..(copy + mapping.size).saturating_sub(first) / HUGE_PAGE).map(|page| first + page * HUGE_PAGE)
    {
        let (from, to) = (start - copy, start - copy + HUGE_PAGE);
        let overlaps =
            mapping.pages.iter().map(|it| to.min(it.offset + it.size).saturating_sub(from.max(it.offset)));
        if overlaps.sum::<u64>() >= HUGE_PAGE / 4 * 3 && region.collapse(start..start + HUGE_PAGE).is_err() {
            break;
        }
    }
    Ok(())
}
