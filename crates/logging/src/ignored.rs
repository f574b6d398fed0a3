//! Debug lines for errors that are dropped on purpose.

use std::fmt::Debug;
use std::panic::Location;

/// For a result whose error must not stop the work, such as that of a clean-up after another failure.
pub trait LogIgnored {
    /// Drops the result. An error goes to sandtest's own log, with the line of code that dropped it.
    #[track_caller]
    fn log_ignored(self);
}

impl<T, E: Debug> LogIgnored for Result<T, E> {
    fn log_ignored(self) {
        if let Err(error) = self {
            log(&error, Location::caller());
        }
    }
}

/// Not generic, so that the logging code is compiled only once.
fn log(error: &dyn Debug, at: &Location<'_>) {
    tracing::debug!(%at, ?error, "ignored an error");
}
