//! A worker runs jobs one after another, replacing its stack when a job needs a fresh one.

use std::time::Instant;

use sandtest_spec::config::Reset as ResetMode;
use sandtest_stack::{Lease, Reset, ServiceExit, Stack};

use tracing::{Instrument, debug_span};

use super::queue::JobRun;
use super::{RunContext, final_checks};
use crate::job::Item;
use crate::stacks::ReadyStack;
use crate::task::{Notice, TaskContext, TaskOutput};
use crate::{Error, Event, Result, TestId, TestStart, Turn};

pub(super) struct Worker {
    /// Counted from 1. A worker that replaces an evicted one takes over its number.
    pub number: usize,
    pub ready_stack: ReadyStack,
    /// What ran last on this stack.
    last: Option<LastRun>,
    _lease: Lease,
}

struct LastRun {
    item: Item,
    round: u32,
    passed: bool,
}

/// A stack was stopped from outside during a test.
pub(super) struct Eviction {
    pub test: TestId,
    pub reason: String,
}

impl Worker {
    pub async fn new(number: usize, ready_stack: ReadyStack, context: &RunContext<'_, '_>) -> Result<Self> {
        let lease = ready_stack.stack.lease(&context.stacks.progress_of(number)).await?;
        Ok(Self { number, ready_stack, last: None, _lease: lease })
    }

    pub fn stack(&self) -> &Stack {
        &self.ready_stack.stack
    }

