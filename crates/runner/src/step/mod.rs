//! Running one step, again and again if it has `within`.

mod attempt;
mod command;
mod events;
mod journal;
mod message;
mod queries;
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
pub(crate) use self::message::add_usual_headers;
use self::queries::Counter;
use crate::contract::Contract;
use crate::http::Client;
use crate::{Result, dial};

/// The pauses between tries of a step with `within` double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_millis(250);

/// What the steps of one test share.
pub(crate) struct Session<'a> {
    stack: &'a Stack,
    /// When the test began. Calls and mail from before do not count.
    start: Cursors,
    client: Client,
    contract: Option<&'a Contract>,
    streams: HashMap<String, OpenStream>,
}

impl<'a> Session<'a> {
    pub fn new(stack: &'a Stack, start: Cursors, contract: Option<&'a Contract>) -> Self {
        Self { stack, start, client: dial::client(stack), contract, streams: HashMap::new() }
    }

    /// Runs `step`, and returns the attempt that decides it.
    pub async fn run(&mut self, step: &Step) -> Result<Attempt> {
        let Some(within) = step.within else {
            return self.attempt(step, Deadline::after(step.timeout)).await;
        };
        let end = Deadline::after(within);
        let mut last = self.attempt(step, Deadline::after(step.timeout).min(end)).await?;
        let mut pause = FIRST_PAUSE;
        while !last.passed() && end.remaining() > FIRST_PAUSE {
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
            Action::Calls(calls) => journal::calls(self.stack, self.start.calls, calls, &mut attempt).await?,
            Action::Mail(mail) => journal::mail(self.stack, self.start.mail, mail, &mut attempt).await?,
        }
        Ok(attempt)
    }
}
