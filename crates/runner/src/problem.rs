//! One thing that was wrong in a step.

use sandtest_spec::{Diagnostic, Redactor, Span};
use serde::Serialize;

use crate::TestId;
use sandtest_spec::redact::Redact;

/// One thing that was wrong, and the place in the test file that it concerns.
#[derive(Debug, Clone, Serialize)]
pub struct Problem {
    /// What was wrong.
    pub message: String,
    /// Hints on what to do.
    pub help: Vec<String>,
    /// The file, which may be one that the test's file includes.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// The character in that line, counted from 1.
    pub column: usize,
    #[serde(skip)]
    diagnostic: Diagnostic,
}

impl Problem {
    /// A problem that a suite reported. It has no snippet, because the suite's lines in the configuration
    /// would not explain it.
    pub(crate) fn without_snippet(message: String, suite: &TestId) -> Self {
        Self {
            file: suite.file.clone(),
            line: suite.line,
            column: 1,
            ..Diagnostic::new(message, Span::NONE).into()
        }
    }

    /// The source line and the marks beneath it, each after its gutter and a `|`.
    pub(crate) fn snippet(&self) -> Vec<String> {
        let rendered = Diagnostic::new("", self.diagnostic.span.clone()).render(false);
        rendered.lines().skip(3).map(str::to_owned).collect()
    }

    /// The message with its source snippet, in colour.
    pub(crate) fn render(&self) -> String {
        self.diagnostic.render(true)
    }
}

impl Redact for Problem {
    /// A diagnostic redacts itself and its snippet as it is rendered.
    fn redact(&mut self, redactor: &Redactor) {
        let Self { message, help, file: _, line: _, column: _, diagnostic: _ } = self;
        message.redact(redactor);
        help.redact(redactor);
    }
}

impl From<Diagnostic> for Problem {
    fn from(diagnostic: Diagnostic) -> Self {
        let Diagnostic { message, span, help } = diagnostic.clone();
        let file = span.file().unwrap_or_default().to_owned();
        Self { message, help, file, line: span.line(), column: span.column(), diagnostic }
    }
}
