//! Our own connection, and the questions that it asks at every reset.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, Statement};

use super::catalog::{Catalog, Position};
use super::{Obstacle, State};

/// How long the app may keep a transaction open or a table locked, before a full restore ends that.
const PATIENCE: Duration = Duration::from_secs(2);
const RESETS_BETWEEN_VACUUMS: u32 = 100;

const FILENODES: &str = "SELECT ARRAY(SELECT pg_relation_filenode(unnest($1::oid[])))";
const ADVISORY_LOCKS: &str = "SELECT ARRAY(SELECT classid::int8 << 32 | objid::int8 FROM pg_lock_status() \
                              WHERE locktype = 'advisory' AND granted AND pid IN ( \
                                  SELECT pid FROM pg_stat_get_activity(NULL) WHERE xact_start IS NULL) ORDER BY 1)";

/// Fingerprints, by what it means when one differs.
pub(super) type Untracked = BTreeMap<String, Option<String>>;

/// The tables that were written to, each with the number of its entries in the row log if those
/// tell all that happened.
pub(super) type Changes = BTreeMap<u32, Option<i64>>;

pub(super) struct Session {
    pub client: Client,
    tables: Vec<u32>,
    activity: Statement,
    advisory_locks: Statement,
    changes: Statement,
    filenodes: Statement,
    positions: Statement,
    untracked: Statement,
    resets: u32,
}

impl Session {
    pub async fn new(client: Client, catalog: &Catalog) -> Result<Self, Error> {
        let positions = catalog.positions_query();
        let (activity, advisory_locks, changes, filenodes, positions, untracked) = tokio::try_join!(
            client.prepare(include_str!("sql/activity.sql")),
            client.prepare(ADVISORY_LOCKS),
            client.prepare(include_str!("sql/changes.sql")),
            client.prepare(FILENODES),
            client.prepare(&positions),
            client.prepare(include_str!("sql/untracked.sql")),
        )?;
        let tables = catalog.tables.iter().map(|table| table.oid).collect();
        Ok(Self {
            client,
            tables,
            activity,
            advisory_locks,
            changes,
            filenodes,
            positions,
            untracked,
            resets: 0,
        })
    }

    /// Runs `work` in a transaction, again and again while the app holds a lock that it needs.
    ///
    /// We give up on a lock long before Postgres looks for deadlocks, so the app is never the victim.
    pub async fn transaction<T, F>(&self, work: impl Fn() -> F) -> Result<T, Obstacle>
    where
        F: Future<Output = Result<T, Obstacle>>,
    {
        let started = Instant::now();
        loop {
            // Requests go out in the order of their first poll, so this saves a round trip.
            let begin = self.client.batch_execute("BEGIN; SET LOCAL lock_timeout = '50ms'");
            let (begun, result) = tokio::join!(biased; begin, work());
            begun?;
            self.client.batch_execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
            let contended = [Some(&SqlState::LOCK_NOT_AVAILABLE), Some(&SqlState::T_R_DEADLOCK_DETECTED)];
            if !matches!(&result, Err(Obstacle::Database(error)) if contended.contains(&error.code())) {
                return result;
            }
            if started.elapsed() > PATIENCE {
                let blocker = self.open_transactions(None).await?.into_iter().next();
                return Err(stuck(&blocker.map_or("unknown".into(), |(_, query)| query)));
            }
        }
    }

    /// Waits for the transactions that are open now. No lock would reveal one that has yet to write.
    pub async fn await_open_transactions(&self) -> Result<(), Obstacle> {
        let started = Instant::now();
        let mut open = self.open_transactions(None).await?;
        while let (Some((_, query)), Some((latest, _))) = (open.first(), open.last()) {
            if started.elapsed() > PATIENCE {
                return Err(stuck(query));
            }
            // Postgres has no way to wait for the end of another transaction.
            tokio::time::sleep(started.elapsed() / 8).await;
            open = self.open_transactions(Some(*latest)).await?;
        }
        Ok(())
    }

    /// The start and last query of each, oldest first.
    async fn open_transactions(
        &self,
        begun_by: Option<SystemTime>,
    ) -> Result<Vec<(SystemTime, String)>, Obstacle> {
        let mut open = Vec::new();
        for row in self.client.query(&self.activity, &[&begun_by]).await? {
            if let Some(database) = row.try_get::<_, Option<&str>>(2)? {
                return Err(Obstacle::Unsafe(format!(
                    "a client is connected to another database, `{database}`"
                )));
            }
            open.push((row.try_get(0)?, row.try_get(1)?));
        }
        Ok(open)
    }

    /// Fails on a change that the quick way cannot undo.
    pub async fn changes(&self, state: &State) -> Result<Changes, Obstacle> {
        let mut changes = Changes::new();
        for row in self.client.query(&self.changes, &[&self.tables, &state.filenodes]).await? {
            if let Some(ddl) = row.try_get::<_, Option<&str>>(1)? {
                return Err(Obstacle::Unsafe(format!("the schema changed ({ddl})")));
            }
            changes.insert(row.try_get(0)?, row.try_get(2)?);
        }
        match state
            .catalog
            .tables
            .iter()
            .find(|table| table.is_reference_data && changes.contains_key(&table.oid))
        {
            Some(table) => Err(Obstacle::Unsafe(format!("an extension's table changed ({})", table.name))),
            None => Ok(changes),
        }
    }

    pub async fn untracked(&self) -> Result<Untracked, Error> {
        let rows = self.client.query(&self.untracked, &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Fails if something changed that no trigger sees.
    pub async fn check_untracked(&self, state: &State) -> Result<(), Obstacle> {
        let now = self.untracked().await?;
        let differing = now.into_iter().find(|(meaning, value)| state.untracked.get(meaning) != Some(value));
        differing.map_or(Ok(()), |(meaning, _)| Err(Obstacle::Unsafe(meaning)))
    }

    /// Every sequence's position, in the catalog's order.
    pub async fn positions(&self) -> Result<Vec<Position>, Error> {
        let numbers: Vec<i64> = self.client.query_one(&self.positions, &[]).await?.try_get(0)?;
        let position = |&[last_value, called]: &[i64; 2]| Position { last_value, is_called: called != 0 };
        Ok(numbers.as_chunks().0.iter().map(position).collect())
    }

    /// Every table's file, in the catalog's order.
    pub async fn filenodes(&self) -> Result<Vec<u32>, Error> {
        self.client.query_one(&self.filenodes, &[&self.tables]).await?.try_get(0)
    }

    pub async fn advisory_locks(&self) -> Result<Vec<i64>, Error> {
        self.client.query_one(&self.advisory_locks, &[]).await?.try_get(0)
    }

    /// Autovacuum is off, and each reset leaves dead rows in these tables.
    pub async fn vacuum_now_and_then(&mut self) -> Result<(), Error> {
        self.resets = (self.resets + 1) % RESETS_BETWEEN_VACUUMS;
        if self.resets > 0 {
            return Ok(());
        }
        let vacuum =
            "VACUUM (SKIP_LOCKED, TRUNCATE false) sandtest.marks, sandtest.row_log, pg_catalog.pg_class";
        self.client.batch_execute(vacuum).await
    }
}

fn stuck(query: &str) -> Obstacle {
    let query: String = query.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect();
    Obstacle::Unsafe(format!("a transaction was still open after {PATIENCE:?} (its last query: {query})"))
}
