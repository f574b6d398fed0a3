//! An append-only list with a memory cap, which readers follow with cursors.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: usize = 128 << 20;

/// A position in a [`Journal`]. The default is its very start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor(u64);

/// What a [`Journal`] gained after a cursor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page<T> {
    /// The entries, oldest first.
    pub entries: Vec<T>,
    /// Where to read on from.
    pub next: Cursor,
    /// How many entries after the cursor have made room for newer ones. Counts are unknown unless it is 0.
    pub dropped: u64,
}

/// The newest entries of a sequence.
pub struct Journal<T> {
    log: watch::Sender<Log<T>>,
}

struct Log<T> {
    entries: VecDeque<(T, usize)>,
    /// The position of the oldest entry that is kept.
    start: u64,
    bytes: usize,
}

impl<T> Log<T> {
    fn end(&self) -> Cursor {
        Cursor(self.start + self.entries.len() as u64)
    }
}

impl<T: Clone> Journal<T> {
    pub(crate) fn new() -> Self {
        Self { log: watch::Sender::new(Log { entries: VecDeque::new(), start: 0, bytes: 0 }) }
    }

    /// Appends an entry that holds about `bytes` of memory.
    pub(crate) fn push(&self, entry: T, bytes: usize) {
        self.log.send_modify(|log| {
            while log.entries.len() >= MAX_ENTRIES || log.bytes + bytes > MAX_BYTES {
                let Some((_, freed)) = log.entries.pop_front() else { break };
                log.bytes -= freed;
                log.start += 1;
            }
            log.entries.push_back((entry, bytes));
            log.bytes += bytes;
        });
    }

    /// The position after the newest entry.
    pub fn cursor(&self) -> Cursor {
        self.log.borrow().end()
    }

    /// The entries after `cursor`.
    pub fn since(&self, cursor: Cursor) -> Page<T> {
        let log = self.log.borrow();
        let seen = usize::try_from(cursor.0.saturating_sub(log.start)).unwrap_or(usize::MAX);
        Page {
            entries: log.entries.iter().skip(seen).map(|(entry, _)| entry.clone()).collect(),
            next: log.end(),
            dropped: log.start.saturating_sub(cursor.0),
        }
    }

    /// Waits until there is an entry after `cursor`. The deadline is the caller's.
    pub async fn wait(&self, cursor: Cursor) {
        // The only error is that the sender is gone, and it is borrowed here.
        drop(self.log.subscribe().wait_for(|log| log.end() > cursor).await);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_reader_gets_and_waits_for_what_follows_its_cursor() {
        let journal = Journal::new();
        journal.push("old", 1);
        let cursor = journal.cursor();
        let mut waiting = Box::pin(journal.wait(cursor));
        assert!((&mut waiting).now_or_never().is_none());

        journal.push("new", 1);
        assert!(waiting.now_or_never().is_some());
        let page = journal.since(cursor);
        assert_eq!((page.entries, page.dropped), (vec!["new"], 0));
        assert!(journal.since(page.next).entries.is_empty());
    }

    #[test]
    fn a_reader_is_told_how_much_it_missed() {
        let journal = Journal::new();
        (0..5).for_each(|entry| journal.push(entry, MAX_BYTES / 2));
        let page = journal.since(Cursor(1));
        assert_eq!((page.entries, page.dropped), (vec![3, 4], 2));
    }
}
