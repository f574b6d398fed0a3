//! The quick reset: puts back only what changed, in one transaction, under the app's open connections.
//!
//! Triggers mark the tables that are written to. A snapshot is one `COPY` file for each table that
//! has rows, so it adds nothing to the catalog that the app's own DDL could trip over.

mod catalog;
mod lend;
mod rewind;
mod session;
mod snapshot;
mod verify;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use self::catalog::Catalog;
use self::session::{Session, Untracked};
pub(crate) use self::snapshot::{SNAPSHOT_FOLDER, Snapshot};

/// Why the quick way did not work.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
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
    session: Session,
    state: State,
}

/// All that a [`Tracker`] knows, which outlives a stopped server.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    catalog: Catalog,
    /// Each table's file, in the catalog's order.
    filenodes: Vec<u32>,
    /// The tables whose changes are logged row by row.
    logged: BTreeSet<u32>,
    untracked: Untracked,
    baseline: Snapshot,
    /// What the marks and the row log are relative to: the snapshot last taken or restored.
    anchor: Snapshot,
}

impl Tracker {
    /// Starts to follow changes, and takes the baseline. `generation` must be new to the snapshot folder.
    pub async fn install(client: Client, generation: u64) -> Result<Self, Obstacle> {
        client.batch_execute(include_str!("sql/install.sql")).await?;
        let catalog = Catalog::read(&client).await?;
        let session = Session::new(client, &catalog).await?;
        let state = session.transaction(|| snapshot::take_baseline(&session, &catalog, generation)).await?;
        Ok(Self { session, state })
    }

    /// Does the first part of [`install`](Self::install) and takes it back, so that the catalogs are
    /// in the server's memory when it counts.
    pub async fn rehearse(client: &Client) -> Result<(), tokio_postgres::Error> {
        client.batch_execute(concat!("BEGIN;", include_str!("sql/install.sql"))).await?;
        Catalog::read(client).await?;
        client.batch_execute(concat!(include_str!("sql/untracked.sql"), "; ROLLBACK")).await
    }

    /// Goes on where [`into_state`](Self::into_state) left off.
    pub async fn resume(client: Client, state: State) -> Result<Self, Obstacle> {
        Ok(Self { session: Session::new(client, &state.catalog).await?, state })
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
    pub async fn snapshot(&mut self, generation: u64) -> Result<Snapshot, Obstacle> {
        let (session, state) = (&self.session, &self.state);
        let (snapshot, filenodes) =
            session.transaction(|| snapshot::take_changes(session, state, generation)).await?;
        (self.state.anchor, self.state.filenodes) = (snapshot.clone(), filenodes);
        Ok(snapshot)
    }

    /// Puts the database back to `target`, or else to the baseline. Returns the
    /// [advisory locks](Self::advisory_locks) that are still held.
    pub async fn reset(&mut self, target: Option<&Snapshot>, verify: bool) -> Result<Vec<i64>, Obstacle> {
        let (session, state) = (&self.session, &self.state);
        let target = target.unwrap_or(&state.baseline);
        let (waited, locks) = tokio::join!(session.await_open_transactions(), session.advisory_locks());
        let ((), locks) = (waited?, locks?);
        let filenodes = session.transaction(|| rewind::rewind(session, state, target, verify)).await?;
        (self.state.anchor, self.state.filenodes) = (target.clone(), filenodes);
        self.session.vacuum_now_and_then().await?;
        Ok(locks)
    }

    /// The keys of the advisory locks that connections hold. No reset can release them.
    pub async fn advisory_locks(&self) -> Result<Vec<i64>, tokio_postgres::Error> {
        self.session.advisory_locks().await
    }
}
