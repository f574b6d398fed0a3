//! The stacks that a run's workers use, and where they come from.

mod sharing;
mod spare;
mod supplied;

use std::collections::BTreeMap;

use futures_util::future::{OptionFuture, join_all};
use parking_lot::Mutex;
use sandtest_spec::Stub;
use sandtest_stack::{Name, Plan, SeedReuse, Stack};
use sandtest_store::{Progress, Store};

use self::spare::Spare;
pub(crate) use self::supplied::Supplied;
use self::supplied::refresh;
use crate::Result;

/// Where a run's stacks come from.
pub enum Supply {
    /// They are started for the run, and end with it.
    Throwaway,
    /// The same, except that the one on which a test first failed stays up.
    Kept,
}

/// The stack that each worker is using, and the one that is being started for its next test.
///
/// They are held apart from the run, so that they can be [closed](Self::close) after an interruption too.
pub struct Stacks {
    pub(crate) plan: Plan,
    pub(crate) store: Store,
    pub(crate) supply: Supply,
    /// What a front end has added to the stubs of the configuration.
    stubs: Vec<Stub>,
    progress: Progress,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: BTreeMap<usize, Held>,
    spares: BTreeMap<usize, Spare>,
    /// Whether any test puts the database back in place.
    resets_database: bool,
    /// It is new for each run, since the app may have been edited.
    seed_reuse: SeedReuse,
    /// Whether a stack has come up, so that `no_cache` has had its effect.
    has_started: bool,
    has_advised: bool,
    /// The long-lived stacks that were asked for, whether or not they came up.
    made: Vec<Name>,
    first_failed: Option<Name>,
}

struct Held {
    stack: Stack,
    /// Whether the project has been edited since it started.
    is_stale: bool,
}

impl Stacks {
    /// No stack is started yet. `progress` hears of the first worker's.
    pub fn new(supply: Supply, plan: Plan, store: &Store, progress: &Progress) -> Self {
        let (stubs, state) = Default::default();
        Self { plan, store: store.clone(), supply, stubs, progress: progress.clone(), state }
    }

    /// Has the stacks start with the host variables, secrets and added stubs of `running`, which the run
    /// leaves as it is.
    pub async fn replicating(mut self, running: &Stack) -> Result<Self> {
        self.plan = running.replicate(self.plan).await?;
        self.stubs = running.added_stubs().await?;
        Ok(self)
    }

    /// Ends the stacks that were started. With `keep`, [`Supply::Kept`] spares one, and this returns its name.
    pub async fn close(self, keep: bool) -> Result<Option<Name>> {
        self.discard_all().await;
        let State { made, first_failed, .. } = self.state.into_inner();
        let kept = if keep { first_failed } else { None };
        let others = made.iter().filter(|name| kept.as_ref() != Some(name));
        join_all(others.map(|name| remove(&self.store, name))).await.into_iter().collect::<Result<()>>()?;
        Ok(kept)
    }

    /// Says whether the next run puts databases back in place, for which a stack must take a baseline.
    pub(crate) async fn prepare_for(&self, resets_database: bool) {
        self.state.lock().seed_reuse = SeedReuse::default();
        let changed =
            std::mem::replace(&mut self.state.lock().resets_database, resets_database) != resets_database;
        // Without a reset in place, nothing could make a stack of an earlier run fresh again.
        if changed || !resets_database {
            self.discard_all().await;
        }
    }

    /// The stack of `worker`. It may call `caches_built` early, once other stacks would build nothing.
    pub(crate) async fn supply(&self, worker: usize, caches_built: impl FnOnce() + Send) -> Result<Supplied> {
        let progress = self.progress_of(worker);
        // While it is out of the table, a cancellation drops it, and no half-refreshed stack is left.
        let held = self.state.lock().held.remove(&worker);
        let warm = match held {
            Some(Held { stack, is_stale: false }) => {
                Some(Supplied { first_call: stack.cursors().await?.calls, stack, ready: None })
            }
            Some(Held { stack, is_stale: true }) => refresh(stack, self.next_plan(), &progress).await?,
            None => None,
        };
        let supplied = match warm {
            Some(warm) => warm,
            None => self.start(&progress, caches_built).await?,
        };
        Ok(self.hold(worker, supplied))
    }

