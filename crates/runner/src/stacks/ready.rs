//! A stack as a worker gets it, and as it leaves it.

use std::time::{Duration, Instant};

use sandtest_egress::Cursor;
use sandtest_spec::Stub;
use sandtest_stack::{Cursors, Plan, Stack};
use sandtest_store::Progress;

use crate::{Outbound, Result};

/// How long to wait for a stack to stop computing, in case one of its processes is about to exit.
const IDLE_TIMEOUT: Duration = Duration::from_millis(300);
/// It is short because each case of a suite waits for an idle stack.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A stack that is ready for tests.
pub(crate) struct ReadyStack {
    pub stack: Stack,
    /// The stack's cursors when it became ready. It is `None` once a test may have changed the stack.
    pub initial_cursors: Option<Cursors>,
    /// The first outbound call that belongs to this run.
    pub first_call: Cursor,
}

impl ReadyStack {
    /// The calls that a new stack made while it started belong to the run too.
    pub(super) async fn new(stack: Stack, stubs: Vec<Stub>) -> Result<Self> {
        if !stubs.is_empty() {
            stack.set_added_stubs(stubs).await?;
        }
        Ok(Self { initial_cursors: Some(stack.cursors().await?), stack, first_call: Cursor::default() })
    }

    /// Whether nothing shows that the stack has done anything since it became ready.
    pub async fn is_pristine(&self) -> Result<bool> {
        let Some(ready) = &self.initial_cursors else { return Ok(false) };
        let now = self.stack.cursors().await?;
        Ok((now.calls, now.mail) == (ready.calls, ready.mail)
            && self.stack.exits().await?.is_empty()
            && self.stack.resources_are_unchanged().await?)
    }
}

/// Updates `stack` to `plan`. If that is not possible, closes it and returns `None`.
pub(super) async fn refresh(stack: Stack, plan: Plan, progress: &Progress) -> Result<Option<ReadyStack>> {
    let refreshed = async {
        let first_call = stack.cursors().await?.calls;
        if !stack.refresh(plan, progress).await? {
            return Ok(None);
        }
        Ok(Some(ReadyStack {
            stack: stack.clone(),
            initial_cursors: Some(stack.cursors().await?),
            first_call,
        }))
    };
    let refreshed = refreshed.await;
    if !matches!(refreshed, Ok(Some(_))) {
        stack.close().await;
    }
    refreshed
}

/// Waits for the stack to stop computing. A process that crashes or is killed goes on running for a moment,
/// and so does a shell that wraps it.
pub(crate) async fn wait_until_idle(stack: &Stack) -> sandtest_stack::Result<()> {
    let started = Instant::now();
    while started.elapsed() < IDLE_TIMEOUT && stack.sandbox().is_computing().await? {
        tokio::time::sleep(IDLE_POLL_INTERVAL).await;
    }
    Ok(())
}

/// The outbound calls after `since` that got no response, with repeats folded.
pub(crate) async fn failed_calls(stack: &Stack, since: Cursor) -> Result<Vec<Outbound>> {
    Ok(Outbound::fold(&crate::unstubbed::unanswered(stack, since).await?))
}
