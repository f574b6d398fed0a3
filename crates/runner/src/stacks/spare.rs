//! A stack that is started or restored in the background, for a worker's next test.

use std::time::{Duration, Instant};

use sandtest_spec::Stub;
use sandtest_stack::{FrozenStack, Plan, Stack};
use sandtest_store::{Progress, Store};
use tokio_util::task::AbortOnDropHandle;

use super::ReadyStack;
use super::snapshots::{Fresh, Snapshots};
use crate::Result;

/// The clocks of a frozen stack run on, and its timers would all be late after a longer wait.
const LONGEST_FREEZE: Duration = Duration::from_secs(1);

pub(super) struct Spare {
    task: AbortOnDropHandle<Result<Waiting>>,
    /// The round whose snapshot it is from, or has become, while snapshots are in use.
    round: Option<u32>,
}

enum Waiting {
    Running(ReadyStack),
    Frozen(Box<FrozenStack>, Instant),
}

impl Spare {
    pub fn start(plan: Plan, store: Store, stubs: Vec<Stub>, snapshots: Snapshots, round: u32) -> Self {
        let is_tied_to_round = snapshots.is_on();
        let task = tokio::spawn(async move {
            let start = || async {
                let began = Instant::now();
                Ok((Stack::start(plan.clone(), &store, &Progress::silent()).await?, began.elapsed()))
            };
            Ok(match snapshots.fresh(round, start).await? {
                Fresh::Started(stack) => Waiting::Running(ReadyStack::new(stack, stubs).await?),
                Fresh::Restored(frozen) => Waiting::Frozen(frozen, Instant::now()),
            })
        });
        Self { task: AbortOnDropHandle::new(task), round: is_tied_to_round.then_some(round) }
    }

    /// Waits until it is ready. It is `None` if a stack that is made now could give another verdict.
    pub async fn take(self, round: u32, snapshots: &Snapshots, stubs: &[Stub]) -> Option<ReadyStack> {
        if self.round.is_some_and(|own| own != round) {
            self.discard().await;
            return None;
        }
        let has_waited = self.task.is_finished();
        // The start may have failed only because the machine was busy. A lasting fault shows in the next start.
        match self.task.await.ok()?.ok()? {
            Waiting::Frozen(frozen, since) if since.elapsed() < LONGEST_FREEZE => {
                ReadyStack::new(snapshots.thaw(*frozen).await?, stubs.to_vec()).await.ok()
            }
            // If the app did anything while the spare waited, the test would miss it, unlike on a stack that has
            // just started.
            Waiting::Running(ready) if !has_waited || ready.is_pristine().await.unwrap_or(false) => {
                Some(ready)
            }
            stale => {
                tracing::debug!("the spare stack has waited for too long");
                stale.close().await;
                None
            }
        }
    }

    pub async fn discard(self) {
        self.task.abort();
        if let Ok(Ok(waiting)) = self.task.await {
            waiting.close().await;
        }
    }
}

impl Waiting {
    async fn close(self) {
        match self {
            Self::Running(ready) => ready.stack.close().await,
            Self::Frozen(frozen, _) => frozen.close().await,
        }
    }
}
