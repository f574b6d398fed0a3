//! Unlogged tables and sequences, which a base backup leaves out.

use std::sync::Arc;

use tokio_postgres::Client;

use super::catalog::Catalog;
use super::connection::ResetConnection;
use super::{ResetError, Snapshot};

/// Copies every unlogged table and sequence. `generation` must be new to the snapshot folder.
pub(crate) async fn save(client: Arc<Client>, generation: u64) -> Result<Snapshot, ResetError> {
    let mut catalog = Catalog::read(&client).await?;
    catalog.tables.retain(|table| table.is_unlogged);
    catalog.sequences.retain(|sequence| sequence.is_unlogged);
    let connection = ResetConnection::new(client, &catalog).await?;
    // Each copy is a separate statement, so they need one snapshot to be consistent with each other.
    connection.client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
    let mut snapshot = Snapshot::empty(&catalog, generation);
    snapshot.copy_tables(&connection, catalog.tables.iter().collect(), generation).await?;
    snapshot.note_positions(&catalog, connection.positions().await?);
    connection.client.batch_execute("COMMIT").await?;
    Ok(snapshot)
}

/// Puts back what [`save`] copied, in a database that nobody else uses yet.
pub(crate) async fn load(client: &Client, snapshot: &Snapshot) -> Result<(), ResetError> {
    let Catalog { tables, sequences } = Catalog::read(client).await?;
    let saved = tables.iter().filter(|table| snapshot.tables.contains_key(&table.name));
    let mut sql: String = saved.map(|table| table.refill(snapshot)).collect();
    sql.extend(
        sequences
            .iter()
            .filter_map(|sequence| Some(sequence.move_to(*snapshot.sequences.get(&sequence.name)?))),
    );
    Ok(client.batch_execute(&sql).await?)
}
