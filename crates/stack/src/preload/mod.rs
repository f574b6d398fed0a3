//! `preload`: starting a Python service in a process that has already imported its libraries.
//!
//! A normal start [records](recording) the service's imports. A sandbox that holds nothing else then makes those
//! imports, and is [saved](saved). Each later stack starts in a restored copy of it, since a fork cannot enter a new
//! sandbox. The [hook](hook) checks that the app imports what was recorded. If it does not, that stack is discarded,
//! and a normal start records again.

mod hook;
mod recording;
mod saved;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use indexmap::IndexMap;
use parking_lot::Mutex;
use sandtest_sandbox::{Sandbox, View};
use sandtest_store::Key;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, debug_span};

pub(crate) use self::hook::{Hook, add_to_python_path};
use self::recording::{Fault, Recording};
pub(crate) use self::saved::Environment;
use self::saved::Saved;
use crate::{Plan, Result};

/// How often an unchanged project is recorded again, although its last recording has worked. A file that git ignores
/// may have been edited.
const MAX_RETRIES: u32 = 2;
/// After this many discarded stacks of an unchanged project, `preload` costs more than it saves.
const MAX_FAULTS: u32 = 5;

/// What the stacks of one project have learnt about their services' imports. Clones share it.
#[derive(Clone, Default)]
pub struct Preloads(Arc<State>);

#[derive(Default)]
struct State {
    latest: Mutex<Option<Arc<Learnt>>>,
    messages: Messages,
}

/// What to tell the user, and whether each has been told.
#[derive(Clone, Default)]
struct Messages(Arc<Mutex<IndexMap<String, bool>>>);

struct Learnt {
    environment: Environment,
    /// The stamp of the project's files when they were recorded.
    project: Option<Key>,
    recordings: Vec<Recording>,
    /// How many stacks have been discarded since the project last changed.
    faults: u32,
    has_worked: AtomicBool,
    /// The work is a task of its own, so that it is not lost with the start that first wanted it.
    saved: OnceLock<Shared<BoxFuture<'static, Option<Arc<Saved>>>>>,
}

/// How one attempt to start a stack gets its libraries.
pub(crate) struct Attempt {
    preloads: Preloads,
    environment: Environment,
    project: Option<Key>,
    mode: Mode,
}

enum Mode {
    Normal,
    Recording(Option<Discarded>),
    Restored(Arc<Learnt>, Arc<Saved>),
}

/// Why an attempt on a restored sandbox does not count.
pub(crate) struct Discarded {
    learnt: Arc<Learnt>,
    saved: Arc<Saved>,
    fault: Fault,
}

/// A restored sandbox, in which the project is mounted and Python processes wait.
pub(crate) struct Preloaded {
    pub sandbox: Sandbox,
    pub base: View,
    /// The view in which each of these services must start.
    pub services: HashMap<String, View>,
}

impl Preloads {
    /// Starts to import the recorded libraries in the background, so that the next stack need not wait for that.
    pub fn prepare(&self) {
        if let Some(learnt) = self.latest() {
            drop(learnt.saved(&self.0.messages));
        }
    }

    /// Whether a stack has started with preloaded libraries, since they were last recorded.
    pub fn have_worked(&self) -> bool {
        self.latest().is_some_and(|learnt| learnt.has_worked.load(Ordering::Relaxed))
    }

    /// Whether there are imports to preload.
    pub fn have_recorded(&self) -> bool {
        self.latest().is_some_and(|learnt| !learnt.recordings.is_empty())
    }

    /// The reasons for which libraries are not preloaded. Each is returned once.
    pub fn take_messages(&self) -> Vec<String> {
        let mut messages = self.0.messages.0.lock();
        let new =
            messages.iter_mut().filter_map(|(text, told)| (!std::mem::replace(told, true)).then_some(text));
        new.cloned().collect()
    }

    /// Frees the saved processes, and forgets the imports.
    pub fn clear(&self) {
        *self.0.latest.lock() = None;
    }

    /// Begins an attempt. It is a normal start if the last one was `discarded`.
    pub(crate) async fn attempt(
        &self,
        environment: Environment,
        project: Option<Key>,
        discarded: Option<Discarded>,
    ) -> (Attempt, Option<Preloaded>) {
        let learnt = self.latest().filter(|learnt| learnt.environment.key == environment.key);
        let (mode, preloaded) = match learnt {
            Some(learnt) if discarded.is_none() => self.restore(learnt).await,
            _ => (Mode::Recording(discarded), None),
        };
        (Attempt { preloads: self.clone(), environment, project, mode }, preloaded)
    }

    async fn restore(&self, learnt: Arc<Learnt>) -> (Mode, Option<Preloaded>) {
        let Some(saved) = learnt.saved(&self.0.messages).await else { return (Mode::Normal, None) };
        match saved.restore(&learnt.environment).instrument(debug_span!("restore libraries")).await {
            Ok(preloaded) => (Mode::Restored(learnt, saved), Some(preloaded)),
            Err(error) => {
                self.0.messages.unavailable(format_args!("its process cannot be restored: {error}"));
                self.replace(Some(&learnt), Learnt::new(learnt.environment.clone(), None, Vec::new(), 0));
                (Mode::Normal, None)
            }
        }
    }

