//! Taking jobs through one stack.

use std::time::Instant;

use sandtest_outside::Cursor;
use sandtest_spec::config::Reset as Mode;
use sandtest_stack::{Lease, Reset, ServiceExit, Stack};

use super::Shift;
use super::queue::Ticket;
use crate::job::Item;
use crate::stacks::Supplied;
use crate::{Error, Event, Result, Supply, TestId, TestResult, TestStart, Turn};

pub(super) struct Worker {
    /// Counted from 1. The stack that replaces a lost one has the same.
    pub number: usize,
    pub stack: Stack,
    pub first_call: Cursor,
    /// What ran last, and in which round, if it passed.
    pub last_pass: Option<(Item, u32)>,
    is_used: bool,
    _lease: Lease,
}

/// A stack was taken away from outside.
pub(super) struct Loss {
    pub test: TestId,
    pub reason: String,
}

impl Worker {
    pub async fn new(number: usize, supplied: Supplied, shift: &Shift<'_, '_>) -> Result<Self> {
        let Supplied { stack, is_used, first_call } = supplied;
        let lease = stack.lease(&shift.stacks.progress_of(number)).await?;
        let first_call = match first_call {
            Some(first_call) => first_call,
            None => stack.cursors().await?.calls,
        };
        if shift.options.record {
            stack.start_recording().await?;
        }
        Ok(Self { number, stack, first_call, last_pass: None, is_used, _lease: lease })
    }

    /// Runs a job and reports its results, until it ends, the run stops or the stack is lost.
    pub async fn work(&mut self, ticket: &mut Ticket<'_>, shift: &Shift<'_, '_>) -> Result<Option<Loss>> {
        let mut is_first = true;
        for (index, item) in ticket.job.items.iter().enumerate() {
            if shift.is_stopping() {
                break;
            }
            // After a loss, what came before runs again for the state that it leaves, and not for a result.
            let counts = index >= ticket.reported;
            if item.runs() {
                let began = Instant::now();
                let mode = self.reset_mode(item, std::mem::take(&mut is_first), shift);
                let results = self.attempt(item, mode, counts.then_some(ticket.round), shift).await;
                let passed =
                    results.as_ref().is_ok_and(|results| !results.iter().any(TestResult::is_failure));
                self.last_pass = passed.then(|| (item.clone(), ticket.round));
                if passed {
                    shift.timings.lock().note_pass(item.key, began.elapsed());
                } else if let Some(reason) = self.stack.loss().await {
                    return Ok(Some(Loss { test: item.task.id(), reason }));
                }
                let results = results?;
                if counts {
                    if !passed {
                        shift.stacks.note_failure(&self.stack);
                    }
                    shift.run.lock().finished(item, results)?;
                }
            } else if counts && ticket.round == 1 {
                shift.run.lock().skipped(item, self.number)?;
            }
            ticket.reported = ticket.reported.max(index + 1);
        }
        Ok(None)
    }

    fn reset_mode(&self, item: &Item, starts_job: bool, shift: &Shift<'_, '_>) -> Mode {
        // A job that starts with no reset counts on a new stack. A user's own stays as they have it.
        let is_ours = !matches!(shift.stacks.supply, Supply::Running(_));
        if item.reset == Mode::None && starts_job && self.is_used && is_ours {
            Mode::Restart
        } else {
            item.reset
        }
    }

    /// Its start is reported if it has a `round`.
    async fn attempt(
        &mut self,
        item: &Item,
        mode: Mode,
        round: Option<u32>,
        shift: &Shift<'_, '_>,
    ) -> Result<Vec<TestResult>> {
        let test = item.task.id();
        self.is_used = true;
        self.reset(mode, &test.name, shift).await?;
        if let Some(contract) = shift.contract.filter(|_| test.suite.is_none()) {
            contract.prepare(&self.stack).await?;
        }
        let turn =
            Turn { worker: self.number, round: round.unwrap_or(1), started: shift.run.lock().elapsed() };
        if round.is_some() {
            shift.run.lock().emit(&Event::TestStarted(TestStart { test, turn }))?;
        }
        item.task.run(&self.stack, shift.options, shift.contract, turn).await
    }

    async fn reset(&self, mode: Mode, test: &str, shift: &Shift<'_, '_>) -> Result<()> {
        let reset = self.stack.reset(Reset { mode, snapshot: None, verify: shift.options.verify_reset });
        let outcome =
            reset.await.map_err(|source| Error::Reset { test: test.to_owned(), source: source.into() })?;
        self.report_exits(&outcome.exits, shift).await?;
        let mut run = shift.run.lock();
        if let Some(why) = outcome.full_restore {
            run.warn(format!("the database had to be restored in full, which restarts the services: {why}"))?;
        } else if self.last_pass.is_some() && mode != Mode::Restart && outcome.exits.is_empty() {
            // The keeper of an earlier release says no more than this.
            for service in outcome.restarted {
                run.warn(format!("service `{service}` exited just before `{test}`, and was started again"))?;
            }
        }
        Ok(())
    }

    /// Fails the run for what died after a pass. A moment sooner, it would have failed that test.
    pub async fn report_exits(&self, exits: &[ServiceExit], shift: &Shift<'_, '_>) -> Result<()> {
        let Some((item, round)) = self.last_pass.as_ref().filter(|_| !exits.is_empty()) else {
            return Ok(());
        };
        if self.stack.loss().await.is_some() {
            return Ok(());
        }
        let turn = Turn { worker: self.number, round: *round, started: shift.run.lock().elapsed() };
        let failure = item.task.aftermath(exits, &self.stack, shift.options, turn).await?;
        shift.stacks.note_failure(&self.stack);
        shift.run.lock().add_results(item, vec![failure])
    }
}
