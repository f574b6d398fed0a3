//! A stack's long-running processes.

mod ready;
mod running;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use parking_lot::Mutex;
use sandtest_sandbox::{Command, Sandbox, View};
use sandtest_spec::config::Service;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::running::Running;
use crate::log::Log;
use crate::{Error, NotReady, Result, ServiceExit};

/// A service with everything worked out that it needs to start.
pub(crate) struct Recipe {
    pub name: String,
    pub service: Service,
    pub command: Command,
}

/// The services that have been started. They may be asked about while others are starting.
pub(crate) struct Services {
    sandbox: Sandbox,
    log: Log,
    running: Mutex<IndexMap<String, Arc<Running>>>,
    /// They read the services' output. Each has a handle on the sandbox, so they must end with this.
    followers: Mutex<JoinSet<()>>,
    /// The last exit of each service that had ended by itself when it was stopped.
    past_exits: Mutex<IndexMap<String, ServiceExit>>,
    /// Told whenever a service ends.
    pub ended: Arc<Notify>,
}

impl Services {
    pub fn new(sandbox: Sandbox, log: Log) -> Self {
        let (running, followers, past_exits, ended) = Default::default();
        Self { sandbox, log, running, followers, past_exits, ended }
    }

    /// Starts every service that is not running, each as soon as those in its `after` are ready.
    /// Returns their names. `hidden` is what to mention if one fails.
    pub async fn start_missing(
        &self,
        recipes: &[Recipe],
        view: &View,
        hidden: &[PathBuf],
    ) -> Result<Vec<String>> {
        self.catch_up().await?;
        self.stop(|service| !service.is_healthy(), Duration::ZERO).await?;
        let mut waiting: Vec<_> = recipes.iter().filter(|recipe| self.get(&recipe.name).is_none()).collect();
        let names = waiting.iter().map(|recipe| recipe.name.clone()).collect();
        let mut starting = FuturesUnordered::new();
        loop {
            let may_start = |recipe: &mut &Recipe| {
                recipe.service.after.iter().all(|name| self.get(name).is_some_and(|other| other.is_ready()))
            };
            for recipe in waiting.extract_if(.., may_start).collect::<Vec<_>>() {
                // Not among the futures below, whose cancellation would lose track of the process.
                let running = Running::start(recipe, view, self).await?;
                self.running.lock().insert(recipe.name.clone(), running.clone());
                starting.push(self.await_readiness(recipe, running, hidden));
            }
            let ended = self.ended.notified();
            // One that was ready and has ended since fails the start too.
            if let Some(exit) = self.exits().into_iter().next() {
                return Err(Error::ServiceExited { exit, hidden: hidden.to_vec() });
            }
            tokio::select! {
                started = starting.next() => match started {
                    Some(started) => started?,
                    None => return Ok(names),
                },
                () = ended => {}
            }
        }
    }

    async fn await_readiness(
        &self,
        recipe: &Recipe,
        running: Arc<Running>,
        hidden: &[PathBuf],
    ) -> Result<()> {
        let verdict = ready::wait(recipe, &running, &self.sandbox).await?;
        running.catch_up().await?;
        match verdict {
            Ok(()) => running.set_ready(),
            // An exit is the better explanation, and the caller looks for those.
            Err(_) if running.exit().is_some() => {}
            Err(probe) => {
                let (name, timeout) = (recipe.name.clone(), recipe.service.timeout);
                let (listening, tail) = (self.sandbox.listening_ports().await?, running.tail());
                let hidden = hidden.to_vec();
                return Err(Error::NotReady(
                    NotReady { name, timeout, probe, listening, tail, hidden }.into(),
                ));
            }
        }
        Ok(())
    }

    /// Ends `name`, or every service, with all that they started.
    pub async fn stop_named(&self, name: Option<&str>, grace: Duration) -> Result<()> {
        self.stop(|service| name.is_none_or(|name| name == service.name), grace).await
    }

    async fn stop(&self, wanted: impl Fn(&Running) -> bool, grace: Duration) -> Result<()> {
        let mut stopping = self.all();
        stopping.retain(|service| wanted(service));
        let exits = stopping.iter().filter_map(|service| service.exit());
        self.past_exits.lock().extend(exits.map(|exit| (exit.service.clone(), exit)));
        // They are forgotten first, so that nobody takes these ends for failures.
        self.running.lock().retain(|name, _| !stopping.iter().any(|service| service.name == *name));
        try_join_all(stopping.iter().map(|service| service.stop(grace))).await.map(drop)
    }

    /// Waits until all that the services have done so far shows in the log and in [`Self::exits`].
    pub async fn catch_up(&self) -> Result<()> {
        try_join_all(self.all().iter().map(|service| service.catch_up())).await.map(drop)
    }

    /// The services that have ended by themselves.
    pub fn exits(&self) -> Vec<ServiceExit> {
        self.all().iter().filter_map(|service| service.exit()).collect()
    }

    /// The exits that [`Self::exits`] has lost sight of since the last call.
    pub fn take_past_exits(&self) -> Vec<ServiceExit> {
        std::mem::take(&mut *self.past_exits.lock()).into_values().collect()
    }

    fn get(&self, name: &str) -> Option<Arc<Running>> {
        self.running.lock().get(name).cloned()
    }

    fn all(&self) -> Vec<Arc<Running>> {
        self.running.lock().values().cloned().collect()
    }
}
