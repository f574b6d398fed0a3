//! Running one test: its stubs, the file's `setup`, and its steps, while watching the services.

use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use sandtest_spec::{Diagnostic, Diagnostics, Span, Variables};
use sandtest_stack::{Cursors, ServiceExit, Stack, TraceQuery};
use tokio::time::timeout;
use tracing::{Instrument, debug_span};

use crate::contract::Contract;
use crate::step::{Attempt, Effect, Expectation, Step, StepTemplate, TestContext};
use crate::{Failure, Observed, Options, Problem, Result, StepId, StepRecord, Test, TestFile, unstubbed};

/// A dying process closes its connections a moment before its exit is known, and the other way round for
/// a wrapper's child. This is how long one is awaited after the other.
const EXIT_LAG: Duration = Duration::from_millis(300);

/// How a test went.
pub(crate) struct Finished {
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
) -> Result<Finished> {
    let started = Instant::now();
    let (mark, span) = (stack.cursors().await?, test.span.clone());
    let mut case = Case {
        stack,
        started,
        mark,
        step: None,
        span,
        observed: None,
        records: Vec::new(),
        standing: Vec::new(),
        had_effects: false,
    };
    let mut problems = case.run(file, test, options, contract).await?;
    let has_exits = !stack.exits().await?.is_empty();
    if problems.is_empty() && !has_exits {
        problems = case.conclude(file, test).await?;
    }
    let (duration, steps) = (started.elapsed(), std::mem::take(&mut case.records));
    let had_effects = case.had_effects;
    let passed = problems.is_empty() && !has_exits;
    let failure = if passed { None } else { Some(case.failure(problems).await?) };
    Ok(Finished { duration, failure, steps, had_effects })
}

/// How far a test has come.
struct Case<'a> {
    stack: &'a Stack,
    started: Instant,
    /// Where a trace would start. Calls and mail count from the test's beginning.
    mark: Cursors,
    step: Option<StepId>,
    span: Span,
    observed: Option<Observed>,
    records: Vec<StepRecord>,
    /// The upper bounds on calls and mail that have passed since the last step with effects.
    standing: Vec<(StepId, Expectation)>,
    had_effects: bool,
}

