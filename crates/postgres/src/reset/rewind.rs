//! The transaction that puts the database back.

use std::collections::BTreeSet;

use super::catalog::{Position, Sequence, Table, lock, suspend_triggers};
use super::session::{Changes, Session};
use super::{Obstacle, Snapshot, State, verify};

/// Readers wait too, so nobody sees a table between its two states.
const EXCLUSIVE: &str = "ACCESS EXCLUSIVE";

/// Returns every table's file.
pub(super) async fn rewind(
    session: &Session,
    state: &State,
    target: &Snapshot,
    verify: bool,
) -> Result<Vec<u32>, Obstacle> {
    let (client, catalog) = (&session.client, &state.catalog);
    // The query for the sequences would fail if one had been dropped, which is not the reason to give.
    let (changes, untracked, positions) =
        tokio::join!(session.changes(state), session.check_untracked(state), session.positions());
    let (mut changes, (), mut positions) = (changes?, untracked?, positions?);
    if verify {
        // A background worker's write must not pass for a fault of ours.
        let sequences: String = catalog.sequences.iter().map(Sequence::lock).collect();
        client.batch_execute(&(lock(&catalog.tables, EXCLUSIVE) + &sequences)).await?;
        positions = session.positions().await?;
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
        let (taken, latest) = tokio::join!(biased; client.batch_execute(&locks), session.changes(state));
        taken?;
        (changes, locks, is_current) = (latest?, String::new(), true);
    };

    let mut sql = restore_tables(state, target, &changes, &tables);
    sql.extend(moved.iter().map(|(sequence, position)| sequence.move_to(*position)));
    let (restored, filenodes) = tokio::join!(biased; client.batch_execute(&sql), session.filenodes());
    restored?;
    if verify {
        verify::compare(session, state, target).await?;
    }
    // A table that we have not locked may have been truncated just now, and must still count as changed.
    let known = catalog.tables.iter().zip(&state.filenodes).zip(filenodes?);
    Ok(known.map(|((table, old), new)| if locked.contains(&table.oid) { new } else { *old }).collect())
}

/// The tables that changed since the anchor, or that differ between it and the target.
fn to_restore<'a>(state: &'a State, target: &Snapshot, changes: &Changes) -> Vec<&'a Table> {
    let differs = |table: &&Table| changes.contains_key(&table.oid) || !shares_rows(state, target, table);
    state.catalog.tables.iter().filter(differs).collect()
}

fn shares_rows(state: &State, target: &Snapshot, table: &Table) -> bool {
    state.anchor.tables.get(&table.name) == target.tables.get(&table.name)
}

fn restore_tables(state: &State, target: &Snapshot, changes: &Changes, tables: &[&Table]) -> String {
    if tables.is_empty() {
        return String::new();
    }
    let is_worth_undoing = |table: &&Table| {
        let logged = changes.get(&table.oid).copied().flatten();
        shares_rows(state, target, table)
            && logged.is_some_and(|logged| logged.unsigned_abs() < target.count(table))
    };
    let (undone, refilled): (Vec<_>, Vec<_>) = tables.iter().copied().partition(is_worth_undoing);
    let oids = tables.iter().map(|table| table.oid.to_string()).collect::<Vec<_>>().join(", ");

    let mut sql = suspend_triggers(&oids);
    // A new file keeps the rows in order, with no gaps for the next test's rows to fall into.
    // Frozen rows are visible even to a snapshot that was taken while its reader waited for us.
    for table in refilled {
        sql += &format!("TRUNCATE ONLY {};", table.name);
        if let Some(rows) = target.tables.get(&table.name) {
            sql += &format!("COPY {} FROM '{}' (FREEZE);", table.name, rows.path());
        }
    }
    sql.extend(undone.into_iter().map(Table::undo));
    sql.extend(tables.iter().map(|table| table.resume_triggers()));
    sql += &format!("DELETE FROM sandtest.marks WHERE relid IN ({oids});");
    if !state.logged.is_empty() {
        sql += &format!("DELETE FROM sandtest.row_log WHERE relid IN ({oids});");
    }
    sql
}
