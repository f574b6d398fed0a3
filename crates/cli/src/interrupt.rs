//! Stopping on SIGINT and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;

/// Runs `work` until it ends or one of those signals arrives. In that case `work` is dropped, which ends its
/// sandboxes.
pub(crate) async fn interruptible<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<T, Failure>
where
    Failure: From<E>,
{
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::broken)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::broken)?;
    tokio::select! {
        outcome = work => Ok(outcome?),
        _ = interrupt.recv() => Err(Failure::new(130, "interrupted")),
        _ = terminate.recv() => Err(Failure::new(143, "terminated")),
    }
}
