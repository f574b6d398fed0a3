//! The quick reset: puts back only what changed, in one transaction, under the app's open connections.
//!
//! Triggers mark the tables that are written to. A snapshot is one `COPY` file for each table that
//! has rows, and a mark is a file too, so the app's own DDL and cleaners cannot trip over either.

mod catalog;
mod connection;
mod fingerprint;
mod rewind;
mod snapshot;
mod transaction;
pub(crate) mod unlogged;
mod untracked;
mod verify;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

pub(crate) use self::catalog::MARK_PREFIX;
use self::catalog::{Catalog, Table};
use self::connection::{ResetConnection, Versions};
pub(crate) use self::fingerprint::Fingerprint;
pub(crate) use self::snapshot::{SNAPSHOT_FOLDER, Snapshot};
use self::transaction::await_open_transactions;
pub(crate) use self::transaction::transaction;
use self::untracked::Untracked;

const REPLICATES: &str =
    "SELECT EXISTS (SELECT FROM pg_get_replication_slots()) OR EXISTS (SELECT FROM pg_subscription)";

/// A refill locks a table's indexes and TOAST table too, and Postgres has room for only a few thousand locks.
const TABLES_PER_REFILL: usize = 100;

/// Why a quick reset, or taking its baseline or a snapshot, did not work.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ResetError {
    /// Something happened that only a full restore can undo.
    #[error("{0}")]
    Unsafe(String),
    #[error("Postgres refused the quick way: {}", crate::error::describe(.0))]
    Database(#[from] tokio_postgres::Error),
    /// These tables and sequences are not what they should be after a reset.
    #[error("{} differed after the reset", .0.join(", "))]
    Differences(Vec<String>),
}

/// Follows the changes to a database.
pub(crate) struct Tracker {
    connection: ResetConnection,
    state: State,
}

/// All that a [`Tracker`] knows, which outlives a stopped server.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    catalog: Catalog,
    versions: Versions,
    untracked: Untracked,
    baseline: Snapshot,
    /// What the marks are relative to: the snapshot last taken or restored.
    anchor: Snapshot,
}

impl Tracker {
    /// Starts to follow changes, and takes the baseline. `generation` must be new to the snapshot folder.
    pub async fn install(client: Arc<Client>, generation: u64) -> Result<Self, ResetError> {
        // A slot cannot be rewound, and its reader would take a reset for the app's writes.
        if client.query_typed_one(REPLICATES, &[]).await?.try_get(0)? {
            return Err(ResetError::Unsafe("there is a replication slot or a subscription".into()));
        }
        client.batch_execute(include_str!("sql/install.sql")).await?;
        let catalog = Catalog::read(&client).await?;
        let connection = ResetConnection::new(client, &catalog).await?;
        let (state, in_use) =
            transaction(&connection.client, || snapshot::take_baseline(&connection, &catalog, generation))
                .await?;
        let mut tracker = Self { connection, state };
        // The first test must meet the same pages and indexes as the others, or its rows could come in another order.
        for batch in in_use.chunks(TABLES_PER_REFILL) {
            if !tracker.refill(batch).await? {
                for table in batch {
                    tracker.refill(&[table]).await?;
                }
            }
        }
        Ok(tracker)
    }

    /// Returns `false` if Postgres refuses one of the `tables`. The first reset that needs that table fails in the
    /// same way, and says why.
    async fn refill(&mut self, tables: &[&Table]) -> Result<bool, ResetError> {
        let (connection, state) = (&self.connection, &self.state);
        match transaction(&connection.client, || rewind::refill_unchanged(connection, state, tables)).await {
            Err(ResetError::Database(error)) if error.as_db_error().is_some() => Ok(false),
            versions => {
                self.state.versions = versions?;
                Ok(true)
            }
        }
    }

    /// Runs the first part of [`install`](Self::install) and rolls it back, so that the server has the
    /// catalogs cached for the real one.
    pub async fn warm_up(client: &Client) -> Result<(), tokio_postgres::Error> {
        client.batch_execute(concat!("BEGIN;", include_str!("sql/install.sql"))).await?;
        Catalog::read(client).await?;
        client.batch_execute(&(untracked::query(client).await? + "; ROLLBACK")).await
    }

    /// Goes on where [`into_state`](Self::into_state) left off.
    pub async fn resume(client: Arc<Client>, state: State) -> Result<Self, ResetError> {
        Ok(Self { connection: ResetConnection::new(client, &state.catalog).await?, state })
    }

    pub fn into_state(self) -> State {
        self.state
    }

    pub fn baseline(&self) -> &Snapshot {
        &self.state.baseline
    }

    /// The snapshots whose files are in use here.
    pub fn snapshots(&self) -> [&Snapshot; 2] {
        [&self.state.baseline, &self.state.anchor]
    }

    /// Copies the tables that changed; the rest is shared with earlier snapshots.
    pub async fn snapshot(&mut self, generation: u64) -> Result<Snapshot, ResetError> {
        let (connection, state) = (&self.connection, &self.state);
        let (snapshot, versions) =
            transaction(&connection.client, || snapshot::take_changes(connection, state, generation)).await?;
        (self.state.anchor, self.state.versions) = (snapshot.clone(), versions);
        Ok(snapshot)
    }

    /// Puts the database back to `target`, or else to the baseline. Returns the
    /// [advisory locks](Self::advisory_locks) that are still held.
    pub async fn reset(&mut self, target: Option<&Snapshot>, verify: bool) -> Result<Vec<i64>, ResetError> {
        let (connection, state) = (&self.connection, &self.state);
        let target = target.unwrap_or(&state.baseline);
        let (waited, locks) =
            tokio::join!(await_open_transactions(&connection.client), connection.advisory_locks());
        let ((), locks) = (waited?, locks?);
        let versions =
            transaction(&connection.client, || rewind::rewind(connection, state, target, verify)).await?;
        (self.state.anchor, self.state.versions) = (target.clone(), versions);
        self.connection.vacuum_if_due().await?;
        Ok(locks)
    }

    /// The keys of the advisory locks that connections hold. No reset can release them.
    pub async fn advisory_locks(&self) -> Result<Vec<i64>, tokio_postgres::Error> {
        self.connection.advisory_locks().await
    }
}
