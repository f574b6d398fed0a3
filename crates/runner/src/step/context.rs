//! What the steps of one test share, and the repetition of a step that has `within` or `for`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sandtest_http::Client;
use sandtest_stack::{Cursors, Stack};

use super::attempt::Deadline;
use super::events::OpenStream;
use super::quiet::Quiet;
use super::{Attempt, Effect, Step};
use crate::contract::Contract;
use crate::{Result, dial};

/// The pauses between tries of a step with `within` double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_millis(250);

/// What the steps of one test share.
pub(crate) struct TestContext<'a> {
    pub(super) stack: &'a Stack,
    /// When the test began. Calls and mail from before do not count.
    pub(super) start: Cursors,
    pub(super) quiet: Quiet,
    /// That of the current step's user.
    pub(super) client: Arc<Client>,
    clients: HashMap<Option<String>, Arc<Client>>,
    pub(super) contract: Option<&'a Contract>,
    pub(super) streams: HashMap<String, OpenStream>,
    /// Whether `golden` files are written, in place of being compared.
    pub updates_golden: bool,
}

/// A [`TestContext`] between two steps, for a caller that cannot keep the stack borrowed.
pub(crate) struct SuspendedContext {
    start: Cursors,
    quiet: Quiet,
    clients: HashMap<Option<String>, Arc<Client>>,
    streams: HashMap<String, OpenStream>,
}

impl SuspendedContext {
    pub fn resume(self, stack: &Stack) -> TestContext<'_> {
        let Self { start, quiet, clients, streams } = self;
        // The caller may have used the stack in ways that no step shows, so the quiet period starts again.
        TestContext { clients, streams, ..TestContext::new(stack, start, quiet.period, None) }
    }
}

impl<'a> TestContext<'a> {
    pub fn new(stack: &'a Stack, start: Cursors, quiet: Duration, contract: Option<&'a Contract>) -> Self {
        let (quiet, client) = (Quiet { period: quiet, since: None }, Arc::new(dial::client(stack)));
        let (clients, streams) = (HashMap::from([(None, client.clone())]), HashMap::new());
        Self { stack, start, quiet, client, clients, contract, streams, updates_golden: false }
    }

    pub fn suspend(self) -> SuspendedContext {
        let Self { start, quiet, clients, streams, .. } = self;
        SuspendedContext { start, quiet, clients, streams }
    }

    /// Runs `step`, and returns the attempt that decides it.
    pub async fn run(&mut self, step: &Step) -> Result<Attempt> {
        if step.action.effect() != Effect::None {
            self.quiet.since = None;
        }
        self.client =
            self.clients.entry(step.user.clone()).or_insert_with(|| dial::client(self.stack).into()).clone();
        self.client.set_clock_offset(self.stack.clock_offset().await?);
        let mut last = self.run_until_it_passes(step).await?;
        let (end, mut pause) = (Deadline::after(step.hold.unwrap_or_default()), FIRST_PAUSE);
        while last.passed() && !end.remaining().is_zero() {
            tokio::time::sleep(pause.min(end.remaining())).await;
            pause = (pause * 2).min(LAST_PAUSE);
            let tries = last.tries + 1;
            last = self.attempt(step, Deadline::after(step.timeout)).await?;
            last.tries = tries;
            if let Some(problem) = last.problems.first_mut() {
                problem.help.push(format!("it passed at first, but was to hold for {end}"));
            }
        }
        Ok(last)
    }

    async fn run_until_it_passes(&mut self, step: &Step) -> Result<Attempt> {
        let Some(within) = step.within else {
            return self.attempt(step, Deadline::after(step.timeout)).await;
        };
        let end = Deadline::after(within);
        let mut last = self.attempt(step, Deadline::after(step.timeout).min(end)).await?;
        let mut pause = FIRST_PAUSE;
        while !last.passed() && !last.is_final && end.remaining() > FIRST_PAUSE {
            // Pauses shrink again near the end, so that a condition which becomes true just in time is seen.
            tokio::time::sleep(pause.min(end.remaining() / 2)).await;
            pause = (pause * 2).min(LAST_PAUSE);
            let tries = last.tries + 1;
            let next = self.attempt(step, Deadline::after(step.timeout).min(end)).await?;
            // A failed try that `within` cut short is less informative than the complete one before it.
            if next.passed() || !end.remaining().is_zero() {
                last = next;
            }
            last.tries = tries;
        }
        Ok(last)
    }

    async fn attempt(&mut self, step: &Step, deadline: Deadline) -> Result<Attempt> {
        let mut attempt = Attempt::new(step, deadline);
        step.action.run(self, &mut attempt).await?;
        Ok(attempt)
    }
}
