//! Redacts an event before any report sees it.
//!
//! Every pattern here names all its fields, so that a new field or kind of step does not compile until it is handled.

use sandtest_spec::Redactor;
use serde_json::{Map, Value};

use crate::{
    Answer, ChangedRow, Event, Excerpt, Failure, Items, LogEntry, Observed, Outbound, Outcome, RowChanges,
    SentMail, Statement, StatementError, StepId, StepRecord, TestId, TestResult, TestStart, Trace,
};

/// Something that holds text of the app's or the user's.
pub(crate) trait Redact {
    fn redact(&mut self, redactor: &Redactor);
}

/// Implements [`Redact`] for a struct. The fields after the semicolon hold no such text.
macro_rules! redact_fields {
    ($type:ident { $($text:ident),* ; $($other:ident),* }) => {
        impl Redact for $type {
            fn redact(&mut self, redactor: &Redactor) {
                let Self { $($text,)* $($other: _,)* } = self;
                $($text.redact(redactor);)*
            }
        }
    };
}

redact_fields!(TestId { name; file, line, suite });
redact_fields!(TestStart { test; turn });
redact_fields!(TestResult { test, outcome, steps; turn, duration, suite_duration, recorded });
redact_fields!(Failure { step, problems, observed, trace, repeat; });
redact_fields!(StepId { title; number, setup, attempts });
redact_fields!(StepRecord { step, observed, trace; started, duration });
redact_fields!(Answer { url, headers, body, events; status });
redact_fields!(Items { items; total });
redact_fields!(Trace {
    logs, sql, rows, calls, mail, notes;
    omitted_logs, omitted_sql, queries, omitted_rows, omitted_calls, omitted_mail
});
redact_fields!(LogEntry { text; source });
redact_fields!(Statement { sql, params, error; times, duration_ms, running, counted });
redact_fields!(StatementError { message, detail; code });
redact_fields!(RowChanges { rows; table, change, count, count_is_partial });
redact_fields!(ChangedRow { values, before; is_cut });
redact_fields!(Outbound { summary, problem, stub_to_paste; times });
redact_fields!(SentMail { to, subject; });

impl Redact for Event {
    fn redact(&mut self, redactor: &Redactor) {
        match self {
            Self::TestStarted(start) => start.redact(redactor),
            Self::TestFinished(result) => result.redact(redactor),
            Self::StackLost { test, reason, worker: _, at: _ } => {
                test.redact(redactor);
                reason.redact(redactor);
            }
            Self::Warning { message } | Self::Error { message } => message.redact(redactor),
            Self::Unanswered(call) => call.redact(redactor),
            Self::Shuffled { seed: _ }
            | Self::WorkerAdded { worker: _, at: _ }
            | Self::Recorded { file: _ }
            | Self::Kept { name: _ }
            | Self::Summary(_) => {}
        }
    }
}

impl Redact for Outcome {
    fn redact(&mut self, redactor: &Redactor) {
        match self {
            Self::Passed => {}
            Self::Failed(failure) => failure.redact(redactor),
            Self::Skipped { reason } => reason.redact(redactor),
        }
    }
}

impl Redact for Observed {
    fn redact(&mut self, redactor: &Redactor) {
        match self {
            Self::Response(response) => response.redact(redactor),
            Self::Events(items) | Self::Rows(items) | Self::Calls(items) | Self::Mail(items) => {
                items.redact(redactor);
            }
            Self::Output { stdout, stderr, exit: _ } => {
                stdout.redact(redactor);
                stderr.redact(redactor);
            }
            Self::Case { report } => report.redact(redactor),
        }
    }
}

impl Redact for Excerpt {
    fn redact(&mut self, redactor: &Redactor) {
        match self {
            Self { text, omitted_bytes: 0 } => text.redact(redactor),
            Self { text, omitted_bytes: _ } => *text = redactor.excerpt(text),
        }
    }
}

impl Redact for String {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.string(self);
    }
}

impl Redact for Value {
    fn redact(&mut self, redactor: &Redactor) {
        redactor.json(self);
    }
}

impl Redact for Map<String, Value> {
    fn redact(&mut self, redactor: &Redactor) {
        self.values_mut().for_each(|value| value.redact(redactor));
    }
}

impl Redact for std::collections::BTreeMap<String, String> {
    fn redact(&mut self, redactor: &Redactor) {
        self.values_mut().for_each(|value| value.redact(redactor));
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self, redactor: &Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self, redactor: &Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}
