//! The events of a run. Every report is a rendering of these events.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::observed::Observed;
use crate::problem::Problem;
use crate::summary::Summary;
use crate::{EarlierStep, Outbound, Trace};

/// The version of the events' JSON form. It changes when a field is removed or changes its meaning.
pub const FORMAT: u32 = 1;

/// Something that happened in a run.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A test is about to start.
    TestStarted(TestStart),
    /// A test has its result.
    TestFinished(TestResult),
    /// The tests run in a random order.
    Shuffled {
        /// The seed that reproduces this order.
        seed: u64,
    },
    /// Another stack is being started. From here on, the events of several tests may interleave.
    WorkerAdded {
        /// The new worker's number, from 2.
        worker: usize,
        /// When, since the run began.
        #[serde(rename = "at_ms", serialize_with = "milliseconds")]
        at: Duration,
    },
    /// A stack was stopped from outside, as when its pod is evicted. Its test gets no result from this
    /// attempt, and runs again.
    StackLost {
        /// The worker that was using the stack.
        worker: usize,
        /// When it was noticed, since the run began.
        #[serde(rename = "at_ms", serialize_with = "milliseconds")]
        at: Duration,
        /// The test that was running, if any.
        test: Option<TestId>,
        /// The reason that the backend gave.
        reason: String,
    },
    /// Something that the user should know, and that fails no test.
    Warning {
        /// The warning.
        message: String,
    },
    /// An outbound call was refused or failed, and no failure's trace shows it.
    Unanswered(Outbound),
    /// `--record` wrote a recording.
    Recorded {
        /// Its path.
        file: PathBuf,
    },
    /// The stack was left running.
    Kept {
        /// The name by which the commands for long-lived stacks find it.
        name: String,
    },
    /// The run could not start or go on.
    Error {
        /// The error message.
        message: String,
    },
    /// Always the last event.
    Summary(Summary),
}

/// Identifies a test.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TestId {
    /// Its name.
    pub name: String,
    /// Its file, relative to the working directory.
    pub file: String,
    /// The line on which it starts.
    pub line: usize,
    /// The suite that this test is, or is a case of. `file` and `line` then point at the suite in the
    /// configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
}

impl TestId {
    /// The heading under which reports list the test: its file, or `suite NAME`.
    pub fn group(&self) -> String {
        self.suite.as_ref().map_or_else(|| self.file.clone(), |name| format!("suite {name}"))
    }
}

impl fmt::Display for TestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.name)
    }
}

/// Where and when a test ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Turn {
    /// The worker that ran the test, counted from 1.
    pub worker: usize,
    /// The round of `--repeat`, counted from 1.
    pub round: u32,
    /// When the first step began, measured from the start of the run.
    #[serde(rename = "started_ms", serialize_with = "milliseconds")]
    pub started: Duration,
}

/// A test that is about to start.
#[derive(Debug, Clone, Serialize)]
pub struct TestStart {
    /// Which test.
    #[serde(flatten)]
    pub test: TestId,
    /// Where and when.
    #[serde(flatten)]
    pub turn: Turn,
}

/// A test that has finished.
#[derive(Debug, Clone, Serialize)]
pub struct TestResult {
    /// Which test.
    #[serde(flatten)]
    pub test: TestId,
    /// Where and when it ran.
    #[serde(flatten)]
    pub turn: Turn,
    /// How long its steps took, without the reset before them.
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,
    /// For a suite or one of its cases, how long the whole suite took, from [`Turn::started`].
    #[serde(rename = "suite_duration_ms", serialize_with = "some_milliseconds")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite_duration: Option<Duration>,
    /// The result.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The steps that ran, with [`Options::trace_steps`](crate::Options::trace_steps).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepRecord>,
}

impl TestResult {
    pub(crate) fn new(test: TestId, turn: Turn, duration: Duration, outcome: Outcome) -> Self {
        Self { test, turn, duration, suite_duration: None, outcome, steps: Vec::new() }
    }

    /// Whether the test failed.
    pub fn is_failure(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }

    /// The test's name, and its round if that is not the first.
    pub fn title(&self) -> String {
        match self.turn.round {
            1 => self.test.name.clone(),
            round => format!("{} [round {round}]", self.test.name),
        }
    }
}

/// A test's result.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// Every step passed.
    Passed,
    /// The test failed.
    Failed(Box<Failure>),
    /// The test was skipped.
    Skipped {
        /// The value of `skip`, or the reason that a suite gave.
        reason: String,
    },
}

impl Outcome {
    pub(crate) fn failure_mut(&mut self) -> Option<&mut Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}

/// Why a test failed.
#[derive(Debug, Clone, Serialize)]
pub struct Failure {
    /// The step that failed. It is `None` if the failure belongs to no single step.
    pub step: Option<StepId>,
    /// Everything that was wrong; never empty.
    pub problems: Vec<Problem>,
    /// What the step got back, if anything.
    pub observed: Option<Observed>,
    /// What the stack did meanwhile.
    pub trace: Trace,
    /// The last few steps before the trace that changed rows or met an error.
    pub earlier: Vec<EarlierStep>,
    /// A shell command that runs this test again, if there is one.
    pub repeat: Option<String>,
}

impl Failure {
    /// What two failures have in common if they are in the same place and have the same reason.
    pub fn signature(&self) -> String {
        let problem = |Problem { file, line, column, message, help, .. }: &Problem| {
            // A hint may quote a log line, which has a time or an id.
            format!(
                "{file}:{line}:{column} {message} {}\n",
                help.concat().replace(|it: char| it.is_ascii_digit(), "")
            )
        };
        let mut signature: String = self.problems.iter().map(problem).collect();
        // All cases of a suite have one place in the configuration, and only their reports tell them apart.
        if let Some(Observed::Case { report }) = &self.observed {
            signature += &report.text;
        }
        signature
    }
}

/// Which step of a test.
#[derive(Debug, Clone, Serialize)]
pub struct StepId {
    /// The step as typed, on one line.
    pub title: String,
    /// Its place among the test's steps, or among those of `setup`, counted from 1.
    pub number: usize,
    /// Whether it belongs to the file's `setup`.
    pub setup: bool,
    /// How often it was tried; more than once only with `within`.
    pub attempts: u32,
}

/// What one step did.
#[derive(Debug, Clone, Serialize)]
pub struct StepRecord {
    /// Which step.
    pub step: StepId,
    /// When the step began, measured from the start of the test.
    #[serde(rename = "started_ms", serialize_with = "milliseconds")]
    pub started: Duration,
    /// How long it took.
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,
    /// What it got back, if anything.
    pub observed: Option<Observed>,
    /// What the stack did between its start and its end.
    pub trace: Trace,
}

pub(crate) fn milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((duration.as_secs_f64() * 1e6).round() / 1e3)
}

fn some_milliseconds<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    milliseconds(&duration.unwrap_or_default(), serializer)
}
