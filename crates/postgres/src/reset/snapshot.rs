//! Copies of the rows and sequences at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandtest_store::Key;
use serde::{Deserialize, Serialize};
use tokio_postgres::SimpleQueryMessage;

use super::catalog::{Catalog, HIDE_TRIGGERS, Position, Table, lock};
use super::connection::{ResetConnection, Versions};
use super::{ResetError, State};

/// Where the server keeps the files. It outlives a full restore.
pub(crate) const SNAPSHOT_FOLDER: &str = "/sandtest/snapshots";

/// Keeps writers out and lets readers in.
const NO_WRITERS: &str = "SHARE ROW EXCLUSIVE";

/// Cheap to clone. It goes by names, so it still fits after a full restore has rebuilt the same schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    schema: Key,
    /// The generation of the baseline that it derives from.
    #[serde(default)]
    baseline: u64,
    /// Only the tables that have rows.
    pub(super) tables: Arc<BTreeMap<String, Rows>>,
    pub(super) sequences: Arc<BTreeMap<String, Position>>,
}

/// A table's rows in `COPY`'s text format, in the table's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rows {
    file: String,
}

impl Rows {
    pub fn path(&self) -> String {
        format!("{SNAPSHOT_FOLDER}/{}", self.file)
    }
}

impl Snapshot {
    pub(super) fn empty(catalog: &Catalog, baseline: u64) -> Self {
        let mut tables: Vec<_> =
            catalog.tables.iter().map(|table| [table.name.clone(), table.columns.join(",")]).collect();
        let mut sequences: Vec<_> = catalog.sequences.iter().map(|sequence| &sequence.name).collect();
        tables.sort();
        sequences.sort();
        let schema = Key::builder("schema").add_all(tables.concat()).add_all(sequences).finish();
        Self { schema, baseline, tables: Arc::default(), sequences: Arc::default() }
    }

    /// Whether both have the same tables, columns and sequences.
    pub fn fits(&self, other: &Self) -> bool {
        self.schema == other.schema
    }

    /// Whether both derive from one baseline, so that they differ in nothing but rows and sequences.
    pub fn shares_baseline(&self, other: &Self) -> bool {
        self.baseline == other.baseline
    }

    /// Its files in the snapshot folder.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.tables.values().map(|rows| rows.file.as_str())
    }

    /// Copies `tables` into the snapshot as they are now. Returns those whose file is not empty.
    pub(super) async fn copy_tables<'a>(
        &mut self,
        connection: &ResetConnection,
        tables: Vec<&'a Table>,
        generation: u64,
    ) -> Result<Vec<&'a Table>, ResetError> {
        let copies = Arc::make_mut(&mut self.tables);
        for table in &tables {
            copies.remove(&table.name);
        }
        // Opening a table's file would copy it into the sandbox's layer. Asking for its size does not.
        let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();
        let in_use =
            "SELECT ARRAY(SELECT relid FROM unnest($1::oid[]) AS relid WHERE pg_relation_size(relid) > 0)";
        let in_use: Vec<u32> = connection.client.query_one(in_use, &[&oids]).await?.try_get(0)?;
        let tables: Vec<_> = tables.into_iter().filter(|table| in_use.contains(&table.oid)).collect();

        let file = |table: &Table| format!("{generation}-{}", table.oid);
        let copy = |table: &&Table| format!("COPY {} TO '{SNAPSHOT_FOLDER}/{}';", table.name, file(table));
        let responses = connection.client.simple_query(&tables.iter().map(copy).collect::<String>()).await?;
        for (table, response) in tables.iter().zip(responses) {
            if let SimpleQueryMessage::CommandComplete(1..) = response {
                copies.insert(table.name.clone(), Rows { file: file(table) });
            }
        }
        Ok(tables)
    }

    /// Copies all sequences into the snapshot as they are now.
    async fn copy_sequences(
        &mut self,
        connection: &ResetConnection,
        catalog: &Catalog,
    ) -> Result<(), ResetError> {
        // A connection could use its cached numbers without moving the sequence, so cached sequences are restarted.
        let cached = || catalog.sequences.iter().enumerate().filter(|(_, sequence)| sequence.cached);
        connection
            .client
            .batch_execute(&cached().map(|(_, sequence)| sequence.lock()).collect::<String>())
            .await?;
        let positions = connection.positions().await?;
        let restart = cached().filter_map(|(index, sequence)| Some(sequence.move_to(*positions.get(index)?)));
        connection.client.batch_execute(&restart.collect::<String>()).await?;
        self.note_positions(catalog, positions);
        Ok(())
    }

    pub(super) fn note_positions(&mut self, catalog: &Catalog, positions: Vec<Position>) {
        let names = catalog.sequences.iter().map(|sequence| sequence.name.clone());
        self.sequences = Arc::new(names.zip(positions).collect());
    }
}

/// Copies every table and puts a trigger on it. Also returns the tables whose file is not empty.
pub(super) async fn take_baseline<'a>(
    connection: &ResetConnection,
    catalog: &'a Catalog,
    generation: u64,
) -> Result<(State, Vec<&'a Table>), ResetError> {
    let client = &connection.client;
    client.batch_execute(&lock(&catalog.tables, NO_WRITERS)).await?;
    let mut baseline = Snapshot::empty(catalog, generation);
    let tables = catalog.tables.iter().filter(|table| !table.is_reference_data).collect();
    let in_use = baseline.copy_tables(connection, tables, generation).await?;
    baseline.copy_sequences(connection, catalog).await?;
    client
        .batch_execute(&(catalog.tables.iter().map(Table::watch).collect::<String>() + HIDE_TRIGGERS))
        .await?;
    let (versions, untracked) = (clear_marks(connection, catalog).await?, connection.untracked().await?);
    Ok((State { catalog: catalog.clone(), versions, untracked, anchor: baseline.clone(), baseline }, in_use))
}

/// Copies the tables that changed since the anchor.
pub(super) async fn take_changes(
    connection: &ResetConnection,
    state: &State,
    generation: u64,
) -> Result<(Snapshot, Versions), ResetError> {
    let catalog = &state.catalog;
    connection.client.batch_execute(&lock(&catalog.tables, NO_WRITERS)).await?;
    let ((), changes) = tokio::try_join!(connection.check_untracked(state), connection.changes(state))?;
    let tables = catalog.tables.iter().filter(|table| changes.contains(&table.oid)).collect();
    let mut snapshot = state.anchor.clone();
    snapshot.copy_tables(connection, tables, generation).await?;
    snapshot.copy_sequences(connection, catalog).await?;
    Ok((snapshot, clear_marks(connection, catalog).await?))
}

/// The caller must have locked writers out.
async fn clear_marks(connection: &ResetConnection, catalog: &Catalog) -> Result<Versions, ResetError> {
    let marked =
        catalog.tables.iter().zip(connection.versions().await?).filter(|(_, version)| version.is_none());
    connection.client.batch_execute(&marked.map(|(table, _)| table.clear_mark()).collect::<String>()).await?;
    Ok(connection.versions().await?)
}
