//! The stacks that a run's workers use, and where they come from.

mod kept;
mod ready;
mod sharing;
mod snapshots;
mod spare;
mod start;
mod warm;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use parking_lot::Mutex;
use sandtest_spec::Stub;
use sandtest_stack::{Name, Plan, Preloads, SeedReuse, Stack};
use sandtest_store::{Progress, Store};
use tokio::task::JoinSet;

use self::kept::KeptStacks;
use self::ready::refresh;
pub(crate) use self::ready::{ReadyStack, failed_calls, wait_until_idle};
use self::snapshots::Snapshots;
use self::spare::Spare;
pub use self::warm::Warm;
use crate::{Options, Result};

/// Where a run's stacks come from.
#[derive(Clone, Copy)]
pub enum Supply {
    /// They are started for the run, and end with it.
    Throwaway,
    /// The same, except that the one on which a test first failed stays up.
    Kept,
}

/// The stack that each worker is using, and the one that is being started for its next test.
///
/// The stacks are kept outside the [`Run`](crate::Run), so that they can be [closed](Self::close) after an
/// interruption too.
pub struct Stacks {
    pub(crate) plan: Plan,
    pub(crate) store: Store,
    pub(crate) supply: Supply,
    /// What a front end has added to the stubs of the configuration.
    stubs: Vec<Stub>,
    progress: Progress,
    /// They are new for each run, since the app may have been edited.
    snapshots: Mutex<Snapshots>,
    state: Mutex<State>,
    kept: Arc<KeptStacks>,
    preloads: Preloads,
    warm: Option<Warm>,
}

#[derive(Default)]
struct State {
    active: BTreeMap<usize, ActiveStack>,
    spares: BTreeMap<usize, Spare>,
    /// The used stacks that are ending while the next tests run.
    closing: JoinSet<()>,
    /// The round of the latest test that has asked for a fresh stack.
    round: u32,
    /// Whether any test has `reset = "database"`.
    resets_database: bool,
    /// Replaced for each run, because the app may have been edited.
    seed_reuse: SeedReuse,
    /// Whether a stack has come up, so that `no_cache` has had its effect.
    has_started: bool,
    has_advised: bool,
}

struct ActiveStack {
    stack: Stack,
    /// Whether the project has been edited since it started.
    is_stale: bool,
}

impl Stacks {
    /// Starts no stack yet. `progress` gets the progress of the first worker's stack.
    pub fn new(supply: Supply, plan: Plan, store: &Store, progress: &Progress) -> Self {
        let (stubs, state, kept, preloads, warm) = Default::default();
        let snapshots = Snapshots::new(false, store, progress).into();
        Self {
            plan,
            store: store.clone(),
            supply,
            stubs,
            progress: progress.clone(),
            snapshots,
            state,
            kept,
            preloads,
            warm,
        }
    }

    /// Makes the run use what earlier ones have left in `warm`, and prepare it for the next as the stacks close.
    #[must_use]
    pub fn keeping_warm(self, warm: &Warm) -> Self {
        Self { preloads: warm.preloads.clone(), warm: Some(warm.clone()), ..self }
    }

    /// Stacks of the same project, with workers and snapshots of their own. They start as those of a run with
    /// these `options` do.
    pub(crate) fn fresh_sibling(&self, options: &Options) -> Self {
        let restores = !options.record && self.can_restore_processes();
        Self {
            snapshots: Snapshots::new(restores, &self.store, &self.progress).into(),
            ..self.sibling(false)
        }
    }

    /// Stacks of the same project whose data can be saved, and reset in place.
    pub(crate) fn resettable_sibling(&self) -> Self {
        self.sibling(true)
    }

    fn sibling(&self, takes_snapshots: bool) -> Self {
        let mut plan = self.plan.clone();
        (plan.options.skip_baseline, plan.options.data_snapshots) = (false, takes_snapshots);
        let (has_started, resets_database) = (self.state.lock().has_started, takes_snapshots);
        Self {
            stubs: self.stubs.clone(),
            state: State { round: 1, has_started, resets_database, ..State::default() }.into(),
            kept: self.kept.clone(),
            preloads: self.preloads.clone(),
            ..Self::new(self.supply, plan, &self.store, &self.progress)
        }
    }

    /// Makes the stacks start with the host variables, secrets and added stubs of `running`. The run does not
    /// change `running`.
    pub async fn replicating(mut self, running: &Stack) -> Result<Self> {
        self.plan = running.replicate(self.plan).await?;
        self.stubs = running.added_stubs().await?;
        Ok(self)
    }

    /// Ends the stacks that were started. With `keep`, [`Supply::Kept`] leaves one running, whose name is
    /// returned.
    pub async fn close(self, keep: bool) -> Result<Option<Name>> {
        self.discard_all().await;
        if let Some(warm) = &self.warm {
            warm.prepare(self.may_stand_by().then(|| self.next_plan()), &self.store);
        }
        self.kept.remove_all(&self.store, keep).await
    }

    /// Prepares for the next run. If it `resets_database`, its stacks must take a baseline.
    pub(crate) async fn prepare_for(&self, resets_database: bool, uses_snapshots: bool) {
        *self.snapshots.lock() = Snapshots::new(uses_snapshots, &self.store, &self.progress);
        self.state.lock().seed_reuse = SeedReuse::default();
        self.state.lock().round = 1;
        let changed =
            std::mem::replace(&mut self.state.lock().resets_database, resets_database) != resets_database;
        // Without a database reset, a stack from an earlier run cannot be made fresh again.
        if changed || !resets_database {
            self.discard_all().await;
        }
    }