    fn latest(&self) -> Option<Arc<Learnt>> {
        self.0.latest.lock().clone()
    }

    /// Does nothing if another stack has replaced `old` meanwhile.
    fn replace(&self, old: Option<&Arc<Learnt>>, new: Learnt) {
        let latest = &mut *self.0.latest.lock();
        let is_outdated = |latest: &Arc<Learnt>| {
            old.is_some_and(|old| Arc::ptr_eq(old, latest)) || latest.environment.key != new.environment.key
        };
        if latest.as_ref().is_none_or(is_outdated) {
            *latest = Some(Arc::new(new));
        }
    }
}

impl Attempt {
    /// Call this before the services start in `view`.
    pub async fn begin(&self, view: &View) -> Result<()> {
        if let Mode::Recording(_) = self.mode {
            for hook in &self.environment.hooks {
                hook.install(view, &self.environment).await?;
                Recording::begin(hook, view).await?;
            }
        }
        Ok(())
    }

    /// Call this once the services are ready, or have failed. If it returns a value, a normal start might have
    /// gone otherwise, and must be made.
    pub async fn end(self, view: &View, are_ready: bool) -> Result<Option<Discarded>> {
        match self.mode {
            Mode::Restored(learnt, saved) => {
                if let Some(fault) = Recording::first_fault(&saved.recordings, view, are_ready).await? {
                    debug!(fault.service, fault.reason, "starting again without preloaded libraries");
                    return Ok(Some(Discarded { learnt, saved, fault }));
                }
                learnt.has_worked.store(true, Ordering::Relaxed);
            }
            Mode::Recording(ref discarded) if are_ready => self.learn(view, discarded.as_ref()).await?,
            Mode::Recording(_) | Mode::Normal => {}
        }
        Ok(None)
    }

    async fn learn(&self, view: &View, discarded: Option<&Discarded>) -> Result<()> {
        let (messages, mut recordings, mut faults) = (&self.preloads.0.messages, Vec::new(), 0);
        for hook in &self.environment.hooks {
            match Recording::end(hook, view).await? {
                Some(recording) => recordings.push(recording),
                None => messages.fault(&Fault::at_start(hook, recording::NO_IMPORTS)),
            }
        }
        // Without an edit to explain the fault, the same recording would lead to it again.
        if let Some(Discarded { learnt, saved, fault }) = discarded
            && learnt.project == self.project
        {
            faults = learnt.faults + 1;
            if faults >= MAX_FAULTS {
                messages.unavailable(&fault.reason);
                recordings.clear();
            } else if faults > MAX_RETRIES || !learnt.has_worked.load(Ordering::Relaxed) {
                messages.fault(fault);
                recordings.clone_from(&saved.recordings);
                fault.cut(&mut recordings);
            }
        }
        let learnt = Learnt::new(self.environment.clone(), self.project, recordings, faults);
        self.preloads.replace(discarded.map(|discarded| &discarded.learnt), learnt);
        Ok(())
    }
}

impl Learnt {
    fn new(environment: Environment, project: Option<Key>, recordings: Vec<Recording>, faults: u32) -> Self {
        Self { environment, project, recordings, faults, has_worked: false.into(), saved: OnceLock::new() }
    }

    /// `None` if nothing can be preloaded.
    fn saved(&self, messages: &Messages) -> Shared<BoxFuture<'static, Option<Arc<Saved>>>> {
        let start = || {
            let save = Saved::new(self.environment.clone(), self.recordings.clone(), messages.clone());
            let task = tokio::spawn(save.instrument(debug_span!("preload libraries")));
            AbortOnDropHandle::new(task).map(|saved| saved.ok()?.map(Arc::new)).boxed().shared()
        };
        self.saved.get_or_init(start).clone()
    }
}

impl Messages {
    fn unavailable(&self, reason: impl std::fmt::Display) {
        self.add(&format!("Starting without `preload`, since {reason}"));
    }

    fn fault(&self, Fault { service, import, reason }: &Fault) {
        self.add(&match import {
            0 => format!("Starting `{service}` without `preload`, since {reason}"),
            _ => format!("Preloading only the earlier imports of `{service}`, since {reason}"),
        });
    }

    fn add(&self, text: &str) {
        let text = sandtest_spec::Redactor::current().text(text).into_owned();
        self.0.lock().entry(sandtest_spec::escape_controls(&text).into_owned()).or_default();
    }
}

impl Plan {
    /// Its [`Options::preloads`](crate::Options::preloads), if a service asks for them and they can work.
    pub(crate) fn preloads(&self) -> Option<&Preloads> {
        let preloads = self.options.preloads.as_ref()?;
        if !self.config.services.values().any(|service| service.preload) {
            return None;
        } else if let Some(obstacle) = self.obstacle_to_saving() {
            preloads.0.messages.unavailable(format_args!("the stack cannot be saved: {obstacle}"));
            return None;
        }
        Some(preloads)
    }
}

impl PartialEq for Preloads {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Preloads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Preloads").finish_non_exhaustive()
    }
}
