//! Running one test: its stubs, the file's `setup`, and its steps, while watching the services.

use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use sandtest_spec::{Diagnostic, Diagnostics, Span};
use sandtest_stack::{Cursors, ServiceExit, Stack, TraceQuery};
use tokio::time::timeout;
use tracing::{Instrument, debug_span};

use crate::contract::Contract;
use crate::single_step::stack_variables;
use crate::step::{Attempt, Bindings, Effect, Expectation, Step, StepTemplate, TestContext};
use crate::{
    Failure, Observed, Options, Problem, Result, StepId, StepRecord, Test, TestFile, cause, unstubbed,
};

/// A dying process closes its connections a moment before its exit is reported. For the child of a wrapper
/// process, the order is reversed. This is how long to wait for the second of these two events.
const EXIT_LAG: Duration = Duration::from_millis(300);

/// The result of one test.
pub(crate) struct CaseResult {
    pub duration: Duration,
    pub failure: Option<Failure>,
    pub steps: Vec<StepRecord>,
    /// Whether any step may have changed the stack.
    pub had_effects: bool,
}

/// Runs `test` on a stack that has been reset.
pub(crate) async fn run(
    stack: &Stack,
    file: &TestFile,
    test: &Test,
    options: &Options,
    contract: Option<&Contract>,
) -> Result<CaseResult> {
    let started = Instant::now();
    let (cursors, span) = (stack.cursors().await?, test.span.clone());
    let mut case = RunningCase {
        stack,
        started,
        cursors,
        step: None,
        traced_step: None,
        earlier: Vec::new(),
        span,
        observed: None,
        records: Vec::new(),
        upper_bounds: Vec::new(),
        had_effects: false,
    };
    let mut problems = case.run(file, test, options, contract).await?;
    let has_exits = !stack.exits().await?.is_empty();
    if problems.is_empty() && !has_exits {
        problems = case.final_checks(file, test).await?;
    }
    if let (Some(row), Some(first)) = (&test.row, problems.first_mut()) {
        row.locate(first);
    }
    let (duration, steps) = (started.elapsed(), std::mem::take(&mut case.records));
    let had_effects = case.had_effects;
    let passed = problems.is_empty() && !has_exits;
    let failure = if passed { None } else { Some(case.failure(problems).await?) };
    Ok(CaseResult { duration, failure, steps, had_effects })
}

/// The state of a running test.
struct RunningCase<'a> {
    stack: &'a Stack,
    started: Instant,
    /// Where the trace of a failure starts. The cursors for calls and mail stay at the start of the test.
    cursors: Cursors,
    step: Option<StepId>,
    /// The step that began at `cursors`.
    traced_step: Option<StepId>,
    /// The last few that began a trace before it, each with its cursors.
    earlier: Vec<(StepId, Cursors)>,
    span: Span,
    observed: Option<Observed>,
    records: Vec<StepRecord>,
    /// The `calls` and `mail` expectations with an upper bound that have passed since the last step with
    /// effects. A late call or message can still break them.
    upper_bounds: Vec<(StepId, Expectation)>,
    had_effects: bool,
}

