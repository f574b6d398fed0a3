//! The steps that give a process its memory.

use std::os::fd::AsRawFd;

use super::layout::Layout;
use super::open_files::Opened;
use super::script::{Script, step};
use super::tree::needed_copies;
use crate::image::{Backing, Extent, Image, Mapping, Segment, SharedMemory};

const WRITABLE: i32 = libc::PROT_READ | libc::PROT_WRITE;
/// Leaves room for the vDSO at the start of the parking.
const SEGMENT_OFFSET: u64 = 2 << 20;
/// One `pread` moves less than 2 GiB.
const MAX_READ_BYTES: u64 = 1 << 30;

/// `index` is the process's in the image.
pub(super) fn restore(script: &mut Script, image: &Image, index: usize, layout: &Layout, opened: &Opened) {
    let process = &image.processes[index];
    let parent = image.processes.iter().position(|other| other.pid == process.family.parent).unwrap_or(index);
    // A moved mapping keeps the advice that its copy had while the children were forked.
    for copies in needed_copies(image, index).into_iter().map(|other| &layout.copies[other]) {
        step!(script, SYS_madvise, copies.start, copies.end - copies.start, libc::MADV_DOFORK);
    }
    let keys = process.attributes.protection_keys;
    // Keys are given out in order, so those between the wanted ones are taken too and freed at the end.
    let all_keys = || (1..u64::from(u64::BITS)).take_while(|key| keys >> key != 0);
    all_keys().for_each(|_| step!(script, SYS_pkey_alloc, 0, 0));

    let mut parked = layout.parking();
    for (mapping, &copy) in process.mappings.iter().zip(&layout.copy_of[index]) {
        let Mapping { start, size, protection, protection_key, .. } = *mapping;
        let mut mapped_as = if mapping.pages.is_empty() { protection } else { WRITABLE };
        let mut map = |file: i32, offset: u64, flags: i32| {
            let flags = mapping.flags | flags | libc::MAP_FIXED_NOREPLACE;
            step!(script, SYS_mmap, start, size, mapped_as, flags, file, offset);
        };
        match mapping.backing {
            Backing::Kernel => {
                move_mapping(script, parked, size, start);
                parked += size;
                continue;
            }
            Backing::Anonymous if mapping.is_movable() => move_mapping(script, copy, size, start),
            Backing::Anonymous => map(-1, 0, libc::MAP_ANONYMOUS),
            Backing::Parent { mapping: theirs } => {
                let offset = start - image.processes[parent].mappings[theirs].start;
                move_mapping(script, layout.copy_of[parent][theirs] + offset, size, start);
                mapped_as = WRITABLE;
            }
            Backing::File { open_file, offset } => map(opened.number(open_file), offset, 0),
            Backing::Shared { memory, offset } => match image.shared_memory[memory].segment {
                Some(segment) => {
                    step!(script, SYS_shmat, segment.id, start, 0);
                    mapped_as = WRITABLE;
                }
                None => map(opened.shared_memory[memory].as_raw_fd(), offset, 0),
            },
        }
        if !mapping.is_movable() {
            fill(script, start, &mapping.pages, opened);
        }
        for &advice in &mapping.advice {
            step!(script, SYS_madvise, start, size, advice);
        }
        if keys >> protection_key & 1 == 1 {
            step!(script, SYS_pkey_mprotect, start, size, protection, protection_key);
        } else if mapped_as != protection {
            step!(script, SYS_mprotect, start, size, protection);
        }
    }
    all_keys().filter(|key| keys >> key & 1 == 0).for_each(|key| step!(script, SYS_pkey_free, key));
}

/// The kernel must have been told to give the segment's id out next.
pub(super) fn create_segment(
    script: &mut Script,
    memory: &SharedMemory,
    segment: Segment,
    layout: &Layout,
    opened: &Opened,
) {
    let (flags, address) =
        (libc::IPC_CREAT | libc::IPC_EXCL | segment.mode.cast_signed(), layout.parking() + SEGMENT_OFFSET);
    step!(script, SYS_shmget, segment.key, memory.size, flags);
    step!(script, SYS_shmat, segment.id, address, 0);
    fill(script, address, &memory.contents, opened);
    step!(script, SYS_shmdt, address);
}

pub(super) fn move_mapping(script: &mut Script, from: u64, size: u64, to: u64) {
    step!(script, SYS_mremap, from, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to);
}

/// The reads are never short, since the data file is in memory and every signal is blocked.
fn fill(script: &mut Script, start: u64, contents: &[Extent], opened: &Opened) {
    for &Extent { offset, size, position } in contents {
        for done in (0..size.div_ceil(MAX_READ_BYTES)).map(|read| read * MAX_READ_BYTES) {
            let length = MAX_READ_BYTES.min(size - done);
            step!(
                script,
                SYS_pread64,
                opened.data.as_raw_fd(),
                start + offset + done,
                length,
                position + done
            );
        }
    }
}