impl Case<'_> {
    /// Stops at the first step with problems, and returns them; or when a service exits.
    async fn run(
        &mut self,
        file: &TestFile,
        test: &Test,
        options: &Options,
        contract: Option<&Contract>,
    ) -> Result<Vec<Diagnostic>> {
        let access = &options.files;
        let prepared = self.variables(file).and_then(|variables| {
            let stubs =
                test.stubs.iter().chain(&file.stubs).map(|stub| access.admit_stub(stub.resolve(&variables)?));
            Ok((stubs.collect::<Result<_, _>>()?, variables))
        });
        let (stubs, mut variables) = match prepared {
            Ok(prepared) => prepared,
            Err(Diagnostics(problems)) => return Ok(problems),
        };
        self.stack.set_stubs(stubs, Some(test.name.clone())).await?;

        let mut context = TestContext::new(self.stack, self.mark.clone(), file.quiet, contract);
        let mut exit = pin!(self.stack.next_exit());
        for (id, template) in numbered(&file.setup, true).chain(numbered(&test.steps, false)) {
            let is_first = self.step.take().is_none();
            (self.span, self.observed) = (template.span.clone(), None);
            let step = match template.resolve(&variables).and_then(|step| access.admit_step(step)) {
                Ok(step) => step,
                Err(Diagnostics(problems)) => {
                    self.step = Some(id);
                    return Ok(problems);
                }
            };
            let effect = step.action.effect();
            if effect != Effect::None {
                if let Some(problems) = self.check_standing().await? {
                    return Ok(problems);
                }
                self.had_effects = true;
            }
            // Other steps only look at what the last of these caused, so its trace is theirs too.
            if !is_first && effect == Effect::StartsWork {
                self.stack.catch_up(&mut self.mark).await?;
            }
            let own_mark = if options.trace_steps { Some(self.stack.cursors().await?) } else { None };
            let started = self.started.elapsed();
            let watched =
                watch(&mut context, &step, exit.as_mut()).instrument(debug_span!("step", title = id.title));
            let (mut attempt, service_exited) = watched.await?;
            let id = StepId { attempts: attempt.as_ref().map_or(1, |attempt| attempt.tries), ..id };
            self.observed = attempt.as_mut().and_then(|attempt| attempt.observed.take());
            if let Some(mark) = own_mark {
                self.record(id.clone(), started, mark).await?;
            }
            self.step = Some(id.clone());
            let Some(attempt) = attempt else { return Ok(Vec::new()) };
            if service_exited || !attempt.problems.is_empty() {
                return Ok(attempt.problems);
            }
            variables.extend(attempt.captured);
            self.standing.extend(attempt.standing.map(|expectation| (id, expectation)));
        }
        Ok(Vec::new())
    }

    /// The problems that only show once every step has passed.
    async fn conclude(&mut self, file: &TestFile, test: &Test) -> Result<Vec<Diagnostic>> {
        if let Some(problems) = self.check_standing().await? {
            return Ok(problems);
        }
        let problems = unstubbed::check(self.stack, self.mark.calls, file.unstubbed, &test.span).await?;
        if !problems.is_empty() {
            (self.step, self.observed) = (None, None);
        }
        Ok(problems)
    }

    /// Goes back to the step whose upper bound a late call or message has broken, and returns its problems.
    async fn check_standing(&mut self) -> Result<Option<Vec<Diagnostic>>> {
        for (step, mut expectation) in std::mem::take(&mut self.standing) {
            if let Some((problems, observed)) = expectation.check_again(self.stack).await? {
                (self.step, self.observed) = (Some(step), Some(observed));
                return Ok(Some(problems));
            }
        }
        Ok(None)
    }

    async fn record(&mut self, step: StepId, started: Duration, mark: Cursors) -> Result<()> {
        let duration = self.started.elapsed() - started;
        let trace = self.stack.trace(TraceQuery::since(mark)).await?;
        self.records.push(StepRecord { step, started, duration, observed: self.observed.clone(), trace });
        Ok(())
    }

    fn variables(&self, file: &TestFile) -> Result<Variables, Diagnostics> {
        let of_stack = self.stack.info().variables.iter();
        file.variables(of_stack.map(|(name, value)| (name.clone(), value.as_str().into())).collect())
    }

    async fn failure(self, problems: Vec<Diagnostic>) -> Result<Failure> {
        let status = match &self.observed {
            Some(Observed::Response(answer)) => Some(answer.status),
            _ => None,
        };
        let query =
            TraceQuery { exits: self.stack.exits().await?, ..TraceQuery::after_response(self.mark, status) };
        let trace = self.stack.trace(query).await?;
        // A service may have ended while the trace waited for its log.
        let exits = self.stack.exits().await?;
        let exits = exits.iter().map(|exit| Diagnostic::new(exit.headline(), self.span.clone()));
        let problems = exits.chain(problems).map(Problem::from).collect();
        Ok(Failure { step: self.step, problems, observed: self.observed, trace, repeat: None })
    }
}

/// Runs a step, and says whether `exit` came meanwhile. Then the step may not have finished.
async fn watch(
    context: &mut TestContext<'_>,
    step: &Step,
    mut exit: Pin<&mut impl Future<Output = sandtest_stack::Result<ServiceExit>>>,
) -> Result<(Option<Attempt>, bool)> {
    let mut running = pin!(context.run(step));
    tokio::select! {
        biased;
        attempt = &mut running => {
            let attempt = attempt?;
            let exited = attempt.hung_up && timeout(EXIT_LAG, exit).await.ok().transpose()?.is_some();
            Ok((Some(attempt), exited))
        }
        exit = &mut exit => {
            exit?;
            Ok((timeout(EXIT_LAG, running).await.ok().transpose()?, true))
        }
    }
}

fn numbered(steps: &[StepTemplate], setup: bool) -> impl Iterator<Item = (StepId, &StepTemplate)> {
    let id =
        move |number, step: &StepTemplate| StepId { title: step.title.clone(), number, setup, attempts: 1 };
    steps.iter().zip(1..).map(move |(step, number)| (id(number, step), step))
}
