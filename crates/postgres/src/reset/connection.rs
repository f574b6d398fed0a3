//! The quick reset's own connection, and the queries that it runs at every reset.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio_postgres::{Client, Error, Statement};

use super::catalog::{Catalog, MARK_PREFIX, Position, positions_query};
use super::untracked::{self, Untracked};
use super::{ResetError, SNAPSHOT_FOLDER, State};

const RESETS_BETWEEN_VACUUMS: u32 = 100;

const ADVISORY_LOCKS: &str = "SELECT ARRAY(SELECT classid::int8 << 32 | objid::int8 FROM pg_lock_status() \
                              WHERE locktype = 'advisory' AND granted AND pid IN ( \
                                  SELECT pid FROM pg_stat_get_activity(NULL) WHERE xact_start IS NULL) ORDER BY 1)";

/// The tables that were written to.
pub(super) type Changes = BTreeSet<u32>;

/// For each table in the catalog's order, a text that maintenance changes, or `None` if it is marked.
pub(super) type Versions = Vec<Option<String>>;

pub(super) struct ResetConnection {
    pub client: Arc<Client>,
    tables: Vec<u32>,
    advisory_locks: Statement,
    positions: Statement,
    untracked: Statement,
    versions: Statement,
    resets: u32,
}

impl ResetConnection {
    pub async fn new(client: Arc<Client>, catalog: &Catalog) -> Result<Self, Error> {
        let (positions, untracked) = (positions_query(&catalog.sequences), untracked::query(&client).await?);
        let (advisory_locks, positions, untracked, versions) = tokio::try_join!(
            client.prepare(ADVISORY_LOCKS),
            client.prepare(&positions),
            client.prepare(&untracked),
            client.prepare(include_str!("sql/versions.sql")),
        )?;
        let tables = catalog.tables.iter().map(|table| table.oid).collect();
        Ok(Self { client, tables, advisory_locks, positions, untracked, versions, resets: 0 })
    }

    /// The tables that changed since the anchor. Fails on a change to a table of which there is no copy.
    pub async fn changes(&self, state: &State) -> Result<Changes, ResetError> {
        let mut changes = Changes::new();
        for ((table, known), now) in
            state.catalog.tables.iter().zip(&state.versions).zip(self.versions().await?)
        {
            if now.is_some() && now == *known {
                continue;
            }
            if table.is_reference_data {
                return Err(ResetError::Unsafe(format!("an extension's table changed ({})", table.name)));
            }
            changes.insert(table.oid);
        }
        Ok(changes)
    }

    pub async fn versions(&self) -> Result<Versions, Error> {
        let marks = format!("{SNAPSHOT_FOLDER}/{MARK_PREFIX}");
        self.client.query_one(&self.versions, &[&self.tables, &marks]).await?.try_get(0)
    }

    pub async fn untracked(&self) -> Result<Untracked, Error> {
        let rows = self.client.query(&self.untracked, &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Fails if something changed that no trigger sees.
    pub async fn check_untracked(&self, state: &State) -> Result<(), ResetError> {
        match untracked::difference(&state.untracked, &self.untracked().await?) {
            Some(difference) => Err(ResetError::Unsafe(difference)),
            None => Ok(()),
        }
    }

    /// Every sequence's position, in the catalog's order.
    pub async fn positions(&self) -> Result<Vec<Position>, Error> {
        let numbers: Vec<i64> = self.client.query_one(&self.positions, &[]).await?.try_get(0)?;
        let position = |&[last_value, called]: &[i64; 2]| Position { last_value, is_called: called != 0 };
        Ok(numbers.as_chunks().0.iter().map(position).collect())
    }

    pub async fn advisory_locks(&self) -> Result<Vec<i64>, Error> {
        self.client.query_one(&self.advisory_locks, &[]).await?.try_get(0)
    }

    /// Autovacuum is off, and each reset leaves dead rows in this catalog.
    pub async fn vacuum_if_due(&mut self) -> Result<(), Error> {
        self.resets = (self.resets + 1) % RESETS_BETWEEN_VACUUMS;
        if self.resets > 0 {
            return Ok(());
        }
        self.client.batch_execute("VACUUM (SKIP_LOCKED, TRUNCATE false) pg_catalog.pg_class").await
    }
}
