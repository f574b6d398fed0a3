//! The journal of what the app has asked of a server that runs no SQL.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::trace::{MAX_GROUPS, Mark, Operation, Trace};

/// How many records are kept.
const CAPACITY: usize = 10_000;
/// Fewer records of one shape than this are shown one by one, since their keys may be what is wrong.
const FOLDED_FROM: usize = 4;
/// How many of the operations of earlier steps a trace has.
const MAX_EARLIER: usize = 10;

/// One command, call or message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// What was asked, on one line.
    pub text: String,
    /// What came of it.
    pub outcome: String,
    /// Whether the server refused it.
    pub failed: bool,
    /// What stays the same among records that differ only in their values.
    pub shape: String,
}

/// The latest records. Clones share them.
#[derive(Clone, Default)]
pub struct Operations(Arc<Mutex<Journal>>);

#[derive(Clone, Default)]
struct Journal {
    records: VecDeque<Record>,
    dropped: u64,
}

impl Operations {
    /// Adds a record, and drops the oldest if there are too many.
    pub fn push(&self, record: Record) {
        let mut journal = self.0.lock();
        journal.records.push_back(record);
        if journal.records.len() > CAPACITY {
            journal.records.pop_front();
            journal.dropped += 1;
        }
    }

    /// This moment, as the start of a trace.
    pub fn mark(&self) -> Mark {
        let journal = self.0.lock();
        Mark::at(journal.dropped + journal.records.len() as u64)
    }

    /// A copy that shares nothing with this one.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// The operations since `start`, after the last of those that earlier steps caused. A stale cache is
    /// explained by what was written before it was read.
    pub fn trace(&self, server: &str, start: &Mark) -> Trace {
        let mut journal = self.0.lock();
        let (dropped, records) = (journal.dropped, &*journal.records.make_contiguous());
        let index = |position: u64| {
            usize::try_from(position.saturating_sub(dropped))
                .map_or(records.len(), |it| it.min(records.len()))
        };
        let (before, since) = records.split_at(index(start.position));
        let mut earlier = fold(server, before.get(index(start.test_position)..).unwrap_or_default());
        earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER));
        earlier.iter_mut().for_each(|operation| operation.earlier = true);

        let mut ranked: Vec<_> = fold(server, since).into_iter().enumerate().collect();
        ranked.sort_by_key(|(_, operation)| Reverse((operation.failed, operation.times)));
        let omitted: u64 = ranked.drain(MAX_GROUPS.min(ranked.len())..).map(|(_, it)| it.times).sum();
        ranked.sort_by_key(|(index, _)| *index);
        Trace {
            operations: earlier
                .into_iter()
                .chain(ranked.into_iter().map(|(_, operation)| operation))
                .collect(),
            omitted_operations: omitted + dropped.saturating_sub(start.position),
            ..Trace::default()
        }
    }
}

fn fold(server: &str, records: &[Record]) -> Vec<Operation> {
    let mut counts = HashMap::<_, usize>::new();
    records.iter().for_each(|record| *counts.entry(&record.shape).or_default() += 1);
    let mut folded = IndexMap::new();
    for Record { text, outcome, failed, shape } in records {
        let key = (shape, failed, (counts[shape] < FOLDED_FROM).then_some((text, outcome)));
        let operation = folded.entry(key).or_insert_with(|| Operation {
            server: server.to_owned(),
            text: text.clone(),
            outcome: outcome.clone(),
            failed: *failed,
            times: 0,
            earlier: false,
        });
        operation.times += 1;
    }
    folded.into_values().collect()
}

/// `text` without the words that have a digit in them, which are most likely ids.
pub fn blank_numbers(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(operations: &Operations, text: &str, failed: bool) {
        operations.push(Record {
            text: text.into(),
            shape: blank_numbers(text),
            failed,
            ..Record::default()
        });
    }

    fn lines(trace: &Trace) -> Vec<(&str, u64, bool)> {
        trace.operations.iter().map(|it| (&*it.text, it.times, it.earlier)).collect()
    }

    #[test]
    fn many_of_one_shape_are_folded_and_a_few_are_not() {
        let operations = Operations::default();
        push(&operations, "before the test", false);
        let test_position = operations.mark().position;
        push(&operations, "DEL list:2", false);
        let start = Mark { test_position, ..operations.mark() };
        (0..9).for_each(|id| push(&operations, &format!("GET user:{id}"), false));
        ["GET list:1", "GET list:2"].iter().for_each(|text| push(&operations, text, false));
        let expected = [
            ("DEL list:2", 1, true),
            ("GET user:0", 9, false),
            ("GET list:1", 1, false),
            ("GET list:2", 1, false),
        ];
        assert_eq!(lines(&operations.trace("Valkey", &start)), expected);
    }

    #[test]
    fn what_is_left_out_is_counted_and_is_never_a_failure() {
        let operations = Operations::default();
        let start = operations.mark();
        (0..CAPACITY).for_each(|index| push(&operations, &"x".repeat(index % 500), false));
        push(&operations, "refused", true);
        let trace = operations.trace("Valkey", &start);
        assert_eq!(lines(&trace).last(), Some(&("refused", 1, false)));
        let shown: u64 = trace.operations.iter().map(|operation| operation.times).sum();
        assert_eq!(
            (trace.operations.len(), shown + trace.omitted_operations),
            (MAX_GROUPS, CAPACITY as u64 + 1)
        );
    }
}
