//! One step outside any test, on a long-lived stack: for `sandtest step` and agents.

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::Duration;

use sandtest_spec::read::Names;
use sandtest_spec::redact::Redact;
use sandtest_spec::{Config, Diagnostics, Loader, Redactor, Span, Variables, redact_fields};
use sandtest_stack::{Stack, TraceQuery};

use crate::report::FailureText;
use crate::step::{Attempt, Bindings, Declared, Defaults, Step, StepTemplate, TestContext};
use crate::{Failure, FileAccess, Observed, Problem, Result, Trace, cause};

/// The name that messages give the step's text.
const FILE_NAME: &str = "step.yaml";

/// A step that has been read.
pub struct SingleStep {
    step: Step,
    quiet: Duration,
}

/// How a step went. `Display` shows it as a test's failure is shown.
pub struct StepOutcome {
    /// It has passed if there are none.
    pub problems: Vec<Problem>,
    /// What it got back.
    pub observed: Option<Observed>,
    /// What it captured.
    pub captured: serde_json::Value,
    /// What the stack did meanwhile.
    pub trace: Trace,
}

impl SingleStep {
    /// Reads one step, written as in a test file. Its paths start from `dir`, and it may use the stack's variables.
    pub async fn read(
        yaml: &str,
        dir: &Path,
        stack: &Stack,
        config: &Config,
        access: &FileAccess,
    ) -> sandtest_stack::Result<Self> {
        let mut bindings = Bindings::new(stack_variables(stack));
        bindings.catch_up(stack).await?;
        let declared = Declared { stubs: None, streams: Some(&Names::new()), is_test_variable: &|_| false };
        let step = read_step(yaml, dir, &mut bindings, declared, config)?;
        Ok(Self { step: access.check_step(step)?, quiet: config.tests.quiet })
    }

    /// Runs it. A `calls` or `mail` step sees all that has come since the stack started.
    pub async fn run(&self, stack: &Stack) -> Result<StepOutcome> {
        let start = stack.cursors().await?;
        let mut since_start = start.clone();
        (since_start.calls, since_start.mail) = Default::default();
        let mut attempt = TestContext::new(stack, since_start, self.quiet, None).run(&self.step).await?;
        let status = attempt.observed.as_ref().and_then(Observed::status);
        let trace = stack.trace(TraceQuery::after_response(start, status)).await?;
        cause::explain_status(&mut attempt.problems, status, &trace);
        Ok(StepOutcome::new(attempt, trace))
    }
}

/// Reads a step that is in no file.
pub(crate) fn read_step(
    yaml: &str,
    dir: &Path,
    bindings: &mut Bindings,
    declared: Declared<'_>,
    config: &Config,
) -> Result<Step, Diagnostics> {
    let node = Loader::new(dir, |_| Ok(yaml.as_bytes())).yaml(&dir.join(FILE_NAME), &Span::NONE)?;
    let defaults = Defaults::read(config, [].into_iter())?;
    let template = StepTemplate::read(&bindings.scope(&None), &node, &defaults, declared)?;
    template.resolve(bindings)
}

/// The variables that a test on `stack` starts with.
pub(crate) fn stack_variables(stack: &Stack) -> Variables {
    stack.info().variables.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()
}

impl StepOutcome {
    pub(crate) fn new(attempt: Attempt, trace: Trace) -> Self {
        let mut outcome = Self {
            problems: attempt.problems.into_iter().map(Problem::from).collect(),
            observed: attempt.observed,
            captured: attempt.captured.into_iter().collect(),
            trace,
        };
        outcome.redact(&Redactor::current());
        outcome
    }
}

impl Display for StepOutcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (problems, observed, trace) = (self.problems.clone(), self.observed.clone(), self.trace.clone());
        FailureText(&Failure { step: None, problems, observed, trace, earlier: Vec::new(), repeat: None })
            .fmt(f)?;
        self.captured
            .as_object()
            .into_iter()
            .flatten()
            .try_for_each(|(name, value)| writeln!(f, "{name} = {value}"))
    }
}

redact_fields!(StepOutcome { problems, observed, captured, trace; });
