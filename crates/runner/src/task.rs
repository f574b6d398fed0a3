//! The kinds of work that a run is made of.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sandtest_spec::config::Reset;
use sandtest_spec::{Diagnostic, Span};
use sandtest_stack::{ServiceExit, Stack, TraceQuery};

use crate::contract::Contract;
use crate::external::ExternalSuite;
use crate::{Failure, Options, Outcome, Result, Test, TestFile, TestId, TestResult, Turn, case, recordings};

/// What runs between two resets.
#[derive(Debug, Clone)]
pub(crate) enum Task {
    /// The test with this index in its file.
    Test(Arc<TestFile>, usize),
    Suite(Arc<ExternalSuite>),
}

/// The results of running a task.
pub(crate) struct TaskOutput {
    /// At least one result.
    pub results: Vec<TestResult>,
    /// Whether it may have changed the stack.
    pub had_effects: bool,
}

impl Task {
    pub fn id(&self) -> TestId {
        match self {
            Self::Test(file, index) => {
                let Test { name, lines, .. } = &file.tests[*index];
                TestId { name: name.clone(), file: file.name.clone(), line: *lines.start(), suite: None }
            }
            Self::Suite(suite) => suite.id.clone(),
        }
    }

    /// Why it is skipped, if it is.
    pub fn skip(&self) -> Option<&str> {
        match self {
            Self::Test(file, index) => file.tests[*index].skip.as_deref(),
            Self::Suite(_) => None,
        }
    }

    /// The files that define it, its own first.
    pub fn files(&self) -> Vec<&Path> {
        match self {
            Self::Test(file, _) => {
                [&file.path].into_iter().chain(&file.includes).map(AsRef::as_ref).collect()
            }
            Self::Suite(suite) => vec![&suite.path],
        }
    }

    /// Runs it on a stack that has been reset.
    pub async fn run(
        &self,
        stack: &Stack,
        options: &Options,
        contract: Option<&Contract>,
        turn: Turn,
    ) -> Result<TaskOutput> {
        if options.record {
            stack.start_recording().await?;
        }
        let (mut results, had_effects) = match self {
            Self::Test(file, index) => {
                let case::CaseResult { duration, failure, steps, had_effects } =
                    case::run(stack, file, &file.tests[*index], options, contract).await?;
                let outcome = match failure {
                    Some(failure) => Outcome::Failed(Box::new(failure)),
                    None => Outcome::Passed,
                };
                (
                    vec![TestResult { steps, ..TestResult::new(self.id(), turn, duration, outcome) }],
                    had_effects,
                )
            }
            Self::Suite(suite) => (suite.run(stack, turn).await?, true),
        };
        if options.record
            && let Some(first) = results.first_mut()
        {
            first.recorded = recordings::collect(stack).await?;
        }
        for failure in results.iter_mut().filter_map(|result| result.outcome.failure_mut()) {
            failure.repeat = options.repeat_with.as_ref().and_then(|command| self.repeat_command(command));
        }
        Ok(TaskOutput { results, had_effects })
    }

    /// The extra failure for a task that passed, if services then exited before anything else ran.
    pub async fn late_exit_failure(
        &self,
        exits: &[ServiceExit],
        stack: &Stack,
        options: &Options,
        turn: Turn,
    ) -> Result<TestResult> {
        let span = match self {
            Self::Test(file, index) => file.tests[*index].span.clone(),
            Self::Suite(_) => Span::NONE,
        };
        let problem = |exit: &ServiceExit| {
            let message = format!("{} just after this test's last check", exit.headline());
            Diagnostic::new(message, span.clone()).into()
        };
        let query =
            TraceQuery { since: stack.cursors().await?, quiet: Duration::ZERO, exits: exits.to_vec() };
        let trace = stack.trace(query).await?;
        let repeat = options.repeat_with.as_ref().and_then(|command| self.repeat_command(command));
        let failure = Failure {
            step: None,
            problems: exits.iter().map(problem).collect(),
            observed: None,
            trace,
            repeat,
        };
        let id = self.id();
        let id = TestId { name: format!("{} [afterwards]", id.name), ..id };
        Ok(TestResult::new(id, turn, Duration::ZERO, Outcome::Failed(failure.into())))
    }

    fn repeat_command(&self, command: &[String]) -> Option<String> {
        let TestId { file, line, .. } = self.id();
        let place = match self {
            // With no reset, a test may need those before it.
            Self::Test(own, _) if own.reset == Reset::None => file,
            _ => format!("{file}:{line}"),
        };
        let place = if place.starts_with('-') { format!("./{place}") } else { place };
        shlex::try_join(command.iter().chain([&place]).map(String::as_str)).ok()
    }
}
