//! What the server is doing right now, and whether it has done anything.

use std::time::Duration;

use sandtest_resource::Ended;
use tokio_postgres::error::Severity;

use super::Postgres;
use crate::Error;
use crate::error::within;
use crate::reset::Fingerprint;

const IS_BUSY: &str = "SELECT EXISTS (SELECT FROM pg_stat_get_activity(NULL) WHERE backend_type = 'client backend' \
                       AND state IN ('active', 'fastpath function call') AND application_name <> 'sandtest')";

/// Long enough for a large process to write a core dump.
const CRASH_SECONDS: u64 = 60;
const CRASH_POLL: Duration = Duration::from_millis(1);

impl Postgres {
    /// Whether a session of the app has a query under way, even one that sleeps or waits for a lock.
    pub async fn is_busy(&self) -> Result<bool, Error> {
        match self.query_bool(IS_BUSY).await {
            Err(_) if self.death().await?.is_some() => Ok(false),
            // If we cannot connect, because of the connection limit or a dropped database, the app may be busy.
            Err(Error::Client(_)) => Ok(true),
            known => known,
        }
    }

    /// Whether the server is provably as it was when the baseline was taken, but for the state of each session.
    pub async fn is_unchanged(&self) -> bool {
        self.at_baseline.is_some() && self.fingerprint().await == self.at_baseline
    }

    /// The server's fingerprint. `None` if it cannot be read, in which case a change cannot be ruled out.
    pub(super) async fn fingerprint(&self) -> Option<Fingerprint> {
        self.run_query(|client| async move { Fingerprint::read(&client).await }).await.ok()?
    }

    /// Like [`exited`](Self::exited), but first waits for the crash if a process was killed before this call.
    ///
    /// The server ends only once that process has died and been reaped, which takes a while.
    pub async fn death(&self) -> Result<Option<Ended>, Error> {
        // A kept server recovers instead.
        if self.launcher.kept.is_none() && self.exited().is_none() {
            within(CRASH_SECONDS, "waiting for a process of Postgres to end", self.await_dying_processes())
                .await??;
        }
        self.sync_log().await?;
        Ok(self.exited())
    }

    async fn await_dying_processes(&self) -> Result<(), Error> {
        loop {
            let is_dying = match self.query_bool(include_str!("sql/dying.sql")).await {
                Ok(false) => return Ok(()),
                // A server that refuses a connection is alive, and it logs a crash before it acts on one.
                Err(Error::Client(error)) if is_refusal(&error) => false,
                _ => true,
            };
            self.sync_log().await?;
            if self.server.has_crashed() || self.exited().is_some() {
                return self.server.wait().await;
            }
            if !is_dying {
                return Ok(());
            }
            tokio::time::sleep(CRASH_POLL).await;
        }
    }

    async fn query_bool(&self, query: &str) -> Result<bool, Error> {
        self.run_query(|client| async move { client.query_typed_one(query, &[]).await?.try_get(0) }).await
    }
}

fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| error.parsed_severity() == Some(Severity::Fatal))
}
