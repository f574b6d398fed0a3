//! Taking jobs through one stack after another.

use std::time::Instant;

use sandtest_spec::config::Reset as Mode;
use sandtest_stack::{Lease, Reset, ServiceExit, Stack};

use tracing::{Instrument, debug_span};

use super::queue::Ticket;
use super::{RunContext, closing};
use crate::job::Item;
use crate::stacks::Supplied;
use crate::task::Ran;
use crate::{Error, Event, Result, TestId, TestResult, TestStart, Turn};

pub(super) struct Worker {
    /// Counted from 1. The worker that replaces a lost one has the same.
    pub number: usize,
    pub supplied: Supplied,
    /// What ran last on this stack.
    last: Option<Last>,
    _lease: Lease,
}

struct Last {
    item: Item,
    round: u32,
    passed: bool,
}

/// A stack was taken away from outside.
pub(super) struct Loss {
    pub test: TestId,
    pub reason: String,
}

impl Worker {
    pub async fn new(number: usize, supplied: Supplied, context: &RunContext<'_, '_>) -> Result<Self> {
        let lease = supplied.stack.lease(&context.stacks.progress_of(number)).await?;
        Ok(Self { number, supplied, last: None, _lease: lease })
    }

    pub fn stack(&self) -> &Stack {
        &self.supplied.stack
    }

    /// Whether the last test on this stack passed.
    pub fn has_passed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.passed)
    }

    /// Runs a job and reports its results, until it ends, the run stops or the stack is lost.
    /// With `spare`, the stack for the next job starts meanwhile.
    pub async fn work(
        &mut self,
        ticket: &mut Ticket<'_>,
        spare: bool,
        context: &RunContext<'_, '_>,
    ) -> Result<Option<Loss>> {
        if let Some(first) = ticket.job.running().next() {
            self.begin_job(first, spare, context).await?;
        }
        for (index, item) in ticket.job.items.iter().enumerate() {
            if context.is_stopping() {
                break;
            }
            // After a loss, what came before runs again for the state that it leaves, and not for a result.
            let counts = index >= ticket.reported;
            if item.runs() {
                let began = Instant::now();
                let results = self.attempt(item, counts.then_some(ticket.round), context).await;
                let passed =
                    results.as_ref().is_ok_and(|results| !results.iter().any(TestResult::is_failure));
                self.last = Some(Last { item: item.clone(), round: ticket.round, passed });
                if passed {
                    context.timings.lock().note_pass(item.key, began.elapsed());
                } else if let Some(reason) = self.stack().eviction().await {
                    return Ok(Some(Loss { test: item.task.id(), reason }));
                }
                context.restarts.lock().testing += began.elapsed();
                let results = results?;
                if counts {
                    if !passed {
                        context.stacks.note_failure(self.stack());
                    }
                    context.run.lock().finished(item, results)?;
                }
            } else if counts && ticket.round == 1 {
                context.run.lock().skipped(item, self.number)?;
            }
            ticket.reported = ticket.reported.max(index + 1);
        }
        Ok(None)
    }

    /// Gets a fresh stack if the job's `first` test needs one.
    async fn begin_job(&mut self, first: &Item, spare: bool, context: &RunContext<'_, '_>) -> Result<()> {
        // A stack that cannot be asked is not known to be fresh, and `collect` says what became of it.
        let is_fresh = async || match self.last {
            None => self.supplied.ready.is_some(),
            Some(_) => self.supplied.is_pristine().await.unwrap_or(false),
        };
        if !self.needs_fresh_stack(first, context) || is_fresh().await {
            if spare {
                context.stacks.start_spare(self.number);
            }
            return Ok(());
        }
        let began = Instant::now();
        closing::collect(self, context).await?;
        let supplied = context.stacks.replace(self.number, spare).await.map_err(|error| match error {
            Error::Stack(source) => Error::Reset { test: first.task.id().name, source: source.into() },
            other => other,
        })?;
        *self = Self::new(self.number, supplied, context).await?;
        context.restarts.lock().waiting += began.elapsed();
        Ok(())
    }

    fn needs_fresh_stack(&self, first: &Item, context: &RunContext<'_, '_>) -> bool {
        let continues_file = |last: &Last| last.item.task.files().first() == first.task.files().first();
        match first.reset {
            // A job that starts with no reset counts on a new stack.
            Mode::Restart | Mode::None => true,
            // A file that chooses the quicker reset for itself does not agree to what other files leave.
            Mode::Database => {
                context.stacks.plan.config.tests.reset == Mode::Restart
                    && !self.last.as_ref().is_some_and(continues_file)
            }
        }
    }

    /// Its start is reported if it has a `round`.
    async fn attempt(
        &mut self,
        item: &Item,
        round: Option<u32>,
        context: &RunContext<'_, '_>,
    ) -> Result<Vec<TestResult>> {
        let test = item.task.id();
        // Until the test has ended without effects, the stack counts as used.
        let ready = self.supplied.ready.take();
        if item.reset != Mode::Restart {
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
        let Ran { results, had_effects } =
            item.task.run(self.stack(), context.options, context.contract, turn).instrument(span).await?;
        if !had_effects {
            self.supplied.ready = ready;
        }
        Ok(results)
    }

    async fn reset(&self, mode: Mode, test: &str, context: &RunContext<'_, '_>) -> Result<()> {
        let (keep_data, verify) = (mode == Mode::None, context.options.verify_reset);
        let reset = self.stack().reset(Reset { keep_data, snapshot: None, verify });
        let outcome =
            reset.await.map_err(|source| Error::Reset { test: test.to_owned(), source: source.into() })?;
        self.report_exits(&outcome.exits, context).await?;
        let Some(why) = outcome.full_restore else { return Ok(()) };
        context
            .run
            .lock()
            .warn(format!("the database had to be restored in full, which restarts the services: {why}"))
    }

    /// Fails the run for what died after a pass. A moment sooner, it would have failed that test.
    pub async fn report_exits(&self, exits: &[ServiceExit], context: &RunContext<'_, '_>) -> Result<()> {
        let Some(Last { item, round, passed: true }) = &self.last else { return Ok(()) };
        if exits.is_empty() || self.stack().eviction().await.is_some() {
            return Ok(());
        }
        let turn = Turn { worker: self.number, round: *round, started: context.run.lock().elapsed() };
        let failure = item.task.aftermath(exits, self.stack(), context.options, turn).await?;
        context.stacks.note_failure(self.stack());
        context.run.lock().add_results(item, vec![failure])
    }
}
