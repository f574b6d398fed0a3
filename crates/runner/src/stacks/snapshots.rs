//! Fresh stacks from a snapshot of the first, and the way back to real starts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandtest_sandbox::snapshot::Error;
use sandtest_stack::{FrozenStack, ProcessSnapshot, Stack};
use sandtest_store::{Progress, Store};
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinSet;

use crate::Result;

/// A restore does not put the wall clock back, so a snapshot is replaced once it is this many times as old as its
/// stack took to start. That keeps the cost of real starts to a small share of a run.
const LIFETIME_IN_STARTS: u32 = 20;
pub(super) const SHORTEST_LIFETIME: Duration = Duration::from_secs(2);
const LONGEST_LIFETIME: Duration = Duration::from_secs(60);
/// Data that expires has lost at most one part in this many of its time to live.
const LIFETIMES_TO_EXPIRY: u32 = 20;

/// The snapshots of one run. Clones share them.
#[derive(Clone)]
pub(super) struct Snapshots(Arc<Shared>);

struct Shared {
    store: Store,
    progress: Progress,
    is_on: AtomicBool,
    /// Each round has its own, since random generators are restored too. Whoever takes a snapshot holds its lock
    /// until the snapshot has been checked.
    rounds: Mutex<BTreeMap<u32, Arc<tokio::sync::Mutex<Option<Current>>>>>,
    checks: Mutex<JoinSet<()>>,
}

struct Current {
    snapshot: ProcessSnapshot,
    expires: Instant,
}

/// A stack that no test has used.
pub(super) enum Fresh {
    Started(Stack),
    Restored(Box<FrozenStack>),
}

impl Snapshots {
    pub fn new(is_on: bool, store: &Store, progress: &Progress) -> Self {
        let (rounds, checks) = Default::default();
        Self(Arc::new(Shared {
            store: store.clone(),
            progress: progress.clone(),
            is_on: is_on.into(),
            rounds,
            checks,
        }))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_on.load(Ordering::Relaxed)
    }

    /// Restores a stack for a test of `round` if that is possible, and else has `start` start one. `start` also
    /// returns how long the start took, without the building of caches.
    pub async fn fresh<F>(&self, round: u32, mut start: impl FnMut() -> F) -> Result<Fresh>
    where
        F: Future<Output = Result<(Stack, Duration)>>,
    {
        while self.is_on() {
            let mut current = self.lock(round).await;
            if !self.is_on() {
                break;
            }
            if let Some(Current { snapshot, .. }) = current.as_ref().filter(|it| Instant::now() < it.expires)
            {
                let snapshot = snapshot.clone();
                drop(current);
                match snapshot.restore(&self.0.store).await {
                    Ok(frozen) => return Ok(Fresh::Restored(frozen.into())),
                    Err(error) => self.turn_off("restored", &error),
                }
                continue;
            }
            *current = None;
            let (stack, start_time) = start().await?;
            match stack.save_processes().await {
                Ok(snapshot) => self.check(snapshot, start_time, current),
                Err(error) => {
                    self.turn_off("saved", &error);
                    if let Error::Broken(_) = error {
                        stack.close().await;
                        continue;
                    }
                }
            }
            return Ok(Fresh::Started(stack));
        }
        Ok(Fresh::Started(start().await?.0))
    }

    /// Lets a restored stack go on. `None` means that a real start is needed.
    pub async fn thaw(&self, frozen: FrozenStack) -> Option<Stack> {
        frozen.thaw().await.inspect_err(|error| self.turn_off("restored", error)).ok()
    }

    /// Frees the snapshots.
    pub async fn close(&self) {
        let mut checks = std::mem::take(&mut *self.0.checks.lock());
        checks.shutdown().await;
        self.0.rounds.lock().clear();
    }

    async fn lock(&self, round: u32) -> OwnedMutexGuard<Option<Current>> {
        let current = {
            let mut rounds = self.0.rounds.lock();
            // Another worker may still be about to start a test of the round before.
            rounds.retain(|&other, _| other + 1 >= round);
            rounds.entry(round).or_default().clone()
        };
        current.lock_owned().await
    }

    /// Makes `snapshot` the `current` one once it has passed its check, which runs beside the first test.
    fn check(
        &self,
        snapshot: ProcessSnapshot,
        start_time: Duration,
        mut current: OwnedMutexGuard<Option<Current>>,
    ) {
        let (this, saved) = (self.clone(), Instant::now());
        let lifetime = lifetime(start_time, snapshot.first_expiry);
        if lifetime < SHORTEST_LIFETIME {
            // Each stack would be saved, and none restored.
            return self.turn_off("restored", &Error::Refused("it has data that expires within 40 s".into()));
        }
        self.0.checks.lock().spawn(async move {
            match snapshot.check(&this.0.store).await {
                Ok(()) => *current = Some(Current { snapshot, expires: saved + lifetime }),
                Err(error) => this.turn_off("restored", &error),
            }
        });
    }

    fn turn_off(&self, what_failed: &str, error: &Error) {
        if self.0.is_on.swap(false, Ordering::Relaxed) {
            self.0.rounds.lock().clear();
            let cause = sandtest_spec::escape_controls(&error.to_string()).into_owned();
            self.0
                .progress
                .message(format!("Starting each stack anew, since it cannot be {what_failed}: {cause}"));
        }
    }
}

pub(super) fn lifetime(start_time: Duration, first_expiry: Option<Duration>) -> Duration {
    let usual = (start_time * LIFETIME_IN_STARTS).clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME);
    first_expiry.map_or(usual, |expiry| usual.min(expiry / LIFETIMES_TO_EXPIRY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_lasts_longer_for_a_slow_start_and_shorter_for_data_that_expires() {
        let seconds = |start, expiry: Option<u64>| {
            lifetime(Duration::from_millis(start), expiry.map(Duration::from_secs)).as_secs()
        };
        assert_eq!([seconds(10, None), seconds(500, None), seconds(15_000, None)], [2, 10, 60]);
        assert_eq!([seconds(500, Some(3600)), seconds(500, Some(100))], [10, 5]);
    }
}
