//! Making files survive a power cut.

use std::fs::File;
use std::panic::resume_unwind;
use std::{io, thread};

use walkdir::{DirEntry, WalkDir};

/// Syncs on many threads, since a data folder has a thousand files and a disk flushes many as quickly as one.
pub fn sync_tree(tree: WalkDir) -> io::Result<()> {
    const THREADS: usize = 32;
    let entries = tree.into_iter().collect::<Result<Vec<_>, _>>()?;
    let sync =
        |entries: &[DirEntry]| entries.iter().try_for_each(|entry| File::open(entry.path())?.sync_all());
    thread::scope(|scope| {
        let shares = entries.chunks(entries.len() / THREADS + 1);
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || sync(share))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