    /// Ends the stack of `worker` and gives it a new one. With `spare`, the one after that starts too.
    pub(crate) async fn replace(&self, worker: usize, spare: bool) -> Result<Supplied> {
        let used = self.state.lock().held.remove(&worker);
        if let Some(Held { stack, .. }) = used {
            let name = stack.info().name.clone();
            stack.close().await;
            if let Some(name) = name.filter(|name| self.state.lock().first_failed.as_ref() != Some(name)) {
                remove(&self.store, &name).await?;
            }
        }
        let next = self.state.lock().spares.remove(&worker);
        if spare {
            self.start_spare(worker);
        }
        let supplied = match OptionFuture::from(next.map(Spare::take)).await.flatten() {
            Some(supplied) => supplied,
            None => self.start(&Progress::silent(), || ()).await?,
        };
        Ok(self.hold(worker, supplied))
    }

    /// Starts the next stack of `worker` in the background, unless that is under way.
    pub(crate) fn start_spare(&self, worker: usize) {
        let plan = self.next_plan();
        let start = || Spare::start(plan, self.store.clone(), self.stubs.clone());
        self.state.lock().spares.entry(worker).or_insert_with(start);
    }

    /// The stack that `worker` is using, unless it is between two.
    pub(crate) fn current(&self, worker: usize) -> Option<Stack> {
        self.state.lock().held.get(&worker).map(|held| held.stack.clone())
    }

    fn hold(&self, worker: usize, supplied: Supplied) -> Supplied {
        let mut state = self.state.lock();
        state.held.insert(worker, Held { stack: supplied.stack.clone(), is_stale: false });
        state.has_started = true;
        supplied
    }

    fn next_plan(&self) -> Plan {
        let (mut plan, state) = (self.plan.clone(), self.state.lock());
        plan.options.seed_reuse = Some(state.seed_reuse.clone());
        plan.options.no_cache &= !state.has_started;
        // Whoever is left with a kept stack may want to reset it.
        plan.options.no_quick_reset = !state.resets_database && matches!(self.supply, Supply::Throwaway);
        plan
    }

    async fn start(&self, progress: &Progress, caches_built: impl FnOnce() + Send) -> Result<Supplied> {
        let stack = match &self.supply {
            Supply::Kept => {
                let name = Name::new(&format!("kept-{:08x}", fastrand::u32(..)))?;
                self.state.lock().made.push(name.clone());
                Stack::create(&name, self.next_plan(), &self.store, progress).await?
            }
            Supply::Throwaway => {
                let caches_built = || {
                    self.state.lock().has_started = true;
                    caches_built();
                };
                Stack::start_first(self.next_plan(), &self.store, progress, caches_built).await?
            }
        };
        Supplied::new(stack, self.stubs.clone()).await
    }

    /// Shows `advice`, unless an earlier run on these stacks has had some.
    pub(crate) fn advise(&self, advice: String) {
        if !std::mem::replace(&mut self.state.lock().has_advised, true) {
            self.progress.message(advice);
        }
    }

    pub(crate) fn progress_of(&self, worker: usize) -> Progress {
        if worker == 1 { self.progress.clone() } else { Progress::silent() }
    }

    /// Ends the stack of `worker`, so that it gets a new one when it next asks.
    pub(crate) async fn discard(&self, worker: usize) {
        let held = self.state.lock().held.remove(&worker);
        if let Some(held) = held {
            held.stack.close().await;
        }
    }

    pub(crate) async fn discard_all(&self) {
        let held = std::mem::take(&mut self.state.lock().held);
        tokio::join!(join_all(held.into_values().map(|held| held.stack.close())), self.discard_spares());
    }

    pub(crate) async fn discard_spares(&self) {
        let spares = std::mem::take(&mut self.state.lock().spares);
        join_all(spares.into_values().map(Spare::discard)).await;
    }

    /// Has each stack brought up to date with the project's files before it is used again.
    pub(crate) fn outdate(&self) {
        self.state.lock().held.values_mut().for_each(|held| held.is_stale = true);
    }

    pub(crate) fn note_failure(&self, stack: &Stack) {
        if matches!(self.supply, Supply::Kept) {
            let first = &mut self.state.lock().first_failed;
            *first = first.take().or_else(|| stack.info().name.clone());
        }
    }
}

async fn remove(store: &Store, name: &Name) -> Result<()> {
    match sandtest_stack::remove(store, name, &Progress::silent()).await {
        // A start that failed, or an earlier call, has removed it already.
        Ok(()) | Err(sandtest_stack::Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
