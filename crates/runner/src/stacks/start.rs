//! Where one more stack comes from: a start, a snapshot, or the one that has been waiting.

use std::time::Instant;

use parking_lot::Mutex;
use sandtest_stack::{Plan, Stack};
use sandtest_store::Progress;

use super::snapshots::{Fresh, Snapshots};
use super::{ReadyStack, Stacks, Supply};
use crate::Result;

impl Stacks {
    pub(super) fn next_plan(&self) -> Plan {
        let (mut plan, state) = (self.plan.clone(), self.state.lock());
        plan.options.seed_reuse = Some(state.seed_reuse.clone());
        plan.options.preloads = matches!(self.supply, Supply::Throwaway).then(|| self.preloads.clone());
        plan.options.no_cache &= !state.has_started;
        // The user may want to reset a kept stack, so such a stack always takes a baseline.
        plan.options.no_quick_reset = !state.resets_database && matches!(self.supply, Supply::Throwaway);
        plan
    }

    pub(super) fn snapshots(&self) -> Snapshots {
        self.snapshots.lock().clone()
    }

    pub(super) async fn start(
        &self,
        round: u32,
        progress: &Progress,
        caches_built: impl FnOnce() + Send,
    ) -> Result<ReadyStack> {
        if let Supply::Kept = self.supply {
            let stack =
                Stack::create(&self.kept.new_name()?, self.next_plan(), &self.store, progress).await?;
            return ReadyStack::new(stack, self.stubs.clone()).await;
        }
        let (snapshots, caches_built) = (self.snapshots(), Mutex::new(Some(caches_built)));
        let start = || async {
            let (mut began, plan) = (Instant::now(), self.next_plan());
            let mut notify = || {
                began = Instant::now();
                self.state.lock().has_started = true;
                if let Some(caches_built) = caches_built.lock().take() {
                    caches_built();
                }
            };
            if let Some(warm) = &self.warm
                && let Some(waiting) = warm.take(&plan, &self.store, progress).await?
            {
                notify();
                return Ok(waiting);
            }
            let stack = Stack::start_notifying(plan, &self.store, progress, notify).await?;
            Ok((stack, began.elapsed()))
        };
        // A thaw that fails turns the snapshots off.
        let stack = loop {
            match snapshots.fresh(round, start).await? {
                Fresh::Started(stack) => break stack,
                Fresh::Restored(frozen) => {
                    if let Some(stack) = snapshots.thaw(*frozen).await {
                        break stack;
                    }
                }
            }
        };
        ReadyStack::new(stack, self.stubs.clone()).await
    }
}
