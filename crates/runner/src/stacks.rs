//! The stacks that a run's workers use, and where they come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sandtest_outside::Cursor;
use sandtest_spec::config::{Backend, Writes};
use sandtest_stack::{Name, Plan, Stack};
use sandtest_store::{Progress, Store};

use crate::Result;

/// Where a run's stacks come from.
pub enum Supply {
    /// They are started for the run, and end with it.
    Throwaway,
    /// The same, except that the one on which a test first failed stays up.
    Kept,
    /// There is only this one, which goes on afterwards.
    Running(Stack),
}

/// One stack for each worker, started when it is first asked for.
///
/// They are held apart from the run, so that they can be [closed](Self::close) after an interruption too.
pub struct Stacks {
    pub(crate) plan: Plan,
    pub(crate) store: Store,
    pub(crate) supply: Supply,
    progress: Progress,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: BTreeMap<usize, Held>,
    /// Whether a stack has come up, so that `no_cache` has had its effect.
    has_started: bool,
    /// The long-lived stacks that were asked for, whether or not they came up.
    made: Vec<Name>,
    first_failed: Option<Name>,
}

struct Held {
    stack: Stack,
    /// Whether the project has been edited since it started.
    is_stale: bool,
}

/// A stack that is ready for tests.
pub(crate) struct Supplied {
    pub stack: Stack,
    /// Whether earlier tests have left their marks on it.
    pub is_used: bool,
    /// The first outbound call that belongs to this run, if that was made before it was supplied.
    pub first_call: Option<Cursor>,
}

impl Stacks {
    /// No stack is started yet. `progress` hears of the first worker's.
    pub fn new(supply: Supply, plan: Plan, store: &Store, progress: &Progress) -> Self {
        Self { plan, store: store.clone(), supply, progress: progress.clone(), state: Mutex::default() }
    }

    /// Ends the stacks that were started. With `keep`, [`Supply::Kept`] spares one, and this returns its name.
    pub async fn close(self, keep: bool) -> Result<Option<Name>> {
        self.discard_all().await;
        let State { made, first_failed, .. } = self.state.into_inner();
        let (kept, silent) = (first_failed.filter(|_| keep), Progress::silent());
        let others = made.iter().filter(|name| kept.as_ref() != Some(name));
        for removal in join_all(others.map(|name| sandtest_stack::remove(&self.store, name, &silent))).await {
            match removal {
                // A start that failed has removed it already.
                Ok(()) | Err(sandtest_stack::Error::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(kept)
    }

    /// The stack of `worker`. It may call `caches_built` early, once other stacks would build nothing.
    pub(crate) async fn supply(&self, worker: usize, caches_built: impl FnOnce() + Send) -> Result<Supplied> {
        let progress = self.progress_of(worker);
        // While it is out of the table, a cancellation drops it, and no half-refreshed stack is left.
        let held = self.state.lock().held.remove(&worker);
        let warm = match held {
            Some(Held { stack, is_stale: false }) => {
                Some(Supplied { stack, is_used: true, first_call: None })
            }
            Some(Held { stack, is_stale: true }) => refresh(stack, &progress).await?,
            None => None,
        };
        let supplied = match warm {
            Some(warm) => warm,
            None => self.start(&progress, caches_built).await?,
        };
        let mut state = self.state.lock();
        state.held.insert(worker, Held { stack: supplied.stack.clone(), is_stale: false });
        state.has_started = true;
        Ok(supplied)
    }

    async fn start(&self, progress: &Progress, caches_built: impl FnOnce() + Send) -> Result<Supplied> {
        let mut plan = self.plan.clone();
        plan.options.no_cache &= !self.state.lock().has_started;
        let (stack, first_call) = match &self.supply {
            Supply::Running(stack) => (stack.clone(), None),
            Supply::Kept => {
                let name = Name::new(&format!("kept-{:08x}", fastrand::u32(..)))?;
                self.state.lock().made.push(name.clone());
                (Stack::create(&name, plan, &self.store, progress).await?, None)
            }
            Supply::Throwaway => {
                let caches_built = || {
                    self.state.lock().has_started = true;
                    caches_built();
                };
                // The calls that it makes while it starts belong to this run too.
                (
                    Stack::start_first(plan, &self.store, progress, caches_built).await?,
                    Some(Cursor::default()),
                )
            }
        };
        Ok(Supplied { stack, is_used: false, first_call })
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
        join_all(held.into_values().map(|held| held.stack.close())).await;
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

    /// The user's folders that a test can write to.
    pub(crate) fn writable_folders(&self) -> Vec<PathBuf> {
        let sandbox = &self.plan.config.sandbox;
        let mounts = sandbox.mounts.iter().filter(|mount| !mount.read_only);
        let mounts = mounts.map(|mount| mount.host.canonicalize().unwrap_or_else(|_| mount.host.clone()));
        // A project whose root is wrong does not start.
        let root = || self.plan.root(&self.store).ok().flatten();
        mounts.chain((sandbox.writes == Some(Writes::Shared)).then(root).flatten()).collect()
    }

    /// What several stacks would all write to on the host, if anything.
    pub(crate) fn shared_folders(&self) -> Option<&'static str> {
        let sandbox = &self.plan.config.sandbox;
        if !self.writable_folders().is_empty() {
            Some("the same host folders")
        } else if !sandbox.cache.is_empty() && sandbox.backend != Backend::Kubernetes {
            Some("the same `cache` folders")
        } else {
            None
        }
    }

    /// Whether nothing that a test does on one stack could be seen from another.
    pub(crate) fn are_independent(&self) -> bool {
        let config = &self.plan.config;
        self.shared_folders().is_none() && config.network.allow.is_empty() && config.secrets.is_empty()
    }
}

/// `None` if only a new stack will do.
async fn refresh(stack: Stack, progress: &Progress) -> Result<Option<Supplied>> {
    let refreshed = async {
        let first_call = Some(stack.cursors().await?.calls);
        let supplied = Supplied { stack: stack.clone(), is_used: false, first_call };
        Ok(stack.refresh(progress).await?.then_some(supplied))
    };
    let refreshed = refreshed.await;
    if !matches!(refreshed, Ok(Some(_))) {
        stack.close().await;
    }
    refreshed
}
