//! Polling with backoff, and running blocking work.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Result;

/// Pauses between attempts that grow with the time already spent, so that a quick success is seen
/// at once and a slow one costs little.
pub(crate) struct Backoff(Instant);

impl Backoff {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    pub async fn pause(&self) {
        sleep((self.elapsed() / 100).clamp(Duration::from_millis(2), Duration::from_millis(200))).await;
    }
}

/// Repeats `attempt` until it returns a value. Returns `None` if `deadline` passes first.
pub(crate) async fn poll<T>(
    deadline: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let backoff = Backoff::start();
    loop {
        match attempt()? {
            None if backoff.elapsed() < deadline => backoff.pause().await,
            outcome => return Ok(outcome),
        }
    }
}

/// [`sandtest_store::blocking`] for work that fails with our error, so that `?` in it needs no annotation.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    sandtest_store::blocking(work).await
}
