//! Checks a reset by reading every table, whatever the marks said.

use tokio_postgres::types::Type;

use super::catalog::Catalog;
use super::session::Session;
use super::snapshot::{Rows, SNAPSHOT_FOLDER};
use super::{Obstacle, Snapshot, State};

const CHECKSUM: &str = "SELECT sha256(pg_read_binary_file($1)) = \
                        sha256(CASE WHEN $2 IS NULL THEN '' ELSE pg_read_binary_file($2) END)";

/// For tables whose rows are put back one by one, and so may have moved.
const CHECKSUM_IN_ANY_ORDER: &str = "SELECT count(DISTINCT checksum) = 1 FROM unnest(ARRAY[$1, $2]) AS path, LATERAL ( \
         SELECT sha256(textsend(coalesce(string_agg(line, E'\\n' ORDER BY line COLLATE \"C\"), ''))) AS checksum \
         FROM string_to_table(pg_read_file(path), E'\\n') AS line) AS sorted";

/// The caller has locked everything.
pub(super) async fn compare(session: &Session, state: &State, target: &Snapshot) -> Result<(), Obstacle> {
    let (client, catalog) = (&session.client, &state.catalog);
    let mut differences = Vec::new();
    let actual = format!("{SNAPSHOT_FOLDER}/verify");
    for table in catalog.tables.iter().filter(|table| !table.is_reference_data) {
        let expected = target.tables.get(&table.name).map(Rows::path);
        let query = if state.logged.contains(&table.oid) { CHECKSUM_IN_ANY_ORDER } else { CHECKSUM };
        client.batch_execute(&format!("COPY {} TO '{actual}'", table.name)).await?;
        let same = client.query_typed_one(query, &[(&actual, Type::TEXT), (&expected, Type::TEXT)]).await?;
        if !same.try_get::<_, bool>(0)? {
            differences.push(format!("table {}", table.name));
        }
    }
    for (sequence, position) in catalog.sequences.iter().zip(session.positions().await?) {
        if target.sequences.get(&sequence.name) != Some(&position) {
            differences.push(format!("sequence {}", sequence.name));
        }
    }
    if !Snapshot::empty(&Catalog::read(client).await?).fits(target) {
        differences.push("the list of tables, columns and sequences".into());
    }
    if differences.is_empty() { Ok(()) } else { Err(Obstacle::Differences(differences)) }
}
