//! What a stack did during a step: log lines, outbound calls and mail.

mod condense;

use std::time::Duration;

use indexmap::IndexMap;
use sandtest_outside::Call;
use sandtest_stack::{Cursors, LogQuery, NETWORK, ServiceExit, Stack};
use serde::Serialize;
use tokio::time::Instant;

use self::condense::condense;
use crate::Result;
use crate::observed::{ITEM_LIMIT, clip};

/// How many of the latest log lines there are to choose from.
const LOG_LINES: usize = 1000;
/// How many bytes of a line are kept.
const LINE_BYTES: usize = 2000;

/// What a stack did.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Trace {
    /// What the services and Postgres wrote; of much, the last lines that are not libraries' stack frames.
    pub logs: Vec<LogEntry>,
    /// How many lines were left out.
    pub omitted_logs: u64,
    /// Outbound calls, with repeats folded. Those that went wrong are the last to be left out.
    pub calls: Vec<Outbound>,
    /// How many were left out.
    pub omitted_calls: u64,
    /// The last messages that were sent.
    pub mail: Vec<Letter>,
    /// How many came before them.
    pub omitted_mail: u64,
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
        let mut folded = IndexMap::new();
        for call in calls {
            let entry =
                folded.entry(clip(&call.to_string(), LINE_BYTES)).or_insert_with_key(|summary| Self {
                    summary: summary.clone(),
                    times: 0,
                    problem: call.problem().map(|problem| clip(problem, 4 * LINE_BYTES)),
                    stub_to_paste: call.suggestion(),
                });
            entry.times += 1;
        }
        folded.into_values().collect()
    }
}

/// A message that was sent.
#[derive(Debug, Clone, Serialize)]
pub struct Letter {
    /// Its recipients.
    pub to: Vec<String>,
    /// Its subject.
    pub subject: String,
}

impl Trace {
    /// What the stack has done since `start`, once its log has been silent for `quiet`.
    pub(crate) async fn collect(stack: &Stack, start: Cursors, quiet: Duration) -> Result<Self> {
        settle(stack, quiet).await?;
        let query = LogQuery { since: start.log, tail: Some(LOG_LINES), ..LogQuery::default() };
        let (log, calls, mail) = tokio::try_join!(
            stack.logs(query),
            stack.calls(start.calls, None),
            stack.mail(start.mail, None)
        )?;

        let mut kept = Outbound::fold(&calls.entries);
        if kept.len() > ITEM_LIMIT {
            kept.sort_by_key(|call| call.problem.is_none());
            kept.truncate(ITEM_LIMIT);
        }
        // The log has a line for each call too.
        let lines = log.lines.into_iter().filter(|line| line.source != NETWORK);
        let lines: Vec<_> =
            lines.map(|line| LogEntry { text: clip(&line.text, LINE_BYTES), source: line.source }).collect();
        let (written, logs) = (log.omitted + lines.len() as u64, condense(lines));
        let earlier_mail = mail.entries.len().saturating_sub(ITEM_LIMIT);
        let letters = mail.entries.into_iter().skip(earlier_mail);
        Ok(Self {
            omitted_logs: written - logs.len() as u64,
            logs,
            omitted_calls: calls.dropped + calls.entries.len() as u64
                - kept.iter().map(|c| c.times).sum::<u64>(),
            calls: kept,
            mail: letters
                .map(|mail| Letter { subject: clip(&mail.subject, LINE_BYTES), to: mail.to })
                .collect(),
            omitted_mail: mail.dropped + earlier_mail as u64,
        })
    }

    /// Adds a service's last words, if it said them before the trace began.
    pub(crate) fn include(&mut self, exit: &ServiceExit) {
        if !self.logs.iter().any(|line| line.source == exit.service) {
            let tail = exit
                .tail
                .iter()
                .map(|text| LogEntry { source: exit.service.clone(), text: clip(text, LINE_BYTES) });
            self.logs.splice(..0, tail);
        }
    }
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
