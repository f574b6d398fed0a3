//! `--record`: collects each test's exchanges from its stack, and saves those of passed tests when the run
//! ends.

use std::path::PathBuf;

use sandtest_egress::{RawExchange, save_recordings};
use sandtest_stack::Stack;

use crate::Result;

/// Stops recording on `stack`, and collects what real hosts sent.
pub(crate) async fn collect(stack: &Stack) -> Result<Vec<RawExchange>> {
    let mut takes = Vec::new();
    while let Some(take) = stack.next_recorded().await? {
        takes.push(take);
    }
    Ok(takes)
}

/// Saves the recordings of the tests that passed, and returns the files that were written.
pub(crate) async fn save(passed: Vec<RawExchange>, failed: Vec<RawExchange>) -> Result<Vec<PathBuf>> {
    let saved = tokio::task::spawn_blocking(|| save_recordings(passed, failed)).await;
    let saved = saved.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
    Ok(saved.map_err(sandtest_stack::Error::from)?)
}