    /// Returns the stack of `worker`, starting one if necessary. It may call `caches_built` before then, once
    /// other stacks would have nothing to build.
    pub(crate) async fn supply(
        &self,
        worker: usize,
        caches_built: impl FnOnce() + Send,
    ) -> Result<ReadyStack> {
        let progress = self.progress_of(worker);
        // The stack is taken out of the map, so that a cancellation drops it rather than leaving it half
        // refreshed.
        let active = self.state.lock().active.remove(&worker);
        let warm = match active {
            Some(ActiveStack { stack, .. }) if stack.has_stopped_servers() => {
                stack.close().await;
                None
            }
            Some(ActiveStack { stack, is_stale: false }) => {
                Some(ReadyStack { first_call: stack.cursors().await?.calls, stack, initial_cursors: None })
            }
            Some(ActiveStack { stack, is_stale: true }) => {
                refresh(stack, self.next_plan(), &progress).await?
            }
            None => None,
        };
        let ready_stack = match warm {
            Some(warm) => warm,
            None => {
                let round = self.state.lock().round;
                self.start(round, &progress, caches_built).await?
            }
        };
        Ok(self.set_active(worker, ready_stack))
    }

    /// Ends the stack of `worker` and gives it a new one. With `spare`, the one after that starts too.
    pub(crate) async fn replace(&self, worker: usize, round: u32, spare: bool) -> Result<ReadyStack> {
        let snapshots = self.snapshots();
        self.state.lock().round = round;
        self.end_active(worker).await?;
        let next = self.state.lock().spares.remove(&worker);
        if spare {
            self.start_spare(worker, round);
        }
        let ready_stack = match OptionFuture::from(next.map(|it| it.take(round, &snapshots, &self.stubs)))
            .await
            .flatten()
        {
            Some(ready_stack) => ready_stack,
            None => self.start(round, &Progress::silent(), || ()).await?,
        };
        Ok(self.set_active(worker, ready_stack))
    }

    /// Ends the stack of `worker`. If the next one need not wait for that, it goes on in the background.
    pub(crate) async fn end_active(&self, worker: usize) -> Result<()> {
        let Some(ActiveStack { stack, .. }) = self.state.lock().active.remove(&worker) else { return Ok(()) };
        let name = stack.info().name.clone();
        if self.snapshots().is_on() && self.are_independent() {
            let closing = &mut self.state.lock().closing;
            while closing.try_join_next().is_some() {}
            closing.spawn(stack.close());
        } else {
            stack.close().await;
        }
        self.kept.remove_unless_failed(&self.store, name).await
    }

    /// Ends the stack of `worker` and its spare.
    pub(crate) async fn retire(&self, worker: usize) -> Result<()> {
        let spare = self.state.lock().spares.remove(&worker);
        tokio::join!(self.end_active(worker), OptionFuture::from(spare.map(Spare::discard))).0
    }

    /// Starts the next stack of `worker` in the background, unless that is under way.
    pub(crate) fn start_spare(&self, worker: usize, round: u32) {
        let plan = self.next_plan();
        let start = || Spare::start(plan, self.store.clone(), self.stubs.clone(), self.snapshots(), round);
        self.state.lock().spares.entry(worker).or_insert_with(start);
    }

    /// The stack that `worker` is using, unless it is between two.
    pub(crate) fn current(&self, worker: usize) -> Option<Stack> {
        self.state.lock().active.get(&worker).map(|active| active.stack.clone())
    }

    fn set_active(&self, worker: usize, ready_stack: ReadyStack) -> ReadyStack {
        let mut state = self.state.lock();
        state.active.insert(worker, ActiveStack { stack: ready_stack.stack.clone(), is_stale: false });
        state.has_started = true;
        ready_stack
    }

    /// Shows `advice`, unless an earlier run on these stacks has shown advice.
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
        let active = self.state.lock().active.remove(&worker);
        if let Some(active) = active {
            active.stack.close().await;
        }
    }

    pub(crate) async fn discard_all(&self) {
        let active = std::mem::take(&mut self.state.lock().active);
        tokio::join!(
            join_all(active.into_values().map(|active| active.stack.close())),
            self.discard_spares()
        );
    }

    pub(crate) async fn discard_spares(&self) {
        let spares = std::mem::take(&mut self.state.lock().spares);
        let closing = std::mem::take(&mut self.state.lock().closing);
        tokio::join!(join_all(spares.into_values().map(Spare::discard)), closing.join_all());
        self.snapshots().close().await;
        self.preloads.take_messages().into_iter().for_each(|message| self.progress.message(message));
    }

    /// Imports in the background the libraries that the next run's stacks can start with.
    pub(crate) fn preload(&self) {
        self.preloads.prepare();
    }

    /// Marks each stack to be refreshed from the project's files before its next use.
    pub(crate) fn mark_stale(&self) {
        self.state.lock().active.values_mut().for_each(|active| active.is_stale = true);
    }

    pub(crate) fn record_failure(&self, stack: &Stack) {
        self.kept.record_failure(stack);
    }
}
