//! The task that watches an exec session's process.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Channel, Control, Event, Events, Signal};
use tokio::sync::mpsc;

use super::logs::Logger;
use crate::call::Cleanup;
use crate::exec_session::Transcript;
use crate::failure::Result;

/// How many pieces of output may wait for the sandbox's log.
const LOG_QUEUE: usize = 64;
const GAP: &str = "[output came too fast for the log]";

type Piece = (Channel, Vec<u8>);

pub(super) struct Monitor {
    pub logger: Logger,
    pub control: Control,
    pub transcript: Arc<Mutex<Transcript>>,
    pub timeout: Option<Duration>,
    pub non_zero_is_error: bool,
    /// Stops the sandbox when it is dropped, if the sandbox was started only for this command.
    pub stop: Option<Cleanup>,
}

impl Monitor {
    pub async fn run(self, events: Events) {
        let (sender, mut pieces) = mpsc::channel::<Piece>(LOG_QUEUE);
        let log = async {
            while let Some((channel, piece)) = pieces.recv().await {
                // If the keeper has exited, the process's event stream reports that.
                self.logger.write(channel, &piece).await.log_ignored();
            }
        };
        let record = async {
            if let Err(failure) = self.record(events, sender).await {
                let mut transcript = self.transcript.lock();
                if transcript.exit.is_none() {
                    transcript.error = Some(failure.message);
                }
            }
        };
        tokio::join!(record, log);
    }

    async fn record(&self, mut events: Events, log: mpsc::Sender<Piece>) -> Result<()> {
        let mut deadline = std::pin::pin!(tokio::time::sleep(self.timeout.unwrap_or_default()));
        let (mut has_deadline, mut problem) = (self.timeout.is_some(), None);
        loop {
            tokio::select! {
                event = events.next() => match event? {
                    Some(Event::Output(channel, chunk)) => {
                        self.transcript.lock().output(channel, &chunk);
                        // Logging must never block the command. The queue's last slot is kept for a note that
                        // output was dropped.
                        let piece = if log.capacity() > 1 { chunk.into() } else { GAP.into() };
                        log.try_send((channel, piece)).log_ignored();
                    }
                    Some(Event::Exited(exit)) => {
                        let failed = self.non_zero_is_error && !exit.success();
                        let mut transcript = self.transcript.lock();
                        transcript.error = problem.take().or(failed.then(|| format!("the command {exit}")));
                        transcript.exited(exit);
                        has_deadline = false;
                        if self.stop.is_some() {
                            return Ok(());
                        }
                    }
                    None => return Ok(()),
                },
                () = &mut deadline, if has_deadline => {
                    has_deadline = false;
                    problem = Some("the command timed out and was killed".to_owned());
                    self.control.signal_group(Signal::KILL).await?;
                }
            }
        }
    }
}
