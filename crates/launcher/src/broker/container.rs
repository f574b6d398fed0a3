//! One helper container, and the stream to it.

use std::io;
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandtest_wire::launcher::{HelperRequest, PROTOCOL};
use sandtest_wire::{Client, receive};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::ports;
use crate::engine::Engine;
use crate::installation::Installation;
use crate::shares::Shares;

/// Docker Desktop may have to wake its virtual machine first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a container with nothing to do is kept.
const IDLE_LIMIT: Duration = Duration::from_mins(15);

/// Dropping it closes the stream, which ends the container.
pub(super) struct Container {
    pub client: Client,
    name: String,
    /// Gives what the engine printed, once the container has ended.
    engine: JoinHandle<io::Result<std::process::Output>>,
    last_use: Mutex<Instant>,
    _ports: JoinSet<io::Result<()>>,
}

impl Container {
    /// An error is the engine's own message, if it gave one.
    pub async fn start(
        engine: &Engine,
        installation: &Installation,
        first: Option<&Self>,
        shares: &Shares,
    ) -> Result<Self, String> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("sandtest-{}-{}-{number}", installation.name, std::process::id());
        let run = engine.run(installation, &name, first.map(|first| &*first.name), shares);
        let mut container = Self::spawn(run, name).await.map_err(|error| error.to_string())?;
        let Err(error) = container.is_busy(START_TIMEOUT).await else { return Ok(container) };
        match timeout(ANSWER_TIMEOUT, &mut container.engine).await {
            Ok(Ok(Ok(output))) if !output.stderr.is_empty() => {
                Err(String::from_utf8_lossy(&output.stderr).trim().into())
            }
            _ => Err(error.to_string()),
        }
    }

    async fn spawn(mut run: tokio::process::Command, name: String) -> io::Result<Self> {
        let mut child = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (output, input) = child.stdout.take().zip(child.stdin.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let engine = tokio::spawn(child.wait_with_output());
        let client = Client::connect(tokio::io::join(output, input), PROTOCOL).await?;
        let mut ports = JoinSet::new();
        ports.spawn(ports::serve(client.open(&HelperRequest::ServeHost).await?, client.clone()));
        Ok(Self { client, name, engine, last_use: Instant::now().into(), _ports: ports })
    }

    pub fn is_running(&self) -> bool {
        !self.engine.is_finished()
    }

    pub fn note_use(&self) {
        *self.last_use.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    /// Whether it has ended, or has long had no launcher and has no keeper. Each launcher holds a clone of the `Arc`.
    pub async fn is_idle(self: &Arc<Self>) -> bool {
        let is_unused = || {
            Arc::strong_count(self) == 1
                && self.last_use.lock().unwrap_or_else(PoisonError::into_inner).elapsed() > IDLE_LIMIT
        };
        // A launcher may come while the helper is asked.
        !self.is_running()
            || is_unused() && matches!(self.is_busy(ANSWER_TIMEOUT).await, Ok(false)) && is_unused()
    }

    async fn is_busy(&self, within: Duration) -> io::Result<bool> {
        timeout(within, async { receive(&mut self.client.open(&HelperRequest::IsBusy).await?).await }).await?
    }
}
