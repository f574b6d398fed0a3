//! The transaction that puts the database back.

use std::collections::BTreeSet;

use super::catalog::{Position, Sequence, Table, lock};
use super::connection::{Changes, ResetConnection, Versions};
use super::{ResetError, Snapshot, State, verify};

/// Readers wait too, so nobody sees a table between its two states.
const EXCLUSIVE: &str = "ACCESS EXCLUSIVE";

pub(super) async fn rewind(
    connection: &ResetConnection,
    state: &State,
    target: &Snapshot,
    verify: bool,
) -> Result<Versions, ResetError> {
    let (client, catalog) = (&connection.client, &state.catalog);
    // The untracked check is reported first: a dropped sequence also fails the query for positions, less clearly.
    let (untracked, changes, positions) = tokio::join!(
        biased;
        connection.check_untracked(state),
        connection.changes(state),
        connection.positions(),
    );
    let ((), mut changes, mut positions) = (untracked?, changes?, positions?);
    if verify {
        // Lock everything, so that a background worker's write is not mistaken for a faulty reset.
        let sequences: String = catalog.sequences.iter().map(Sequence::lock).collect();
        client.batch_execute(&(lock(&catalog.tables, EXCLUSIVE) + &sequences)).await?;
        positions = connection.positions().await?;
    }
    let moved: Vec<(&Sequence, Position)> = (catalog.sequences.iter().zip(positions))
        .filter_map(|(sequence, now)| {
            Some((sequence, *target.sequences.get(&sequence.name).filter(|to| **to != now)?))
        })
        .collect();

    // While we wait for a lock, its holder may commit writes to more tables.
    let mut locked = BTreeSet::new();
    let mut locks: String = moved.iter().map(|(sequence, _)| sequence.lock()).collect();
    let mut is_current = !verify;
    let tables = loop {
        let tables = to_restore(state, target, &changes);
        locks
            .insert_str(0, &lock(tables.iter().copied().filter(|table| locked.insert(table.oid)), EXCLUSIVE));
        if locks.is_empty() && is_current {
            break tables;
        }
        let (taken, latest) = tokio::join!(biased; client.batch_execute(&locks), connection.changes(state));
        taken?;
        (changes, locks, is_current) = (latest?, String::new(), true);
    };

    let mut sql: String = tables.iter().map(|table| table.refill(target)).collect();
    sql.extend(moved.iter().map(|(sequence, position)| sequence.move_to(*position)));
    sql.extend(tables.iter().map(|table| table.clear_mark()));
    let (restored, versions) = tokio::join!(biased; client.batch_execute(&sql), connection.versions());
    restored?;
    if verify {
        verify::compare(connection, state, target).await?;
    }
    Ok(merge_versions(state, &locked, versions?))
}

/// Refills those of `tables` that are still as the baseline has them, which changes nothing but their pages.
pub(super) async fn refill_unchanged(
    connection: &ResetConnection,
    state: &State,
    tables: &[&Table],
) -> Result<Versions, ResetError> {
    let client = &connection.client;
    client.batch_execute(&lock(tables.iter().copied(), EXCLUSIVE)).await?;
    let changes = connection.changes(state).await?;
    let unchanged = || tables.iter().filter(|table| !changes.contains(&table.oid));
    client.batch_execute(&unchanged().map(|table| table.refill(&state.baseline)).collect::<String>()).await?;
    Ok(merge_versions(state, &unchanged().map(|table| table.oid).collect(), connection.versions().await?))
}

/// The known versions, with the `latest` for the `locked` tables. Any other table may have changed just now, and
/// must still count as changed.
fn merge_versions(state: &State, locked: &BTreeSet<u32>, latest: Versions) -> Versions {
    let known = state.catalog.tables.iter().zip(&state.versions).zip(latest);
    known.map(|((table, old), new)| if locked.contains(&table.oid) { new } else { old.clone() }).collect()
}

/// The tables that changed since the anchor, or that differ between it and the target.
fn to_restore<'a>(state: &'a State, target: &Snapshot, changes: &Changes) -> Vec<&'a Table> {
    let differs = |table: &&Table| {
        changes.contains(&table.oid) || state.anchor.tables.get(&table.name) != target.tables.get(&table.name)
    };
    state.catalog.tables.iter().filter(differs).collect()
}
