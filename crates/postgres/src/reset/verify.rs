//! Checks a reset by reading every table, whatever the marks said.

use tokio_postgres::types::Type;

use super::catalog::Catalog;
use super::connection::ResetConnection;
use super::snapshot::{Rows, SNAPSHOT_FOLDER};
use super::{ResetError, Snapshot, State};

const CHECKSUM: &str = "SELECT sha256(pg_read_binary_file($1)) = \
                        sha256(CASE WHEN $2 IS NULL THEN '' ELSE pg_read_binary_file($2) END)";

/// Compares every table and sequence with `target`. The caller must have locked them all.
pub(super) async fn compare(
    connection: &ResetConnection,
    state: &State,
    target: &Snapshot,
) -> Result<(), ResetError> {
    let (client, catalog) = (&connection.client, &state.catalog);
    let mut differences = Vec::new();
    let actual = format!("{SNAPSHOT_FOLDER}/verify");
    for table in catalog.tables.iter().filter(|table| !table.is_reference_data) {
        let expected = target.tables.get(&table.name).map(Rows::path);
        client.batch_execute(&format!("COPY {} TO '{actual}'", table.name)).await?;
        let same =
            client.query_typed_one(CHECKSUM, &[(&actual, Type::TEXT), (&expected, Type::TEXT)]).await?;
        if !same.try_get::<_, bool>(0)? {
            differences.push(format!("table {}", table.name));
        }
    }
    for (sequence, position) in catalog.sequences.iter().zip(connection.positions().await?) {
        if target.sequences.get(&sequence.name) != Some(&position) {
            differences.push(format!("sequence {}", sequence.name));
        }
    }
    if !Snapshot::empty(&Catalog::read(client).await?, 0).fits(target) {
        differences.push("the list of tables, columns and sequences".into());
    }
    if differences.is_empty() { Ok(()) } else { Err(ResetError::Differences(differences)) }
}