    /// Whether the last test on this stack passed.
    pub fn has_passed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.passed)
    }

    /// Runs a job and reports its results, until it ends, the run stops or the stack is evicted. With
    /// `spare`, the stack for the next job starts meanwhile.
    pub async fn work(
        &mut self,
        job_run: &mut JobRun<'_>,
        spare: bool,
        context: &RunContext<'_, '_>,
    ) -> Result<Option<Eviction>> {
        if let Some(first) = job_run.job.running().next() {
            self.begin_job(first, job_run.round, spare, context).await?;
        }
        for (index, item) in job_run.job.items.iter().enumerate() {
            if context.is_stopping() {
                break;
            }
            // After an eviction, items that were already reported run again only to rebuild their state.
            let should_report = index >= job_run.reported;
            if item.runs() {
                let began = Instant::now();
                let results = self.run_item(item, should_report.then_some(job_run.round), context).await;
                let passed = results.as_ref().is_ok_and(TaskOutput::has_passed);
                self.last = Some(LastRun { item: item.clone(), round: job_run.round, passed });
                if passed {
                    context.timings.lock().record_pass(item.key, began.elapsed());
                } else if let Some(reason) = self.stack().eviction().await {
                    return Ok(Some(Eviction { test: item.task.id(), reason }));
                }
                context.restart_cost.lock().testing += began.elapsed();
                let results = results?.results;
                if should_report {
                    if !passed {
                        context.stacks.record_failure(self.stack());
                    }
                    context.run.lock().report_finished(item, results)?;
                }
            } else if should_report && job_run.round == 1 {
                context.run.lock().report_skipped(item, self.number)?;
            }
            job_run.reported = job_run.reported.max(index + 1);
        }
        Ok(None)
    }

    /// Gets a fresh stack if the job's `first` test needs one.
    async fn begin_job(
        &mut self,
        first: &Item,
        round: u32,
        spare: bool,
        context: &RunContext<'_, '_>,
    ) -> Result<()> {
        // A stack that cannot be queried counts as used. The final checks then report what happened to it.
        let is_fresh = async || match self.last {
            None => self.ready_stack.initial_cursors.is_some(),
            Some(_) => self.ready_stack.is_pristine().await.unwrap_or(false),
        };
        if !self.stack().has_stopped_servers()
            && (!self.needs_fresh_stack(first, context) || is_fresh().await)
        {
            if spare {
                context.stacks.start_spare(self.number, round);
            }
            return Ok(());
        }
        let began = Instant::now();
        final_checks::collect(self, context).await?;
        let ready_stack =
            context.stacks.replace(self.number, round, spare).await.map_err(|error| match error {
                Error::Stack(source) => Error::Reset { test: first.task.id().name, source: source.into() },
                other => other,
            })?;
        *self = Self::new(self.number, ready_stack, context).await?;
        context.restart_cost.lock().waiting += began.elapsed();
        Ok(())
    }

    fn needs_fresh_stack(&self, first: &Item, context: &RunContext<'_, '_>) -> bool {
        let continues_file = |last: &LastRun| last.item.task.files().first() == first.task.files().first();
        match first.reset {
            // A job whose first test has no reset still expects a new stack.
            ResetMode::Restart | ResetMode::None => true,
            // A file that overrides `restart` with `database` accepts state left by its own tests, but not by
            // other files.
            ResetMode::Database => {
                context.stacks.plan.config.tests.reset == ResetMode::Restart
                    && !self.last.as_ref().is_some_and(continues_file)
            }
        }
    }

    /// Resets the stack and runs `item`. `TestStarted` is reported only if `round` is given.
    async fn run_item(
        &mut self,
        item: &Item,
        round: Option<u32>,
        context: &RunContext<'_, '_>,
    ) -> Result<TaskOutput> {
        let test = item.task.id();
        // Until the test has ended without effects, the stack counts as used.
        let ready = self.ready_stack.initial_cursors.take();
        if item.reset != ResetMode::Restart {
            self.reset(item.reset, &test.name, context).await?;
        }
        if let Some(contract) = context.contract
            && test.suite.is_none()
        {
            contract.prepare(self.stack()).await?;
        }
        let turn =
            Turn { worker: self.number, round: round.unwrap_or(1), started: context.run.lock().elapsed() };
        let span = debug_span!("test", name = test.name, worker = self.number);
        if round.is_some() {
            context.run.lock().emit(&Event::TestStarted(TestStart { test, turn }))?;
        }
        let notify = |notice| match notice {
            Notice::Case(result) if round.is_some() => context.run.lock().add_results(item, vec![*result]),
            Notice::Recorded(exchanges) if round.is_some() => {
                context.run.lock().add_recorded(item, exchanges);
                Ok(())
            }
            Notice::Case(_) | Notice::Recorded(_) => Ok(()),
            Notice::FailedCalls(calls) => {
                context.findings.lock().add_calls(calls);
                Ok(())
            }
        };
        let RunContext { stacks, options, contract, .. } = *context;
        let task_context =
            TaskContext { stack: self.stack(), stacks, options, contract, turn, notify: &notify };
        let output = item.task.run(&task_context).instrument(span).await?;
        if !output.had_effects {
            self.ready_stack.initial_cursors = ready;
        }
        Ok(output)
    }

    async fn reset(&self, mode: ResetMode, test: &str, context: &RunContext<'_, '_>) -> Result<()> {
        let (keep_data, verify) = (mode == ResetMode::None, context.options.verify_reset);
        let reset = self.stack().reset(Reset { keep_data, verify, ..Reset::default() });
        let outcome =
            reset.await.map_err(|source| Error::Reset { test: test.to_owned(), source: source.into() })?;
        self.report_exits(&outcome.exits, context).await?;
        let Some(why) = outcome.full_restore else { return Ok(()) };
        context
            .run
            .lock()
            .warn(format!("the database had to be restored in full, which restarts the services: {why}"))
    }

    /// Reports a failure for services that exited after the last test passed. Had they exited a moment
    /// sooner, that test would have failed.
    pub async fn report_exits(&self, exits: &[ServiceExit], context: &RunContext<'_, '_>) -> Result<()> {
        let Some(LastRun { item, round, passed: true }) = &self.last else { return Ok(()) };
        if exits.is_empty() || self.stack().eviction().await.is_some() {
            return Ok(());
        }
        let turn = Turn { worker: self.number, round: *round, started: context.run.lock().elapsed() };
        let failure = item.task.late_exit_failure(exits, self.stack(), context.options, turn).await?;
        context.stacks.record_failure(self.stack());
        context.run.lock().add_results(item, vec![failure])
    }
}
