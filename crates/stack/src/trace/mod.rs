//! What a stack did during a step: log lines, SQL, changed rows, operations on other resources, outbound calls and mail.

mod assemble;
mod condense;
mod fit;

use std::time::Duration;

use indexmap::IndexMap;
use sandtest_egress::Call;
pub use sandtest_resource::trace::{
    Change, ChangedRow, Operation, RowChanges, Statement, StatementError, Tally, Uncounted,
};
use sandtest_spec::{Redactor, clip, redact_fields};
use serde::{Deserialize, Serialize};

pub(crate) use self::assemble::{LOG_LINES, TraceInputs};
use self::fit::LINE_BYTES;
pub use self::fit::shorten_sql;
use crate::{Cursors, ServiceExit};

/// The period that a trace covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceQuery {
    /// Where the trace starts.
    pub since: Cursors,
    /// The trace ends once the log has been silent for this long.
    pub quiet: Duration,
    /// Services whose last output the trace must include, even if it was written before `since`.
    pub exits: Vec<ServiceExit>,
}

impl TraceQuery {
    /// From `since` until now.
    pub fn since(since: Cursors) -> Self {
        Self { since, quiet: Duration::ZERO, exits: Vec::new() }
    }

    /// From `since` until the app has finished logging about a response with this `status`, if one came. Many
    /// frameworks send their 500 first, and only then format and log the traceback.
    pub fn after_response(since: Cursors, status: Option<u16>) -> Self {
        let is_server_error = status.is_some_and(|status| status >= 500);
        Self { quiet: Duration::from_millis(if is_server_error { 400 } else { 30 }), ..Self::since(since) }
    }
}

/// What a stack did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trace {
    /// The output of the services and resources. Long output is cut to its last lines, without libraries'
    /// stack frames.
    pub logs: Vec<LogEntry>,
    /// How many lines were left out.
    pub omitted_logs: u64,
    /// The app's SQL, with repeats folded. Statements that failed, hang or repeat are the last to be left
    /// out.
    pub sql: Vec<Statement>,
    /// How many statements were left out.
    pub omitted_sql: u64,
    /// The number that `expect.queries` matches, if it is known.
    pub queries: Option<u64>,
    /// The changes to rows that the app committed.
    pub rows: Vec<RowChanges>,
    /// How many rows of other tables were left out.
    pub omitted_rows: u64,
    /// What the app asked of the resources that run no SQL, with repeats folded.
    pub operations: Vec<Operation>,
    /// How many operations were left out.
    pub omitted_operations: u64,
    /// Outbound calls, with repeats folded. Those that went wrong are the last to be left out.
    pub calls: Vec<Outbound>,
    /// How many calls were left out.
    pub omitted_calls: u64,
    /// The last messages that were sent.
    pub mail: Vec<SentMail>,
    /// How many earlier messages were left out.
    pub omitted_mail: u64,
    /// The faults that are in force, a clock that has been moved, and what may be missing.
    pub notes: Vec<String>,
}

/// A line of output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogEntry {
    /// The name of a service or a resource.
    pub source: String,
    /// The line.
    pub text: String,
}

/// An outbound call, or several with the same summary.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outbound {
    /// Its destination and outcome, on one line.
    pub summary: String,
    /// How often it was made.
    pub times: u64,
    /// Why it was refused or failed.
    pub problem: Option<String>,
    /// YAML for a stub that would match it.
    pub stub_to_paste: Option<String>,
}

impl Outbound {
    /// One entry for each distinct call, in order of first occurrence.
    pub fn fold(calls: &[Call]) -> Vec<Self> {
        let (mut folded, redactor) = (IndexMap::new(), Redactor::current());
        for call in calls {
            let entry = folded.entry(fit::line(&call.to_string())).or_insert_with_key(|summary| Self {
                summary: summary.clone(),
                times: 0,
                problem: call.problem().map(|problem| clip(&fit::plain(problem), 4 * LINE_BYTES)),
                // A secret becomes a wildcard, so that the pasted stub still matches.
                stub_to_paste: call.suggestion().map(|stub| redactor.text_with(&stub, |_| "*".into()).into()),
            });
            entry.times += 1;
        }
        folded.into_values().collect()
    }
}

/// A message that was sent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SentMail {
    /// Its recipients.
    pub to: Vec<String>,
    /// Its subject.
    pub subject: String,
}

impl Trace {
    /// Whether the trace has no log lines, SQL, operations, calls or mail.
    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
            && self.sql.is_empty()
            && self.operations.is_empty()
            && self.calls.is_empty()
            && self.mail.is_empty()
    }
}

redact_fields!(Trace {
    logs, sql, rows, operations, calls, mail, notes;
    omitted_logs, omitted_sql, queries, omitted_rows, omitted_operations, omitted_calls, omitted_mail
});
redact_fields!(LogEntry { text; source });
redact_fields!(Outbound { summary, problem, stub_to_paste; times });
redact_fields!(SentMail { to, subject; });
