//! Tracing what the app has done in the database.

use std::time::SystemTime;

use super::Postgres;
use crate::reset::transaction;
use crate::trace::{self, Journal, Mark, Recorder, Tally, Trace, Uncounted, rows, uncounted};
use crate::{Definition, Error};

/// How many statements it takes for a reset to look at the size of the row notes.
const STATEMENTS_BETWEEN_CHECKS: u64 = 100;

pub(super) struct Tracing {
    is_on: bool,
    journal: Result<Journal, Uncounted>,
    /// Why rows are not traced, although tracing is on.
    rows_error: Option<String>,
    /// How many statements there had been when the row notes were last looked at.
    checked_at: u64,
}

impl Tracing {
    pub fn new(definition: &Definition, is_wanted: bool) -> Self {
        let is_on = is_wanted && definition.config.trace;
        let journal = match trace::conflicting_setting(&definition.config) {
            _ if !is_on => Err(uncounted::off()),
            Some(setting) => Err(uncounted::configured(setting)),
            None => Ok(Journal::default()),
        };
        Self { is_on, journal, rows_error: Some("the database has no baseline yet".into()), checked_at: 0 }
    }

    /// A recorder for the log of a server that is about to start, unless statements are not traced.
    pub fn recorder(&self) -> Option<Recorder> {
        self.journal().map(Recorder::new)
    }

    /// A copy that shares nothing with this one.
    pub fn fork(&self) -> Self {
        let journal = self.journal.as_ref().map(Journal::fork).map_err(Clone::clone);
        Self { journal, rows_error: self.rows_error.clone(), ..*self }
    }

    pub fn journal(&self) -> Option<Journal> {
        self.journal.clone().ok()
    }

    fn tally(&self) -> Tally {
        self.journal.as_ref().map(|journal| journal.lock().tally.clone()).unwrap_or_default()
    }
}

impl Postgres {
    /// Whether tracing is on.
    pub fn is_traced(&self) -> bool {
        self.tracing.is_on
    }

    /// Like [`sync_log`](Self::sync_log), and gives this moment as the start of a trace, if tracing is on.
    pub async fn mark(&self) -> Result<Option<Mark>, Error> {
        let time = self.server.sync_log().await?;
        // A server that has ended changes no more rows, so any time will do.
        let time = time.unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(self.tracing.is_on.then(|| Mark { tally: self.tracing.tally(), time, ..Mark::at(0) }))
    }

    /// Whether a statement may have come since `mark`, not counting those on their way through the log.
    pub(crate) fn may_have_run_since(&self, mark: &Mark) -> bool {
        self.tracing.journal.is_err() || self.tracing.tally() != mark.tally
    }

    /// The totals of all statements that have begun to run before this call.
    pub async fn tally(&self) -> Result<Result<Tally, Uncounted>, Error> {
        let journal = match &self.tracing.journal {
            Ok(journal) => journal,
            Err(why) => return Ok(Err(why.clone())),
        };
        // A statement is in the pipe before it runs, so none is missing once the pipe has been read.
        self.server.sync_log().await?;
        let tally = journal.lock().trusted_tally();
        Ok(self.silencer().await.map_or(tally, Err))
    }

    /// Whether the app has sent anything but the statements that a driver sends as it connects. Without a
    /// journal, any connection counts.
    pub(super) async fn app_may_have_queried(&self) -> Result<bool, Error> {
        Ok(match (self.tally().await?, &self.tracing.journal) {
            (Ok(_), Ok(journal)) => !journal.lock().has_only_handshakes(),
            _ => self.app_connected(),
        })
    }

    /// What the app has done since `start`.
    pub async fn trace(&self, start: &Mark) -> Result<Trace, Error> {
        self.server.sync_log().await?;
        let mut trace = match &self.tracing.journal {
            Ok(journal) => journal.lock().trace(&start.tally, start.by_connection),
            Err(why) => Trace {
                is_sql: true,
                notes: vec![format!("statements are not traced: {why}")],
                ..Trace::default()
            },
        };
        if self.exited().is_some() {
            return Ok(trace);
        }
        if let Some(why) = self.silencer().await {
            trace.queries = None;
            trace.notes.push(format!("statements may be missing: {why}"));
        }
        // The rest of a trace is worth having without its rows.
        let changes = match &self.tracing.rows_error {
            Some(error) => Err(error.clone()),
            None => {
                let changes = self.run_query(|client| async move { rows::read(&client, start.time).await });
                changes.await.map_err(|error| error.to_string())
            }
        };
        match changes {
            Ok(changes) => {
                (trace.rows, trace.omitted_rows) = (changes.rows, changes.omitted_rows);
                trace.notes.extend(changes.notes);
            }
            Err(why) => trace.notes.push(format!("rows are not traced: {why}")),
        }
        Ok(trace)
    }

    /// Puts the triggers that note rows on every table. A resumed database may have been traced, or not.
    pub(super) async fn watch_rows(&mut self, client: &tokio_postgres::Client) {
        let is_on = self.tracing.is_on;
        let watched = transaction(client, || async { Ok(rows::watch(client, is_on).await?) }).await;
        self.tracing.rows_error = watched.err().map(|error| error.to_string());
    }

    /// Keeps the row notes small over a long run, without slowing every reset.
    pub(super) async fn forget_rows_if_due(&mut self) {
        let statements = self.tracing.tally().entries;
        let is_due = self.tracing.journal.is_err()
            || statements >= self.tracing.checked_at + STATEMENTS_BETWEEN_CHECKS;
        if self.tracing.is_on && self.tracing.rows_error.is_none() && is_due {
            self.tracing.checked_at = statements;
            let forgotten =
                self.run_query(|client| async move { client.batch_execute(rows::FORGET).await }).await;
            self.tracing.rows_error = forgotten.err().map(|error| error.to_string());
        }
    }

    /// A setting of a role or database that keeps statements out of the log.
    async fn silencer(&self) -> Option<Uncounted> {
        let query = include_str!("../trace/sql/silencers.sql");
        // If this fails the server has ended, which fails a test by itself.
        let found =
            self.run_query(|client| async move { client.query_typed(query, &[]).await }).await.ok()?;
        found.first()?.try_get(0).ok().map(uncounted::silenced)
    }
}
