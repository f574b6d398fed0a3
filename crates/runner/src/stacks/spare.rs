//! A stack that starts in the background, for a worker's next test.

use sandtest_spec::Stub;
use sandtest_stack::{Plan, Stack};
use sandtest_store::{Progress, Store};
use tokio_util::task::AbortOnDropHandle;

use super::Supplied;
use crate::Result;

pub(super) struct Spare(AbortOnDropHandle<Result<Supplied>>);

impl Spare {
    pub fn start(plan: Plan, store: Store, stubs: Vec<Stub>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(async move {
            Supplied::new(Stack::start(plan, &store, &Progress::silent()).await?, stubs).await
        })))
    }

    /// Waits until it is ready. It is `None` if a stack that is started now could give another verdict.
    pub async fn take(self) -> Option<Supplied> {
        let has_waited = self.0.is_finished();
        // It may have failed only because it shared the machine. A lasting fault shows in the next start.
        let supplied = self.0.await.ok()?.ok()?;
        // A test on a stack that has just started would have seen what the app did during the wait.
        if has_waited && !supplied.is_pristine().await.unwrap_or(false) {
            supplied.stack.close().await;
            return None;
        }
        Some(supplied)
    }

    pub async fn discard(self) {
        self.0.abort();
        if let Ok(Ok(Supplied { stack, .. })) = self.0.await {
            stack.close().await;
        }
    }
}
