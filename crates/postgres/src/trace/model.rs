//! What a trace holds. All of it is plain data, because it may cross a keeper's socket.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A moment at which a [`Trace`] can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub(crate) tally: Tally,
    /// By the server's clock.
    pub(crate) time: SystemTime,
}

/// Running totals of the app's statements. Unlike their texts, these are never dropped to make room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// What the app sent to be run, of which one may hold several statements.
    pub(crate) entries: u64,
    pub(crate) queries: u64,
    /// Queries that were sent in one string with a statement that failed, and so may not have run.
    pub(crate) unsure: u64,
    pub(crate) garbled: u64,
    pub(crate) unlogged: u64,
    pub(crate) oversized: u64,
}

impl Tally {
    /// How many queries can have run since `earlier`. It is one number unless a string of several failed.
    pub fn since(&self, earlier: &Self) -> Result<RangeInclusive<u64>, Uncounted> {
        let most = self.queries.saturating_sub(earlier.queries);
        if self.garbled != earlier.garbled {
            Err(Uncounted::Garbled)
        } else if self.unlogged != earlier.unlogged {
            Err(Uncounted::Silenced("log_statement".into()))
        } else if self.oversized != earlier.oversized {
            Err(Uncounted::Oversized)
        } else {
            Ok(most.saturating_sub(self.unsure.saturating_sub(earlier.unsure))..=most)
        }
    }
}

/// Why it is not known how many queries ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Uncounted {
    /// The stack does not trace its database.
    #[error("this stack was started without tracing; `sandtest stop` and `sandtest up` start it again")]
    Off,
    /// The configuration has this setting.
    #[error("`postgres.settings` sets `{0}`, which tracing needs for itself; remove it")]
    Configured(String),
    /// SQL has changed this setting.
    #[error("the app or a migration has set `{0}`, which keeps statements out of Postgres's log")]
    Silenced(String),
    /// Messages did not come whole.
    #[error("Postgres's log was garbled, as it is when a very long statement is logged beside another")]
    Garbled,
    /// A string that may hold several statements was not read to its end.
    #[error("the app sent a string of more than {} MiB, which may hold any number", super::message::MAX_BYTES >> 20)]
    Oversized,
}

/// What the app did in the database since a [`Mark`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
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

/// A statement, or several that differ only in their values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// The text of the first, on one line.
    pub sql: String,
    /// The parameters of the first, as text.
    pub params: Vec<Option<String>>,
    /// How often it ran.
    pub times: u64,
    /// How long Postgres took for all of them. It does not time one that fails.
    pub duration_ms: Option<f64>,
    /// Whether it has yet to end.
    pub running: bool,
    /// Why the first failed. All failed with the same code.
    pub error: Option<StatementError>,
    /// Whether it counts as a query. Transaction control and `SET` do not.
    pub counted: bool,
}

/// Why Postgres refused a statement.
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

/// A row. Numbers, booleans and JSON keep their types, and the rest is Postgres's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedRow {
    /// Its columns; of an update, only the primary key and those that changed.
    pub values: Map<String, Value>,
    /// What the columns that an update changed held before it.
    pub before: Map<String, Value>,
    /// Whether the row was so large that its last columns are not known.
    pub is_cut: bool,
}
