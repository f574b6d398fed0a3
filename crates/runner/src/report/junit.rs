//! JUnit XML: a suite for each file or `[suites]` entry, and a case for each test.

use std::io::{self, Write};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use sandtest_spec::escape_controls;

use super::{FailureText, Report};
use crate::{Event, Outcome, TestResult};

/// Writes the document when the run ends.
pub struct Junit<W> {
    output: W,
    suites: Vec<TestSuite>,
    /// The outbound calls that got no response, and that no failure shows.
    failed_calls: String,
}

impl<W> Junit<W> {
    /// A report that will go to `output`.
    pub fn new(output: W) -> Self {
        Self { output, suites: Vec::new(), failed_calls: String::new() }
    }

    fn add(&mut self, suite: &str, mut case: TestCase) {
        let suite = xml_text(suite);
        case.set_classname(suite.as_str());
        let index = self.suites.iter().rposition(|known| known.name.as_str() == suite).unwrap_or_else(|| {
            self.suites.push(TestSuite::new(suite));
            self.suites.len() - 1
        });
        let suite = &mut self.suites[index];
        suite.set_time(suite.time.unwrap_or_default() + case.time.unwrap_or_default()).add_test_case(case);
    }
}

impl<W: Write + Send> Report for Junit<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::TestFinished(result) => self.add(&result.test.group(), case(result)),
            // Without a case of its own, a run that broke would look green to a CI server.
            Event::Error { message } => {
                self.add(
                    "sandtest",
                    TestCase::new("the run", failed(NonSuccessKind::Error, message, message)),
                );
            }
            Event::Unanswered(call) => {
                self.failed_calls += &format!("An outbound call got no response: {}\n", call.summary);
            }
            Event::Summary(summary) => {
                // These calls belong to no case, and an extra case for them would change the totals.
                if let Some(suite) = self.suites.last_mut()
                    && !self.failed_calls.is_empty()
                {
                    suite.set_system_err(xml_text(&self.failed_calls));
                }
                let mut report = quick_junit::Report::new("sandtest");
                report.add_test_suites(std::mem::take(&mut self.suites)).set_time(summary.duration);
                self.output.write_all(report.to_string().map_err(io::Error::other)?.as_bytes())?;
                self.output.flush()?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn case(result: &TestResult) -> TestCase {
    let status = match &result.outcome {
        Outcome::Passed => TestCaseStatus::success(),
        Outcome::Failed(failure) => {
            let message = failure.problems.first().map_or("", |problem| &problem.message);
            failed(NonSuccessKind::Failure, message, &FailureText(failure).plain())
        }
        Outcome::Skipped { reason } => {
            let mut status = TestCaseStatus::skipped();
            status.set_message(xml_text(reason));
            status
        }
    };
    let mut case = TestCase::new(xml_text(&result.title()), status);
    case.set_time(result.duration);
    case.extra.insert("file".into(), xml_text(&result.test.file).into());
    case.extra.insert("line".into(), result.test.line.to_string().into());
    case
}

fn failed(kind: NonSuccessKind, message: &str, details: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_message(xml_text(message.lines().next().unwrap_or_default()))
        .set_description(xml_text(details));
    status
}

/// XML forbids two characters besides the control ones.
fn xml_text(text: &str) -> String {
    escape_controls(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
