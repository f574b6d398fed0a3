//! Redacts an event before any report sees it.
//!
//! Every pattern here names all its fields, so that a new field or kind of step does not compile until it is handled.

use sandtest_spec::redact::Redact;
use sandtest_spec::{Redactor, redact_fields};

use crate::{
    Event, Excerpt, Failure, HttpResponse, Items, Observed, Outcome, StepId, StepRecord, TestId, TestResult,
    TestStart,
};

redact_fields!(TestId { name; file, line, suite });
redact_fields!(TestStart { test; turn });
redact_fields!(TestResult { test, outcome, steps; turn, duration, suite_duration });
redact_fields!(Failure { step, problems, observed, trace, earlier, repeat; });
redact_fields!(StepId { title; number, setup, attempts });
redact_fields!(StepRecord { step, observed, trace; started, duration });
redact_fields!(HttpResponse { url, headers, body, events; status });
redact_fields!(Items { items; total });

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
            Self::Reply { value } => value.redact(redactor),
            Self::Case { report: text } | Self::Logs { text } => text.redact(redactor),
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
