//! Running one step, again and again if it has `within`.

mod attempt;
mod command;
mod events;
mod journal;
mod message;
mod queries;
mod quiet;
mod request;
mod sql;

use std::collections::HashMap;
use std::time::Duration;

use sandtest_spec::Step;
use sandtest_spec::suite::Action;
use sandtest_stack::{Cursors, Stack};

pub(crate) use self::attempt::Attempt;
use self::attempt::Deadline;
use self::events::OpenStream;
pub(crate) use self::journal::Expectation;
pub(crate) use self::message::add_usual_headers;
use self::queries::Counter;
use self::quiet::Quiet;
use crate::contract::Contract;
use crate::http::Client;
use crate::{Result, dial};

/// The pauses between tries of a step with `within` double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_millis(250);

/// Whether a step can change the stack, or make the app do something.
pub(crate) fn has_effects(action: &Action) -> bool {
    match action {
        Action::Request(_) | Action::Run(_) => true,
        Action::Sql(sql) => !crate::sql::only_reads(&sql.text),
        Action::Stream(_) | Action::Calls(_) | Action::Mail(_) => false,
    }
}

/// What the steps of one test share.
pub(crate) struct Session<'a> {
    stack: &'a Stack,
    /// When the test began. Calls and mail from before do not count.
    start: Cursors,
    quiet: Quiet,
    client: Client,
    contract: Option<&'a Contract>,
    streams: HashMap<String, OpenStream>,
}

impl<'a> Session<'a> {
    pub fn new(stack: &'a Stack, start: Cursors, quiet: Duration, contract: Option<&'a Contract>) -> Self {
        let quiet = Quiet { period: quiet, since: None };
        Self { stack, start, quiet, client: dial::client(stack), contract, streams: HashMap::new() }
    }

    /// Runs `step`, and returns the attempt that decides it.
    pub async fn run(&mut self, step: &Step) -> Result<Attempt> {
        if has_effects(&step.action) {
            self.quiet.since = None;
        }
        let Some(within) = step.within else {
            return self.attempt(step, Deadline::after(step.timeout)).await;
        };
        let end = Deadline::after(within);
        let mut last = self.attempt(step, Deadline::after(step.timeout).min(end)).await?;
        let mut pause = FIRST_PAUSE;
        while !last.passed() && !last.is_final && end.remaining() > FIRST_PAUSE {
            // Pauses shrink again near the end, so that what comes true just in time is seen.
            tokio::time::sleep(pause.min(end.remaining() / 2)).await;
            pause = (pause * 2).min(LAST_PAUSE);
            let tries = last.tries + 1;
            let next = self.attempt(step, Deadline::after(step.timeout).min(end)).await?;
            // A try that `within` cut short says less than the whole one before it.
            if next.passed() || !end.remaining().is_zero() {
                last = next;
            }
            last.tries = tries;
        }
        Ok(last)
    }

    async fn attempt(&mut self, step: &Step, deadline: Deadline) -> Result<Attempt> {
        let mut attempt = Attempt::new(step, deadline);
        match &step.action {
            Action::Request(request) => {
                let counter = Counter::start(self.stack, request.expect.queries.as_ref()).await?;
                self.request(request, &mut attempt).await;
                if let Some(counter) = counter {
                    counter.judge(&mut attempt).await?;
                }
            }
            Action::Stream(stream) => self.stream(stream, &mut attempt).await,
            Action::Sql(sql) => sql::run(self.stack, sql, &mut attempt).await,
            Action::Run(command) => command::run(self.stack, command, &mut attempt).await?,
            Action::Calls(calls) => {
                Expectation::of_calls(calls, &self.start)
                    .run(self.stack, &mut self.quiet, &mut attempt)
                    .await?
            }
            Action::Mail(mail) => {
                Expectation::of_mail(mail, &self.start).run(self.stack, &mut self.quiet, &mut attempt).await?
            }
        }
        Ok(attempt)
    }
}
