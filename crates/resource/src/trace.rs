//! A resource's part of a trace. All of it is plain data, because it may cross a keeper's socket.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use sandtest_spec::redact_fields;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How many statements or operations of one resource a trace has, once repeats are folded.
pub(crate) const MAX_GROUPS: usize = 20;

/// How many statements it has where they are listed by connection.
const MAX_INTERLEAVED: usize = 80;

/// A moment at which a [`Trace`] can start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The totals at that moment.
    pub tally: Tally,
    /// By the server's clock.
    pub time: SystemTime,
    /// For a server that has no totals, a number that grows with what it does.
    pub position: u64,
    /// The position at which the test began. The operations from there on are shown as earlier ones.
    pub test_position: u64,
    /// Whether the trace lists each statement in its turn with its connection, in place of folding them.
    pub by_connection: bool,
}

impl Mark {
    /// A mark that has only a position.
    pub fn at(position: u64) -> Self {
        Self {
            tally: Tally::default(),
            time: SystemTime::UNIX_EPOCH,
            position,
            test_position: position,
            by_connection: false,
        }
    }
}

/// Running totals of the app's statements. Unlike their texts, these are never dropped to make room.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The strings that the app sent to be run, of which one may hold several statements.
    pub entries: u64,
    /// The statements that count as queries.
    pub queries: u64,
    /// Queries that were sent in one string with a statement that failed, and so may not have run.
    pub unsure: u64,
    /// How often statements may have been missed, and why that last happened.
    gaps: Option<(u64, Uncounted)>,
}

impl Tally {
    /// Notes that statements may have been missed just now.
    pub fn note_gap(&mut self, why: Uncounted) {
        self.gaps = Some((self.gap_count() + 1, why));
    }

    /// Adds the totals of another server.
    pub fn add(&mut self, other: Self) {
        let gap_count = self.gap_count() + other.gap_count();
        self.entries += other.entries;
        self.queries += other.queries;
        self.unsure += other.unsure;
        self.gaps = other.gaps.or(self.gaps.take()).map(|(_, why)| (gap_count, why));
    }

    /// How many queries can have run since `earlier`. It is one number unless a string of several failed.
    pub fn since(&self, earlier: &Self) -> Result<RangeInclusive<u64>, Uncounted> {
        if let Some((count, why)) = &self.gaps
            && *count != earlier.gap_count()
        {
            return Err(why.clone());
        }
        let most = self.queries.saturating_sub(earlier.queries);
        Ok(most.saturating_sub(self.unsure.saturating_sub(earlier.unsure))..=most)
    }

    fn gap_count(&self) -> u64 {
        self.gaps.as_ref().map_or(0, |(count, _)| *count)
    }
}

/// Why it is not known how many queries ran, as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Uncounted(pub String);

/// What the app did in one resource since a [`Mark`].
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Whether the resource runs SQL, so that no total is known without its `queries`.
    pub is_sql: bool,
    /// What was asked of a resource that does not.
    pub operations: Vec<Operation>,
    /// How many of those were left out.
    pub omitted_operations: u64,
    /// In the order of their first run. Those that failed, hang or repeat are the last to be left out.
    pub statements: Vec<Statement>,
    /// How many runs were left out.
    pub omitted_statements: u64,
    /// How many queries ran, if that is known exactly.
    pub queries: Option<u64>,
    /// What was committed, in the order of the first change.
    pub rows: Vec<RowChanges>,
    /// How many changed rows belong to none of those.
    pub omitted_rows: u64,
    /// What may be missing, and why.
    pub notes: Vec<String>,
}

/// A command, a call or a published message, or several that differ only in their values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// Who got it, such as `Valkey`.
    pub server: String,
    /// The first, on one line.
    pub text: String,
    /// What came of the first, such as `miss`. It may be empty.
    pub outcome: String,
    /// Whether the server refused it.
    pub failed: bool,
    /// How often it came.
    pub times: u64,
    /// Whether an earlier step of the test caused it.
    pub earlier: bool,
}

/// A statement, or several that differ only in their values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// The text of the first, on one line.
    pub sql: String,
    /// The parameters of the first, as text.
    pub params: Vec<Option<String>>,
    /// How often it ran.
    pub times: u64,
    /// How long the server took for all of them. It does not time one that fails.
    pub duration_ms: Option<f64>,
    /// Whether it has yet to end.
    pub running: bool,
    /// Why the first failed. All failed with the same code.
    pub error: Option<StatementError>,
    /// Whether it counts as a query. Transaction control and `SET` do not.
    pub counted: bool,
    /// Its connection, counted from 1, in a trace of concurrent requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<usize>,
}

impl Trace {
    /// Keeps the first of `statements` in their order. Each comes with the server's number for its connection.
    pub fn interleave(&mut self, mut statements: impl Iterator<Item = (u64, Statement)>) {
        let mut connections = Vec::new();
        for (id, statement) in statements.by_ref().take(MAX_INTERLEAVED) {
            if !connections.contains(&id) {
                connections.push(id);
            }
            let connection = connections.iter().position(|other| *other == id).map(|index| index + 1);
            self.statements.push(Statement { connection, ..statement });
        }
        self.omitted_statements += statements.count() as u64;
    }

    /// Keeps as many of `statements` as a trace has room for, and counts the runs of the others as omitted.
    pub fn set_statements(&mut self, statements: Vec<Statement>) {
        let mut ranked: Vec<_> = statements.into_iter().enumerate().collect();
        ranked.sort_by_key(|(_, it)| Reverse((it.error.is_some() || it.running, it.counted, it.times)));
        let omitted = ranked.drain(MAX_GROUPS.min(ranked.len())..);
        self.omitted_statements += omitted.map(|(_, statement)| statement.times).sum::<u64>();
        ranked.sort_by_key(|(index, _)| *index);
        self.statements = ranked.into_iter().map(|(_, statement)| statement).collect();
    }
}

/// Why the server refused a statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatementError {
    /// The SQLSTATE.
    pub code: String,
    /// The message.
    pub message: String,
    /// The detail, or else the hint.
    pub detail: Option<String>,
}

/// The rows of one table that were changed in one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowChanges {
    /// The table, or the partition.
    pub table: String,
    /// What was done to them.
    pub change: Change,
    /// The trigger or cascade that did it, such as `trigger audit on notes`. `None` for the app's own statements.
    pub cause: Option<String>,
    /// How many there were.
    pub count: u64,
    /// Whether there may be more, because a transaction changed too many of the table's rows to note.
    pub count_is_partial: bool,
    /// The first few.
    pub rows: Vec<ChangedRow>,
}

/// What was done to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// `INSERT` or `COPY`.
    Inserted,
    /// `UPDATE`.
    Updated,
    /// `DELETE`.
    Deleted,
}

/// A row. Numbers, booleans and JSON keep their types, and the rest is the server's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedRow {
    /// Its columns; of an update, only the primary key and those that changed.
    pub values: Map<String, Value>,
    /// What the columns that an update changed held before it.
    pub before: Map<String, Value>,
    /// Whether the row was so large that its last columns are not known.
    pub is_cut: bool,
}

redact_fields!(Operation { text, outcome; server, failed, times, earlier });
redact_fields!(Statement { sql, params, error; times, duration_ms, running, counted, connection });
redact_fields!(StatementError { message, detail; code });
redact_fields!(RowChanges { rows; table, change, cause, count, count_is_partial });
redact_fields!(ChangedRow { values, before; is_cut });
