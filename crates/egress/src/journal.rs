//! An append-only list with a memory cap, which readers follow with cursors.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: usize = 128 << 20;
const BATCH_BYTES: usize = 4 << 20;

/// A position in a [`Journal`]. The default is its very start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor(u64);

/// The entries of a [`Journal`] after a cursor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page<T> {
    /// The entries, oldest first.
    pub entries: Vec<T>,
    /// The cursor for the next read.
    pub next: Cursor,
    /// The end of the journal at the time of the read. Only a size-limited batch has `next` before `end`.
    pub end: Cursor,
    /// How many entries after the cursor were evicted. Unless this is 0, `entries` is incomplete.
    pub dropped: u64,
}

impl<T> Page<T> {
    /// Fetches further batches with `read`, until this page's `end` is reached.
    pub async fn complete<F, E>(mut self, read: impl Fn(Cursor) -> F) -> Result<Self, E>
    where
        F: Future<Output = Result<Self, E>>,
    {
        while self.next < self.end {
            let batch = read(self.next).await?;
            self.entries.extend(batch.entries);
            self.dropped += batch.dropped;
            self.next = batch.next;
        }
        Ok(self)
    }
}

/// An append-only list that evicts its oldest entries when it is full.
pub struct Journal<T> {
    log: watch::Sender<Log<T>>,
}

#[derive(Clone)]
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

    /// A copy that shares nothing with this one.
    pub(crate) fn fork(&self) -> Self {
        Self { log: watch::Sender::new(self.log.borrow().clone()) }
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
        self.page(cursor, usize::MAX)
    }

    /// As many of the entries after `cursor` as fit in one message between processes, and at least one.
    pub fn batch_since(&self, cursor: Cursor) -> Page<T> {
        self.page(cursor, BATCH_BYTES)
    }

    fn page(&self, cursor: Cursor, mut room: usize) -> Page<T> {
        let log = self.log.borrow();
        let first = cursor.0.clamp(log.start, log.end().0);
        let mut entries = Vec::new();
        for (entry, bytes) in
            log.entries.iter().skip(usize::try_from(first - log.start).unwrap_or(usize::MAX))
        {
            if *bytes > room && !entries.is_empty() {
                break;
            }
            room = room.saturating_sub(*bytes);
            entries.push(entry.clone());
        }
        let next = Cursor(first + entries.len() as u64);
        Page { entries, next, end: log.end(), dropped: log.start.saturating_sub(cursor.0) }
    }

    /// Waits until there is an entry after `cursor`. There is no timeout.
    pub async fn wait(&self, cursor: Cursor) {
        // `wait_for` fails only if the sender is dropped, and `self` owns the sender.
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

    #[tokio::test]
    async fn batches_add_up_to_the_whole() {
        let journal = Journal::new();
        for (entry, bytes) in [(0, 1), (1, 1), (2, 2 * BATCH_BYTES), (3, 1)] {
            journal.push(entry, bytes);
        }
        let first = journal.batch_since(Cursor::default());
        assert_eq!(first.entries, [0, 1]);
        let whole =
            first.complete(|next| std::future::ready(Ok::<_, ()>(journal.batch_since(next)))).await.unwrap();
        assert_eq!((whole.entries, whole.next), (vec![0, 1, 2, 3], journal.cursor()));
    }

    #[test]
    fn a_reader_is_told_how_much_it_missed() {
        let journal = Journal::new();
        (0..5).for_each(|entry| journal.push(entry, MAX_BYTES / 2));
        let page = journal.since(Cursor(1));
        assert_eq!((page.entries, page.dropped), (vec![3, 4], 2));
    }
}
