//! One try of a step, and what it found.

use std::fmt;
use std::time::Duration;

use sandtest_http::{Client, Head};
use sandtest_spec::{Diagnostic, Matcher, Mismatch, Span, parse_json};
use serde_json::Value;
use tokio::time::Instant;

use super::{Capture, CaptureInput, CaptureSource, Expectation, Step};
use crate::{Observed, report};

/// When an attempt must be over. `Display` shows the time that was allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    at: Instant,
    allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Self {
        Self { at: Instant::now() + allowed, allowed }
    }

    pub fn remaining(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// How long ago it passed.
    pub fn overrun(self) -> Duration {
        self.at.elapsed()
    }

    /// The result of `work`, if it comes in time.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout_at(self.at, work).await.ok()
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&report::duration(self.allowed))
    }
}

pub(crate) struct Attempt {
    pub problems: Vec<Diagnostic>,
    pub observed: Option<Observed>,
    pub captured: Vec<(String, Value)>,
    /// How many tries there have been, with this one.
    pub tries: u32,
    /// Whether the result depends on a connection having closed, which a service's crash could also explain.
    pub connection_closed: bool,
    /// An expectation with an upper bound, which must keep holding until the next step with effects.
    pub upper_bound: Option<Expectation>,
    /// Whether a retry would certainly fail too.
    pub(super) is_final: bool,
    pub(super) deadline: Deadline,
    span: Span,
    captures: Vec<Capture>,
}

impl Attempt {
    pub(super) fn new(step: &Step, deadline: Deadline) -> Self {
        Self {
            problems: Vec::new(),
            observed: None,
            captured: Vec::new(),
            tries: 1,
            connection_closed: false,
            upper_bound: None,
            is_final: false,
            deadline,
            span: step.span.clone(),
            captures: step.captures.clone(),
        }
    }

    pub fn passed(&self) -> bool {
        self.problems.is_empty()
    }

    /// Adds a problem with the step as a whole.
    pub(super) fn fail(&mut self, message: impl fmt::Display) {
        self.problems.push(self.problem(message));
    }

    pub(super) fn fail_with_help(&mut self, message: impl fmt::Display, help: impl Into<String>) {
        self.problems.push(self.problem(message).help(help));
    }

    /// Fails the step if the stack has refused what it asked for. Any other error stops the run.
    pub(super) fn check_accepted(&mut self, outcome: sandtest_stack::Result<()>) -> crate::Result<()> {
        match outcome {
            Err(error) if error.code() == sandtest_stack::Code::Invalid => self.fail(error),
            other => other?,
        }
        Ok(())
    }

    pub(super) fn span(&self) -> Span {
        self.span.clone()
    }

    fn problem(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::new(message.to_string(), self.span())
    }

    /// Matches `value`, which messages call `name`, if the step expects anything of it.
    pub(super) fn check(&mut self, matcher: Option<&Matcher>, name: &str, value: &Value) {
        if let Some(matcher) = matcher {
            self.add_mismatches(matcher.check_as(name, value));
        }
    }

    pub(super) fn add_mismatches(&mut self, mismatches: Vec<Mismatch>) {
        self.problems.extend(mismatches.into_iter().map(Diagnostic::from));
    }

    /// Checks a server's refusal against the step's `error`, whose value is `code`.
    pub(super) fn check_refusal(
        &mut self,
        expected: Option<&Matcher>,
        server: &str,
        code: &Value,
        message: &str,
    ) {
        match expected {
            Some(matcher) => self.add_mismatches(matcher.check_as("error", code)),
            None => self.fail(format!("{server} refused it with error {code}")),
        }
        self.capture_from(&Value::Null);
        if let Some(problem) = self.problems.first_mut() {
            problem.message = format!("{}: {message}", problem.message);
        }
    }

    /// Fails if the step, whose command has succeeded, has an `error`.
    pub(super) fn check_no_refusal(&mut self, expected: Option<&Matcher>) {
        let problem =
            |it: &Matcher| Diagnostic::new("expected an error, but the command succeeded", it.span().clone());
        self.problems.extend(expected.map(problem));
    }

    pub(super) fn has_captures(&self) -> bool {
        !self.captures.is_empty()
    }

    pub(super) fn captures_text(&self) -> bool {
        self.captures.iter().any(|capture| matches!(capture.source, CaptureSource::Text))
    }

    pub(super) fn captures_json(&self) -> bool {
        self.captures.iter().any(|capture| matches!(capture.source, CaptureSource::Path(_)))
    }

    pub(super) fn capture_from(&mut self, json: &Value) {
        self.capture(&CaptureInput { json: Some(json), ..CaptureInput::default() });
    }

    pub(super) fn capture_response(
        &mut self,
        client: &Client,
        head: &Head,
        json: Option<&Value>,
        text: Option<&str>,
    ) {
        self.capture(&CaptureInput {
            json,
            text,
            headers: Some(&head.headers),
            cookies: &client.cookies(head),
        });
    }

    /// Parses the body or output as JSON, if a capture needs that. It is `None` if the text is not JSON.
    pub(super) fn json_to_capture(&mut self, text: &[u8]) -> Option<Value> {
        if !self.captures_json() || !self.passed() {
            return None;
        }
        let parsed = parse_json(text);
        if let Err(error) = &parsed
            && error.is_data()
        {
            self.fail(format!("there is too much to capture from: {error}"));
        }
        parsed.ok()
    }

    /// Takes the step's captures. They are skipped after a mismatch, because their errors would only repeat
    /// it.
    pub(super) fn capture(&mut self, input: &CaptureInput<'_>) {
        if !self.passed() {
            return;
        }
        for capture in &self.captures {
            match capture.take(input) {
                Ok(value) => self.captured.push((capture.name.clone(), value)),
                Err(problem) => self.problems.push(problem),
            }
        }
    }
}
