//! Commands that run to their end: set-up steps, migrations, seeds and probes.

use std::collections::VecDeque;
use std::time::Duration;

use sandtest_sandbox::{Command, Control, Event, Exit, Reads, View};

use crate::Result;
use crate::log::{Lines, TAIL};

/// How a command ended, with its last lines of output.
pub(crate) struct Outcome {
    /// Why it does not count as a success, as the rest of a sentence.
    pub failure: Option<String>,
    pub tail: Vec<String>,
    /// `None` if it could not start.
    process: Option<Control>,
}

impl Outcome {
    /// What the command read in the folders that it was to be observed in. End its view first.
    pub async fn reads(&self) -> Result<Reads> {
        let Some(process) = &self.process else { return Ok(Reads::Unknown) };
        Ok(process.take_reads().await?)
    }

    /// The failure in one line.
    pub fn verdict(self) -> Result<(), String> {
        let said = self.tail.last().map(|line| format!(": {line}")).unwrap_or_default();
        self.failure.map_or(Ok(()), |failure| Err(format!("it {failure}{said}")))
    }
}

/// Runs `command` until it exits or `timeout` passes. What it leaves running ends with `view`.
pub(crate) async fn run(view: &View, command: Command, timeout: Duration) -> Result<Outcome> {
    let mut process = match view.spawn(command).await {
        Ok(process) => process,
        Err(error) => {
            let failure = Some(format!("could not start: {error}"));
            return Ok(Outcome { failure, tail: Vec::new(), process: None });
        }
    };
    let (mut lines, mut tail) = (Lines::default(), VecDeque::new());
    let follow = async {
        loop {
            match process.events.next().await?.ok_or(crate::Error::Ended)? {
                Event::Exited(exit) => return Result::<Exit>::Ok(exit),
                Event::Output(_, bytes) => {
                    tail.extend(lines.feed(&bytes));
                    tail.drain(..tail.len().saturating_sub(TAIL));
                }
            }
        }
    };
    let failure = match tokio::time::timeout(timeout, follow).await {
        Ok(exit) => Some(exit?).filter(|exit| !exit.success()).map(|exit| exit.to_string()),
        Err(_) => {
            Some(format!("did not finish within its `timeout` of {}", humantime::format_duration(timeout)))
        }
    };
    tail.extend(lines.finish());
    Ok(Outcome { failure, tail: tail.into(), process: Some(process.control) })
}
