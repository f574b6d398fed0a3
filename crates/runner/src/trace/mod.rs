//! What a stack did during a step: log lines, SQL, changed rows, outbound calls and mail.

mod condense;
mod fit;

use std::time::Duration;

use indexmap::IndexMap;
use sandtest_egress::Call;
use sandtest_spec::{Redactor, redact};
use sandtest_stack::database::{self, RowChanges, Statement};
use sandtest_stack::{Cursors, LogQuery, NETWORK, ServiceExit, Stack};
use serde::Serialize;
use tokio::time::Instant;

use self::condense::condense;
use self::fit::LINE_BYTES;
pub(crate) use self::fit::fit_sql;
use crate::Result;
use crate::observed::{ITEM_LIMIT, clip};

/// How many of the latest log lines there are to choose from.
const LOG_LINES: usize = 1000;

/// What a stack did.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Trace {
    /// What the services and Postgres wrote; of much, the last lines that are not libraries' stack frames.
    pub logs: Vec<LogEntry>,
    /// How many lines were left out.
    pub omitted_logs: u64,
    /// The app's SQL, with repeats folded. What failed, hangs or repeats is the last to be left out.
    pub sql: Vec<Statement>,
    /// How many statements were left out.
    pub omitted_sql: u64,
    /// The number that `expect.queries` matches, if it is known.
    pub queries: Option<u64>,
    /// The changes to rows that the app committed.
    pub rows: Vec<RowChanges>,
    /// How many rows of other tables were left out.
    pub omitted_rows: u64,
    /// Outbound calls, with repeats folded. Those that went wrong are the last to be left out.
    pub calls: Vec<Outbound>,
    /// How many were left out.
    pub omitted_calls: u64,
    /// The last messages that were sent.
    pub mail: Vec<SentMail>,
    /// How many came before them.
    pub omitted_mail: u64,
    /// What may be missing, and why.
    pub notes: Vec<String>,
}

/// A line of output.
#[derive(Debug, Clone, Serialize)]
pub struct LogEntry {
    /// A service's name, or `postgres`.
    pub source: String,
    /// The line.
    pub text: String,
}

/// An outbound call, or several that read the same.
#[derive(Debug, Clone, Serialize)]
pub struct Outbound {
    /// Where it went and what became of it, on one line.
    pub summary: String,
    /// How often it was made.
    pub times: u64,
    /// Why it was refused or failed.
    pub problem: Option<String>,
    /// YAML for a stub that would answer it.
    pub stub_to_paste: Option<String>,
}

impl Outbound {
    pub(crate) fn fold(calls: &[Call]) -> Vec<Self> {
        let (mut folded, redactor) = (IndexMap::new(), Redactor::current());
        for call in calls {
            let entry = folded.entry(fit::line(&call.to_string())).or_insert_with_key(|summary| Self {
                summary: summary.clone(),
                times: 0,
                problem: call.problem().map(|problem| clip(&fit::plain(problem), 4 * LINE_BYTES)),
                // The stub should still match once it is pasted.
                stub_to_paste: call.suggestion().map(|stub| redactor.text_with(&stub, |_| "*".into()).into()),
            });
            entry.times += 1;
        }
        folded.into_values().collect()
    }
}

/// A message that was sent.
#[derive(Debug, Clone, Serialize)]
pub struct SentMail {
    /// Its recipients.
    pub to: Vec<String>,
    /// Its subject.
    pub subject: String,
}

