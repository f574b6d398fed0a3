//! Commands that run to completion: set-up steps, migrations, seeds and probes.

use std::collections::VecDeque;
use std::time::Duration;

use sandtest_sandbox::{Command, Control, Event, Exit, Reads, View};

use crate::Result;
use crate::log::{Lines, TAIL};

/// How a command ended, with its last lines of output.
pub(crate) struct Outcome {
    /// Why the command failed, as the rest of a sentence: `exited with code 3`. `None` for a success.
    pub failure: Option<String>,
    pub tail: Vec<String>,
    /// `None` if the command could not start.
    process: Option<Control>,
}

impl Outcome {
    /// The paths that the command read in its observed folders. Close its view before calling this.
    pub async fn reads(&self) -> Result<Reads> {
        let Some(process) = &self.process else { return Ok(Reads::Unknown) };
        Ok(process.take_reads().await?)
    }

    /// The failure, if any, in one line that ends with the last line of output.
    pub fn into_result(self) -> Result<(), String> {
        let Some(failure) = self.failure else { return Ok(()) };
        let last_line = self.tail.last().map(|line| format!(": {line}")).unwrap_or_default();
        Err(format!("it {failure}{last_line}"))
    }
}

/// Runs `command` until it exits or `timeout` passes. Processes that it leaves running end when `view` is
/// closed.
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
        Ok(Ok(exit)) if exit.success() => None,
        Ok(exit) => Some(exit?.to_string()),
        Err(_) => {
            Some(format!("did not finish within its `timeout` of {}", humantime::format_duration(timeout)))
        }
    };
    tail.extend(lines.finish());
    Ok(Outcome { failure, tail: tail.into(), process: Some(process.control) })
}