impl RunningCase<'_> {
    /// Runs the steps until one has problems, which are returned, or until a service exits.
    async fn run(
        &mut self,
        file: &TestFile,
        test: &Test,
        options: &Options,
        contract: Option<&Contract>,
    ) -> Result<Vec<Diagnostic>> {
        let access = &options.files;
        let prepared = file.variables(stack_variables(self.stack)).and_then(|variables| {
            let variables = test.row.iter().try_fold(variables, |variables, row| row.add_to(variables))?;
            let stubs =
                test.stubs.iter().chain(&file.stubs).map(|stub| access.check_stub(stub.resolve(&variables)?));
            Ok((stubs.collect::<Result<_, _>>()?, Bindings::new(variables)))
        });
        let (stubs, mut bindings) = match prepared {
            Ok(prepared) => prepared,
            Err(Diagnostics(problems)) => return Ok(problems),
        };
        self.stack.set_stubs(stubs, Some(test.name.clone())).await?;

        let mut context = TestContext::new(self.stack, self.cursors.clone(), file.quiet, contract);
        context.updates_golden = options.update;
        let mut exit = pin!(self.stack.next_exit());
        for (id, template) in numbered(&file.setup, true).chain(numbered(&test.steps, false)) {
            let is_first = self.step.take().is_none();
            (self.span, self.observed) = (template.span.clone(), None);
            bindings.catch_up(self.stack).await?;
            let step = match template.resolve(&mut bindings).and_then(|step| access.check_step(step)) {
                Ok(step) => Step { timeout: options.timeout.unwrap_or(step.timeout), ..step },
                Err(Diagnostics(problems)) => {
                    self.step = Some(id);
                    return Ok(in_flows(template, problems));
                }
            };
            let effect = step.action.effect();
            if effect != Effect::None {
                if let Some(problems) = self.recheck_upper_bounds().await? {
                    return Ok(problems);
                }
                self.had_effects = true;
            }
            // The trace restarts only at a step that starts work, because other steps check what that one
            // caused.
            if effect == Effect::StartsWork {
                self.earlier
                    .extend(self.traced_step.replace(id.clone()).map(|id| (id, self.cursors.clone())));
                self.earlier.drain(..self.earlier.len().saturating_sub(cause::MAX_STEPS));
                if !is_first {
                    self.stack.catch_up(&mut self.cursors).await?;
                }
                self.cursors.list_by_connection(step.action.is_concurrent());
            }
            let mut step_cursors = if options.trace_steps { Some(self.stack.cursors().await?) } else { None };
            step_cursors
                .iter_mut()
                .for_each(|cursors| cursors.list_by_connection(step.action.is_concurrent()));
            let started = self.started.elapsed();
            let running = run_step(&mut context, &step, exit.as_mut())
                .instrument(debug_span!("step", title = id.title));
            let (mut attempt, service_exited) = running.await?;
            let id = StepId { attempts: attempt.as_ref().map_or(1, |attempt| attempt.tries), ..id };
            self.observed = attempt.as_mut().and_then(|attempt| attempt.observed.take());
            if let Some(cursors) = step_cursors {
                self.record(id.clone(), started, cursors).await?;
            }
            self.step = Some(id.clone());
            let Some(attempt) = attempt else { return Ok(Vec::new()) };
            if service_exited || !attempt.problems.is_empty() {
                return Ok(in_flows(template, attempt.problems));
            }
            bindings.capture(&step.user, attempt.captured);
            self.upper_bounds.extend(attempt.upper_bound.map(|expectation| (id, expectation)));
        }
        Ok(Vec::new())
    }

    /// Runs the checks that follow the last step: upper bounds, and unstubbed calls.
    async fn final_checks(&mut self, file: &TestFile, test: &Test) -> Result<Vec<Diagnostic>> {
        if let Some(problems) = self.recheck_upper_bounds().await? {
            return Ok(problems);
        }
        let problems = unstubbed::check(self.stack, self.cursors.calls, file.unstubbed, &test.span).await?;
        if !problems.is_empty() {
            (self.step, self.observed) = (None, None);
        }
        Ok(problems)
    }

    /// If a late call or message has broken an earlier step's upper bound, makes that step the current one
    /// and returns its problems.
    async fn recheck_upper_bounds(&mut self) -> Result<Option<Vec<Diagnostic>>> {
        for (step, mut expectation) in std::mem::take(&mut self.upper_bounds) {
            if let Some((problems, observed)) = expectation.check_again(self.stack).await? {
                (self.step, self.observed) = (Some(step), Some(observed));
                return Ok(Some(problems));
            }
        }
        Ok(None)
    }

    async fn record(&mut self, step: StepId, started: Duration, cursors: Cursors) -> Result<()> {
        let duration = self.started.elapsed() - started;
        let trace = self.stack.trace(TraceQuery::since(cursors)).await?;
        self.records.push(StepRecord { step, started, duration, observed: self.observed.clone(), trace });
        Ok(())
    }

    async fn failure(self, mut problems: Vec<Diagnostic>) -> Result<Failure> {
        let status = self.observed.as_ref().and_then(Observed::status);
        let query = TraceQuery {
            exits: self.stack.exits().await?,
            ..TraceQuery::after_response(self.cursors.clone(), status)
        };
        let trace = self.stack.trace(query).await?;
        cause::explain_status(&mut problems, status, &trace);
        let earlier = cause::earlier_steps(self.stack, self.earlier, &self.cursors, &trace).await?;
        // A service may have ended while the trace waited for its log.
        let exits = self.stack.exits().await?;
        let exits = exits.iter().map(|exit| Diagnostic::new(exit.headline(), self.span.clone()));
        let problems = exits.chain(problems).map(Problem::from).collect();
        Ok(Failure { step: self.step, problems, observed: self.observed, trace, earlier, repeat: None })
    }
}

/// Runs a step, and returns its attempt and whether a service exited meanwhile. The attempt is `None` if the
/// step did not finish soon after that exit.
async fn run_step(
    context: &mut TestContext<'_>,
    step: &Step,
    mut exit: Pin<&mut impl Future<Output = sandtest_stack::Result<ServiceExit>>>,
) -> Result<(Option<Attempt>, bool)> {
    let mut running = pin!(context.run(step));
    tokio::select! {
        biased;
        attempt = &mut running => {
            let attempt = attempt?;
            let exited =
                attempt.connection_closed && timeout(EXIT_LAG, exit).await.ok().transpose()?.is_some();
            Ok((Some(attempt), exited))
        }
        exit = &mut exit => {
            exit?;
            Ok((timeout(EXIT_LAG, running).await.ok().transpose()?, true))
        }
    }
}

/// Has the first of a step's `problems` point at the `use` steps that led to it.
fn in_flows(step: &StepTemplate, mut problems: Vec<Diagnostic>) -> Vec<Diagnostic> {
    if let Some(first) = problems.first_mut() {
        step.calls.iter().rev().for_each(|call| call.locate(first));
    }
    problems
}

fn numbered(steps: &[StepTemplate], setup: bool) -> impl Iterator<Item = (StepId, &StepTemplate)> {
    let id =
        move |number, step: &StepTemplate| StepId { title: step.title.clone(), number, setup, attempts: 1 };
    steps.iter().zip(1..).map(move |(step, number)| (id(number, step), step))
}
