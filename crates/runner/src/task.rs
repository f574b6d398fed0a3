//! The kinds of work that a run is made of.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sandtest_egress::RawExchange;
use sandtest_spec::config::Reset;
use sandtest_spec::{Diagnostic, Span};
use sandtest_stack::{ServiceExit, Stack, TraceQuery};

use crate::contract::Contract;
use crate::external::ExternalSuite;
use crate::{
    Failure, Options, Outbound, Outcome, Result, Stacks, Test, TestFile, TestId, TestResult, Turn, case,
    recordings,
};

/// What runs between two resets.
#[derive(Debug, Clone)]
pub(crate) enum Task {
    /// The test with this index in its file.
    Test(Arc<TestFile>, usize),
    Suite(Arc<ExternalSuite>),
}

/// What a task runs with.
pub(crate) struct TaskContext<'a> {
    /// It has been reset.
    pub stack: &'a Stack,
    pub stacks: &'a Stacks,
    pub options: &'a Options,
    pub contract: Option<&'a Contract>,
    pub turn: Turn,
    pub notify: &'a (dyn Fn(Notice) -> Result<()> + Sync),
}

/// What a task has to report while it runs.
pub(crate) enum Notice {
    Case(Box<TestResult>),
    /// The outbound calls that got no response on a stack that has ended.
    FailedCalls(Vec<Outbound>),
    /// With `--record`, what real hosts have sent.
    Recorded(Vec<RawExchange>),
}

/// The results of running a task.
pub(crate) struct TaskOutput {
    /// Those that were not in a [`Notice`].
    pub results: Vec<TestResult>,
    /// Whether a notice had a failure.
    pub has_failed_case: bool,
    /// Whether it may have changed the stack.
    pub had_effects: bool,
}

impl TaskOutput {
    pub fn has_passed(&self) -> bool {
        !self.has_failed_case && !self.results.iter().any(TestResult::is_failure)
    }
}

impl Task {
    pub fn id(&self) -> TestId {
        match self {
            Self::Test(file, index) => {
                let test @ Test { name, .. } = &file.tests[*index];
                TestId { name: name.clone(), file: file.name.clone(), line: test.line(), suite: None }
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

    pub async fn run(&self, context: &TaskContext<'_>) -> Result<TaskOutput> {
        let TaskContext { stack, options, contract, turn, .. } = *context;
        if options.record {
            stack.start_recording().await?;
        }
        let mut output = match self {
            Self::Test(file, index) => {
                let case::CaseResult { duration, failure, steps, had_effects } =
                    case::run(stack, file, &file.tests[*index], options, contract).await?;
                let outcome = match failure {
                    Some(failure) => Outcome::Failed(Box::new(failure)),
                    None => Outcome::Passed,
                };
                let result = TestResult { steps, ..TestResult::new(self.id(), turn, duration, outcome) };
                TaskOutput { results: vec![result], has_failed_case: false, had_effects }
            }
            Self::Suite(suite) => suite.run(context).await?,
        };
        if options.record {
            (context.notify)(Notice::Recorded(recordings::collect(stack).await?))?;
        }
        for failure in output.results.iter_mut().filter_map(|result| result.outcome.failure_mut()) {
            failure.repeat = self.repeat_command(options);
        }
        Ok(output)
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
        let repeat = self.repeat_command(options);
        let failure = Failure {
            step: None,
            problems: exits.iter().map(problem).collect(),
            observed: None,
            trace,
            earlier: Vec::new(),
            repeat,
        };
        let id = self.id();
        let id = TestId { name: format!("{} [afterwards]", id.name), ..id };
        Ok(TestResult::new(id, turn, Duration::ZERO, Outcome::Failed(failure.into())))
    }

    fn repeat_command(&self, options: &Options) -> Option<String> {
        let TestId { file, line, .. } = self.id();
        let place = match self {
            // With no reset, a test may need those before it.
            Self::Test(own, _) if own.reset == Reset::None => file,
            _ => format!("{file}:{line}"),
        };
        options.repeat_command(&if place.starts_with('-') { format!("./{place}") } else { place })
    }
}
