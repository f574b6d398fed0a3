//! A stack that starts in the background, for a worker's next test.

use sandtest_spec::Stub;
use sandtest_stack::{Plan, Stack};
use sandtest_store::{Progress, Store};
use tokio_util::task::AbortOnDropHandle;

use super::ReadyStack;
use crate::Result;

pub(super) struct Spare(AbortOnDropHandle<Result<ReadyStack>>);

impl Spare {
    pub fn start(plan: Plan, store: Store, stubs: Vec<Stub>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(async move {
            ReadyStack::new(Stack::start(plan, &store, &Progress::silent()).await?, stubs).await
        })))
    }

    /// Waits until the stack is ready. It is `None` if the stack failed to start, or if a stack started now
    /// could give a different test result.
    pub async fn take(self) -> Option<ReadyStack> {
        let has_waited = self.0.is_finished();
        // The start may have failed only because the machine was busy. A lasting fault shows in the next
        // start.
        let ready_stack = self.0.await.ok()?.ok()?;
        // If the app did anything while the spare waited, the test would miss it, unlike on a stack that has
        // just started.
        if has_waited && !ready_stack.is_pristine().await.unwrap_or(false) {
            ready_stack.stack.close().await;
            return None;
        }
        Some(ready_stack)
    }

    pub async fn discard(self) {
        self.0.abort();
        if let Ok(Ok(ReadyStack { stack, .. })) = self.0.await {
            stack.close().await;
        }
    }
}