impl Trace {
    /// What the stack has done since `start`, once its log has been silent for `quiet`.
    pub(crate) async fn collect(stack: &Stack, start: Cursors, quiet: Duration) -> Result<Self> {
        if !quiet.is_zero() {
            settle(stack, quiet).await?;
        }
        let query = LogQuery { since: start.log, tail: Some(LOG_LINES), ..LogQuery::default() };
        let (log, database, calls, mail) = tokio::try_join!(
            stack.logs(query),
            database(stack, start),
            stack.calls(start.calls, None),
            stack.mail(start.mail, None)
        )?;
        register_credentials(stack).await?;

        let database::Trace { mut statements, omitted_statements, queries, mut rows, omitted_rows, notes } =
            database;
        statements.iter_mut().for_each(fit::statement);
        rows.iter_mut().flat_map(|changes| &mut changes.rows).for_each(fit::row);
        let mut kept = Outbound::fold(&calls.entries);
        if kept.len() > ITEM_LIMIT {
            kept.sort_by_key(|call| call.problem.is_none());
            kept.truncate(ITEM_LIMIT);
        }
        // The log has a line for each call too.
        let lines = log.lines.into_iter().filter(|line| line.source != NETWORK);
        let lines: Vec<_> =
            lines.map(|line| LogEntry { text: fit::line(&line.text), source: line.source }).collect();
        let (written, logs) = (log.omitted + lines.len() as u64, condense(lines));
        let earlier_mail = mail.entries.len().saturating_sub(ITEM_LIMIT);
        let messages = mail.entries.into_iter().skip(earlier_mail);
        Ok(Self {
            omitted_logs: written - logs.len() as u64,
            logs,
            sql: statements,
            omitted_sql: omitted_statements,
            queries,
            rows,
            omitted_rows,
            omitted_calls: calls.dropped + calls.entries.len() as u64
                - kept.iter().map(|c| c.times).sum::<u64>(),
            calls: kept,
            mail: messages
                .map(|mail| SentMail {
                    subject: fit::line(&mail.subject),
                    to: mail.to.iter().map(|address| fit::line(address)).collect(),
                })
                .collect(),
            omitted_mail: mail.dropped + earlier_mail as u64,
            notes,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.logs.is_empty() && self.sql.is_empty() && self.calls.is_empty() && self.mail.is_empty()
    }

    /// Adds the last output of services that have ended, if they wrote it before the trace began.
    pub(crate) async fn include(&mut self, stack: &Stack, exits: &[ServiceExit]) -> Result<()> {
        register_credentials(stack).await?;
        for ServiceExit { service, tail, .. } in exits {
            if !self.logs.iter().any(|line| line.source == *service) {
                let tail =
                    tail.iter().map(|text| LogEntry { source: service.clone(), text: fit::line(text) });
                self.logs.splice(..0, tail);
            }
        }
        Ok(())
    }
}

/// A keeper may have read an `env_file` again since this process connected to it.
async fn register_credentials(stack: &Stack) -> Result<()> {
    redact::register(stack.confidential().await?);
    Ok(())
}

async fn database(stack: &Stack, start: Cursors) -> sandtest_stack::Result<database::Trace> {
    let Some(mark) = start.database else {
        let note = "SQL and rows are not traced, since the stack was being reset or restarted";
        let notes = stack.info().traces_database.then(|| note.to_owned()).into_iter().collect();
        return Ok(database::Trace { notes, ..database::Trace::default() });
    };
    stack.database_trace(mark).await
}

/// How long to listen for more log lines after an answer. Many frameworks send their 500 first, and only
/// then format and log the traceback.
pub(crate) fn quiet_after(status: Option<u16>) -> Duration {
    let server_error = status.is_some_and(|status| status >= 500);
    Duration::from_millis(if server_error { 400 } else { 30 })
}

/// Waits until nothing has been logged for `quiet`, but not for a service that never falls silent.
async fn settle(stack: &Stack, quiet: Duration) -> Result<()> {
    let give_up = Instant::now() + 4 * quiet;
    let mut since = stack.log_cursor().await?;
    while Instant::now() < give_up {
        let page = stack.logs(LogQuery { since, tail: Some(1), wait: Some(quiet), source: None }).await?;
        if page.lines.is_empty() {
            break;
        }
        since = page.next;
    }
    Ok(())
}
