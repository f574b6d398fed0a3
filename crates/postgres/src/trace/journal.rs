//! The app's latest statements, as they came.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{StatementError, Tally};
use crate::sql::Purpose;

/// How many bytes of statements are kept.
const CAPACITY: usize = 2 << 20;

/// Queries from drivers and health checks that touch none of the app's tables or functions.
const HANDSHAKE_QUERIES: &[&str] = &[
    "",
    "select 1",
    "select pg_catalog.version()",
    "select version()",
    "show standard_conforming_strings",
    "show transaction isolation level",
];

/// The journal of the app's statements. Clones share it, and it outlives a full restore.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Entries>>);

#[derive(Clone, Default)]
pub(crate) struct Entries {
    entries: VecDeque<Entry>,
    bytes: usize,
    pub tally: Tally,
    /// A logging setting that a statement has changed. Later statements may be missing from the log.
    pub silenced_by: Option<&'static str>,
}

/// One string that the app sent to be run.
#[derive(Clone)]
pub(super) struct Entry {
    /// The server's process for its connection.
    pub pid: u32,
    pub sql: String,
    /// As the log has them: `$1 = 'a', $2 = NULL`.
    pub parameters: String,
    /// The most significant purpose among its statements.
    pub purpose: Purpose,
    pub duration_ms: Option<f64>,
    pub running: bool,
    pub error: Option<StatementError>,
}

impl Journal {
    /// A copy that shares nothing with this one.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.lock().clone())))
    }

    pub fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock()
    }
}

impl Entries {
    /// Adds an entry, and returns its number.
    pub(super) fn push(&mut self, entry: Entry) -> u64 {
        self.bytes += entry.weight();
        self.entries.push_back(entry);
        while self.bytes > CAPACITY
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.weight();
        }
        self.tally.entries += 1;
        self.tally.entries - 1
    }

    /// Whether every statement so far would have had the same response on a database without rows.
    pub fn has_only_handshakes(&self) -> bool {
        let is_handshake = |entry: &Entry| {
            let sql = entry.sql.trim().trim_end_matches(';');
            entry.purpose != Purpose::Query
                || HANDSHAKE_QUERIES.iter().any(|query| sql.eq_ignore_ascii_case(query))
        };
        self.oldest() == 0 && self.entries.iter().all(is_handshake)
    }

    pub(super) fn entry(&mut self, number: u64) -> Option<&mut Entry> {
        let index = usize::try_from(number.checked_sub(self.oldest())?).ok()?;
        self.entries.get_mut(index)
    }

    /// Marks an entry as failed. It keeps its first error.
    pub(super) fn fail(&mut self, number: u64, error: StatementError) {
        let Some(entry) = self.entry(number) else { return };
        let before = entry.weight();
        entry.running = false;
        entry.error.get_or_insert(error);
        let added = entry.weight() - before;
        self.bytes += added;
    }

    /// The entries from `number` on, and how many of them have been dropped.
    pub(super) fn since(&self, number: u64) -> (impl Iterator<Item = &Entry>, u64) {
        let earlier = usize::try_from(number.saturating_sub(self.oldest())).unwrap_or(usize::MAX);
        (self.entries.iter().skip(earlier), self.oldest().saturating_sub(number))
    }

    fn oldest(&self) -> u64 {
        self.tally.entries - self.entries.len() as u64
    }
}

impl Entry {
    fn weight(&self) -> usize {
        let error = self.error.iter().flat_map(|error| error.detail.iter().chain([&error.message]));
        size_of::<Self>() + error.chain([&self.sql, &self.parameters]).map(String::len).sum::<usize>()
    }
}
