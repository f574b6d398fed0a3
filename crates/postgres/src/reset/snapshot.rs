//! Copies of the rows and sequences at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandtest_store::Key;
use serde::{Deserialize, Serialize};
use tokio_postgres::SimpleQueryMessage;

use super::catalog::{Catalog, Position, Table, lock};
use super::session::Session;
use super::{Obstacle, State};

/// Where the server keeps the files. It outlives a full restore.
pub(crate) const SNAPSHOT_FOLDER: &str = "/sandtest/snapshots";

/// Keeps writers out and lets readers in.
const NO_WRITERS: &str = "SHARE ROW EXCLUSIVE";

/// Cheap to clone. It goes by names, so it still fits after a full restore has rebuilt the same schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    schema: Key,
    /// Only the tables that have rows.
    pub(super) tables: Arc<BTreeMap<String, Rows>>,
    pub(super) sequences: Arc<BTreeMap<String, Position>>,
}

/// A table's rows in `COPY`'s text format, in the table's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rows {
    file: String,
    pub count: u64,
}

impl Rows {
    pub fn path(&self) -> String {
        format!("{SNAPSHOT_FOLDER}/{}", self.file)
    }
}

impl Snapshot {
    pub(super) fn empty(catalog: &Catalog) -> Self {
        let mut tables: Vec<_> =
            catalog.tables.iter().map(|table| [table.name.clone(), table.columns.join(",")]).collect();
        let mut sequences: Vec<_> = catalog.sequences.iter().map(|sequence| &sequence.name).collect();
        tables.sort();
        sequences.sort();
        let schema = Key::builder("schema").add_all(tables.concat()).add_all(sequences).finish();
        Self { schema, tables: Arc::default(), sequences: Arc::default() }
    }

    /// Whether both have the same tables, columns and sequences.
    pub fn fits(&self, other: &Self) -> bool {
        self.schema == other.schema
    }

    /// Its files in the snapshot folder.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.tables.values().map(|rows| rows.file.as_str())
    }

    pub(super) fn count(&self, table: &Table) -> u64 {
        self.tables.get(&table.name).map_or(0, |rows| rows.count)
    }

    /// This snapshot with `tables` and all sequences as they are now. The caller keeps writers out.
    async fn updated(
        mut self,
        session: &Session,
        catalog: &Catalog,
        tables: Vec<&Table>,
        generation: u64,
    ) -> Result<Self, Obstacle> {
        let copies = Arc::make_mut(&mut self.tables);
        for table in &tables {
            copies.remove(&table.name);
        }
        // Opening a table's file would copy it into the sandbox's layer. Asking for its size does not.
        let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();
        let in_use =
            "SELECT ARRAY(SELECT relid FROM unnest($1::oid[]) AS relid WHERE pg_relation_size(relid) > 0)";
        let in_use: Vec<u32> = session.client.query_one(in_use, &[&oids]).await?.try_get(0)?;
        let tables: Vec<_> = tables.into_iter().filter(|table| in_use.contains(&table.oid)).collect();

        let file = |table: &Table| format!("{generation}-{}", table.oid);
        let copy = |table: &&Table| format!("COPY {} TO '{SNAPSHOT_FOLDER}/{}';", table.name, file(table));
        let answers = session.client.simple_query(&tables.iter().map(copy).collect::<String>()).await?;
        for (table, answer) in tables.into_iter().zip(answers) {
            if let SimpleQueryMessage::CommandComplete(count @ 1..) = answer {
                copies.insert(table.name.clone(), Rows { file: file(table), count });
            }
        }

        // Numbers that a connection has in hand could be drawn without moving the sequence.
        let cached = || catalog.sequences.iter().enumerate().filter(|(_, sequence)| sequence.cached);
        session
            .client
            .batch_execute(&cached().map(|(_, sequence)| sequence.lock()).collect::<String>())
            .await?;
        let positions = session.positions().await?;
        let restart = cached().filter_map(|(index, sequence)| Some(sequence.move_to(*positions.get(index)?)));
        session.client.batch_execute(&restart.collect::<String>()).await?;
        let names = catalog.sequences.iter().map(|sequence| sequence.name.clone());
        self.sequences = Arc::new(names.zip(positions).collect());
        Ok(self)
    }
}

/// Copies every table and puts a trigger on it.
pub(super) async fn take_baseline(
    session: &Session,
    catalog: &Catalog,
    generation: u64,
) -> Result<State, Obstacle> {
    session.client.batch_execute(&lock(&catalog.tables, NO_WRITERS)).await?;
    let tables = catalog.tables.iter().filter(|table| !table.is_reference_data).collect();
    let baseline = Snapshot::empty(catalog).updated(session, catalog, tables, generation).await?;
    let triggers: String = catalog.tables.iter().map(|table| table.watch(baseline.count(table))).collect();
    let ((), filenodes, untracked) =
        tokio::try_join!(session.client.batch_execute(&triggers), session.filenodes(), session.untracked())?;
    let logged = catalog.tables.iter().filter(|table| table.logs_rows(baseline.count(table)));
    let logged = logged.map(|table| table.oid).collect();
    Ok(State { catalog: catalog.clone(), filenodes, logged, untracked, anchor: baseline.clone(), baseline })
}

/// Copies the tables that changed since the anchor. Also returns every table's file.
pub(super) async fn take_changes(
    session: &Session,
    state: &State,
    generation: u64,
) -> Result<(Snapshot, Vec<u32>), Obstacle> {
    let catalog = &state.catalog;
    // First, since a table that was dropped cannot be locked.
    session.changes(state).await?;
    session.client.batch_execute(&lock(&catalog.tables, NO_WRITERS)).await?;
    let (changes, ()) = tokio::try_join!(session.changes(state), session.check_untracked(state))?;
    let tables = catalog.tables.iter().filter(|table| changes.contains_key(&table.oid)).collect();
    let snapshot = state.anchor.clone().updated(session, catalog, tables, generation).await?;
    session
        .client
        .batch_execute("DELETE FROM sandtest.marks WHERE ddl IS NULL; DELETE FROM sandtest.row_log")
        .await?;
    Ok((snapshot, session.filenodes().await?))
}
