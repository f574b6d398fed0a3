//! Assembles what a stack has recorded into a trace that is short enough to read.

use sandtest_egress::{Call, Message, Page};
use sandtest_spec::Redactor;
use sandtest_spec::redact::Redact;

use super::condense::condense;
use super::{LogEntry, Outbound, SentMail, Trace, fit};
use crate::{LogPage, NETWORK, ServiceExit};

/// How many of the latest log lines are considered for a trace.
pub(crate) const LOG_LINES: usize = 1000;
/// How many outbound calls a trace keeps, and how many mail messages.
const MAX_ITEMS: usize = 20;

/// What a stack has recorded since a trace's start.
pub(crate) struct TraceInputs {
    pub log: LogPage,
    pub resources: Vec<sandtest_resource::trace::Trace>,
    pub calls: Page<Call>,
    pub mail: Page<Message>,
    pub exits: Vec<ServiceExit>,
    pub notes: Vec<String>,
}

impl TraceInputs {
    /// The trace, redacted.
    pub fn assemble(self) -> Trace {
        let mut trace = Trace { notes: self.notes, ..Trace::default() };
        trace.add_log(self.log);
        trace.add_last_output(self.exits);
        trace.add_resources(self.resources);
        trace.add_calls(&self.calls);
        trace.add_mail(self.mail);
        trace.redact(&Redactor::current());
        trace
    }
}

impl Trace {
    fn add_log(&mut self, log: LogPage) {
        // The log also has a line for each outbound call, which would repeat `calls`.
        let lines = log.lines.into_iter().filter(|line| line.source != NETWORK);
        let lines: Vec<_> =
            lines.map(|line| LogEntry { text: fit::line(&line.text), source: line.source }).collect();
        let written = log.omitted + lines.len() as u64;
        self.logs = condense(lines);
        self.omitted_logs = written - self.logs.len() as u64;
    }

    fn add_last_output(&mut self, exits: Vec<ServiceExit>) {
        for ServiceExit { service, tail, .. } in exits {
            if !self.logs.iter().any(|line| line.source == service) {
                let tail =
                    tail.iter().map(|text| LogEntry { source: service.clone(), text: fit::line(text) });
                self.logs.splice(..0, tail);
            }
        }
    }

    fn add_resources(&mut self, resources: Vec<sandtest_resource::trace::Trace>) {
        if resources.iter().any(|part| part.is_sql) {
            self.queries = resources.iter().filter(|part| part.is_sql).map(|part| part.queries).sum();
        }
        for part in resources {
            self.operations.extend(part.operations);
            self.omitted_operations += part.omitted_operations;
            self.sql.extend(part.statements);
            self.omitted_sql += part.omitted_statements;
            self.rows.extend(part.rows);
            self.omitted_rows += part.omitted_rows;
            self.notes.extend(part.notes);
        }
        self.operations.iter_mut().for_each(fit::operation);
        self.sql.iter_mut().for_each(fit::statement);
        self.rows.iter_mut().flat_map(|changes| &mut changes.rows).for_each(fit::row);
    }

    fn add_calls(&mut self, calls: &Page<Call>) {
        self.calls = Outbound::fold(&calls.entries);
        if self.calls.len() > MAX_ITEMS {
            self.calls.sort_by_key(|call| call.problem.is_none());
            self.calls.truncate(MAX_ITEMS);
        }
        let shown: u64 = self.calls.iter().map(|call| call.times).sum();
        self.omitted_calls = calls.dropped + calls.entries.len() as u64 - shown;
    }

    fn add_mail(&mut self, mail: Page<Message>) {
        let earlier = mail.entries.len().saturating_sub(MAX_ITEMS);
        let sent = |message: Message| SentMail {
            subject: fit::line(&message.subject),
            to: message.to.iter().map(|address| fit::line(address)).collect(),
        };
        self.mail = mail.entries.into_iter().skip(earlier).map(sent).collect();
        self.omitted_mail = mail.dropped + earlier as u64;
    }
}
