//! The tables and sequences that a reset puts back, and the SQL that does it.

use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, Error};

use super::{SNAPSHOT_FOLDER, Snapshot};
use crate::sql::literal;

/// How the name of a table's mark in the snapshot folder begins. The file is empty until the table is written to.
pub(crate) const MARK_PREFIX: &str = "written-";

/// Makes the triggers of [`Table::watch`] fire even under `session_replication_role`, and hides them
/// from dumps and from `information_schema`.
pub(super) const HIDE_TRIGGERS: &str = "UPDATE pg_catalog.pg_trigger SET tgenabled = 'A', tgisinternal = true \
                                        WHERE tgfoid = 'information_schema.sandtest_mark'::regproc;";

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
    /// Whether it is a partition or child table. A statement on the parent fires no statement trigger on it.
    has_parent: bool,
    pub is_unlogged: bool,
    /// The planner's `relpages, reltuples, relallvisible`.
    estimates: String,
    /// Large and part of an extension, as PostGIS's `spatial_ref_sys` is: watched, but not copied.
    pub is_reference_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sequence {
    pub name: String,
    owner: String,
    /// Whether each connection caches several numbers at a time.
    pub cached: bool,
    pub is_unlogged: bool,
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
            Sequence::read_all(client),
        )?;
        let table = |row: &tokio_postgres::Row| {
            Ok(Table {
                oid: row.try_get("oid")?,
                name: row.try_get("name")?,
                columns: row.try_get("columns")?,
                has_parent: row.try_get("has_parent")?,
                is_unlogged: row.try_get("is_unlogged")?,
                estimates: row.try_get("estimates")?,
                is_reference_data: row.try_get("is_reference_data")?,
            })
        };
        Ok(Self { tables: tables.iter().map(table).collect::<Result<_, Error>>()?, sequences })
    }
}

impl Table {
    /// SQL that adds the trigger. It runs before the write, so that a write which fails part-way leaves a mark too.
    pub fn watch(&self) -> String {
        let level = if self.has_parent { "ROW" } else { "STATEMENT" };
        format!(
            "CREATE TRIGGER sandtest_reset BEFORE INSERT OR UPDATE OR DELETE ON {} \
             FOR EACH {level} EXECUTE FUNCTION information_schema.sandtest_mark('{}');",
            self.name,
            self.mark()
        )
    }

    /// SQL that clears the table's mark. A rollback cannot undo it, so it must run last, while writers are
    /// locked out.
    pub fn clear_mark(&self) -> String {
        format!("COPY (SELECT WHERE false) TO '{}';", self.mark())
    }

    fn mark(&self) -> String {
        format!("{SNAPSHOT_FOLDER}/{MARK_PREFIX}{}", self.oid)
    }

    /// Gives the table a new file with the rows of `snapshot`, in order and with no gaps for later rows to fall into.
    ///
    /// Without `relhastriggers` no trigger fires, not even an `ENABLE ALWAYS` one, and `TRUNCATE` takes a
    /// table that foreign keys point to. Nobody else sees that, since it is set again before the commit. So
    /// is the table's size, which `TRUNCATE` forgets: another plan could return rows in another order.
    pub fn refill(&self, snapshot: &Snapshot) -> String {
        let Self { oid, name, estimates, .. } = self;
        // Frozen rows are visible even to a transaction that began while its reader waited for us.
        let copy =
            snapshot.tables.get(name).map(|rows| format!("COPY {name} FROM '{}' (FREEZE);", rows.path()));
        format!(
            "UPDATE pg_catalog.pg_class SET relhastriggers = false WHERE oid = {oid}; TRUNCATE ONLY {name}; {} \
             UPDATE pg_catalog.pg_class SET (relhastriggers, relpages, reltuples, relallvisible) = \
             (true, {estimates}) WHERE oid = {oid};",
            copy.unwrap_or_default()
        )
    }
}

impl Sequence {
    pub async fn read_all(client: &Client) -> Result<Vec<Self>, Error> {
        let sequence = |row: &tokio_postgres::Row| {
            Ok(Self {
                name: row.try_get("name")?,
                owner: row.try_get("owner")?,
                cached: row.try_get("cached")?,
                is_unlogged: row.try_get("is_unlogged")?,
            })
        };
        client.query_typed(include_str!("sql/sequences.sql"), &[]).await?.iter().map(sequence).collect()
    }

    /// SQL that locks the sequence. `LOCK` refuses sequences, but this `ALTER` changes nothing and waits for
    /// any transaction that has drawn a number.
    pub fn lock(&self) -> String {
        format!("ALTER SEQUENCE {} OWNER TO {};", self.name, self.owner)
    }

    /// SQL that sets the position. A cached sequence also gets `RESTART`, which is slower than `setval` but
    /// makes every connection drop its cached numbers.
    pub fn move_to(&self, Position { last_value, is_called }: Position) -> String {
        let restart =
            if self.cached { format!("ALTER SEQUENCE {} RESTART;", self.name) } else { String::new() };
        format!("{restart} SELECT pg_catalog.setval({}, '{last_value}', {is_called});", literal(&self.name))
    }
}

/// Reads every sequence itself: a rolled-back insert leaves no other trace, and
/// `pg_sequence_last_value` cannot tell an unused sequence from one set with `is_called` false.
pub(super) fn positions_query(sequences: &[Sequence]) -> String {
    let read =
        |sequence: &Sequence| format!("(SELECT ARRAY[last_value, is_called::int] FROM {})", sequence.name);
    let reads: Vec<_> = sequences.iter().map(read).collect();
    format!("SELECT ARRAY(SELECT unnest(ARRAY[{}]::int8[]))", reads.join(", "))
}

/// Locks tables until the transaction ends.
pub(super) fn lock<'a>(tables: impl IntoIterator<Item = &'a Table>, mode: &str) -> String {
    tables.into_iter().map(|table| format!("LOCK ONLY {} IN {mode} MODE;", table.name)).collect()
}
