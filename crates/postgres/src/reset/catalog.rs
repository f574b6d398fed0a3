//! The tables and sequences that a reset puts back, and the SQL that does it.

use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, Error};

use crate::sql::literal;

/// Above this many rows, putting back only the changed ones is worth giving up their place in the table.
const LARGE: u64 = 1_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalog {
    pub tables: Vec<Table>,
    pub sequences: Vec<Sequence>,
}

/// Names are quoted and qualified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Table {
    pub oid: u32,
    pub name: String,
    /// Those that are not generated.
    pub columns: Vec<String>,
    /// A statement that names the parent fires no statement trigger here.
    has_parent: bool,
    has_rules: bool,
    /// The planner's `relpages, reltuples, relallvisible`.
    estimates: String,
    /// Large and part of an extension, as PostGIS's `spatial_ref_sys` is: watched, but not copied.
    pub is_reference_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sequence {
    pub name: String,
    owner: String,
    /// Whether each connection keeps numbers in hand.
    pub cached: bool,
}

/// Where a sequence stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub last_value: i64,
    pub is_called: bool,
}

impl Catalog {
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let (tables, sequences) = tokio::try_join!(
            client.query_typed(include_str!("sql/tables.sql"), &[]),
            client.query_typed(include_str!("sql/sequences.sql"), &[]),
        )?;
        let table = |row: &tokio_postgres::Row| {
            Ok(Table {
                oid: row.try_get("oid")?,
                name: row.try_get("name")?,
                columns: row.try_get("columns")?,
                has_parent: row.try_get("has_parent")?,
                has_rules: row.try_get("has_rules")?,
                estimates: row.try_get("estimates")?,
                is_reference_data: row.try_get("is_reference_data")?,
            })
        };
        let sequence = |row: &tokio_postgres::Row| {
            Ok(Sequence {
                name: row.try_get("name")?,
                owner: row.try_get("owner")?,
                cached: row.try_get("cached")?,
            })
        };
        Ok(Self {
            tables: tables.iter().map(table).collect::<Result<_, Error>>()?,
            sequences: sequences.iter().map(sequence).collect::<Result<_, Error>>()?,
        })
    }

    /// Reads every sequence itself: a rolled-back insert leaves no other trace, and
    /// `pg_sequence_last_value` cannot tell an unused sequence from one set with `is_called` false.
    pub fn positions_query(&self) -> String {
        let read = |sequence: &Sequence| {
            format!("(SELECT ARRAY[last_value, is_called::int] FROM {})", sequence.name)
        };
        let reads: Vec<_> = self.sequences.iter().map(read).collect();
        format!("SELECT ARRAY(SELECT unnest(ARRAY[{}]::int8[]))", reads.join(", "))
    }
}

impl Table {
    pub fn logs_rows(&self, rows: u64) -> bool {
        rows > LARGE && !self.has_rules && !self.columns.is_empty()
    }

    /// `ENABLE ALWAYS` also catches writers that have set `session_replication_role`.
    pub fn watch(&self, rows: u64) -> String {
        let (when, level, function) = match (self.logs_rows(rows), self.has_parent) {
            (true, _) => ("AFTER", "ROW", "log_row"),
            (false, true) => ("AFTER", "ROW", "mark"),
            (false, false) => ("BEFORE", "STATEMENT", "mark"),
        };
        let name = &self.name;
        format!(
            "CREATE TRIGGER sandtest_reset {when} INSERT OR UPDATE OR DELETE ON {name} \
             FOR EACH {level} EXECUTE FUNCTION sandtest.{function}(); \
             ALTER TABLE ONLY {name} ENABLE ALWAYS TRIGGER sandtest_reset;"
        )
    }

    /// Undoes [`suspend_triggers`]. `TRUNCATE` also forgets the table's size, and another plan could
    /// return rows in another order.
    pub fn resume_triggers(&self) -> String {
        let Self { oid, estimates, .. } = self;
        format!(
            "UPDATE pg_catalog.pg_class SET (relhastriggers, relpages, reltuples, relallvisible) = \
             (true, {estimates}) WHERE oid = {oid};"
        )
    }

    /// Deletes the row versions that the log saw come, and inserts those that it only saw go.
    pub fn undo(&self) -> String {
        let Self { oid, name, .. } = self;
        let columns = self.columns.join(", ");
        format!(
            "DELETE FROM ONLY {name} WHERE ctid = ANY (ARRAY( \
                 SELECT place FROM sandtest.row_log WHERE relid = {oid} AND added)); \
             INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM unnest(ARRAY( \
                 SELECT min(old_row)::{name} FROM sandtest.row_log WHERE relid = {oid} \
                 GROUP BY place, creator HAVING NOT bool_or(added) ORDER BY place));"
        )
    }
}

impl Sequence {
    /// `LOCK` refuses sequences. This changes nothing, and waits for whoever has drawn a number.
    pub fn lock(&self) -> String {
        format!("ALTER SEQUENCE {} OWNER TO {};", self.name, self.owner)
    }

    /// `RESTART` is slower than `setval`, but makes every connection drop its cached numbers.
    pub fn move_to(&self, Position { last_value, is_called }: Position) -> String {
        let restart =
            if self.cached { format!("ALTER SEQUENCE {} RESTART;", self.name) } else { String::new() };
        format!("{restart} SELECT pg_catalog.setval({}, '{last_value}', {is_called});", literal(&self.name))
    }
}

/// Without this flag no trigger fires, not even an `ENABLE ALWAYS` one, and `TRUNCATE` takes a table
/// that foreign keys point to. Nobody else sees it, since it is set again before the commit.
pub(super) fn suspend_triggers(oids: &str) -> String {
    format!("UPDATE pg_catalog.pg_class SET relhastriggers = false WHERE oid IN ({oids});")
}

/// Locks tables until the transaction ends.
pub(super) fn lock<'a>(tables: impl IntoIterator<Item = &'a Table>, mode: &str) -> String {
    tables.into_iter().map(|table| format!("LOCK ONLY {} IN {mode} MODE;", table.name)).collect()
}
