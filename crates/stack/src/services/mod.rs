//! A stack's long-running processes.

mod collect;
mod own_views;
mod ready;
mod running;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use parking_lot::Mutex;
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_sandbox::{Command, Sandbox, View, ViewSpec};
use sandtest_spec::config::Service;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::collect::Collector;
pub(crate) use self::own_views::OwnViews;
use self::running::RunningService;
pub(crate) use self::running::SavedService;
use crate::log::Log;
use crate::{Error, NotReady, Plan, Result, ServiceExit};

/// A service's settings and its fully resolved command.
pub(crate) struct ServiceSpec {
    pub name: String,
    pub service: Service,
    pub command: Command,
    /// Its files, if it has an image of its own.
    pub own_view: Option<ViewSpec>,
}

/// The services that have been started. Their state can be queried while others are starting.
pub(crate) struct Services {
    sandbox: Sandbox,
    log: Log,
    pub own_views: OwnViews,
    /// The views in which a process with preloaded libraries waits for a service's first run.
    pub preloaded_views: Mutex<HashMap<String, View>>,
    collectors: HashMap<String, Collector>,
    running: Mutex<IndexMap<String, Arc<RunningService>>>,
    /// The tasks that read the services' output. Each holds a handle on the sandbox, so they must be dropped
    /// with this struct.
    output_readers: Mutex<JoinSet<()>>,
    /// The last exit of each service that had already exited by itself when it was stopped.
    past_exits: Mutex<IndexMap<String, ServiceExit>>,
    /// Notified whenever a service ends.
    pub ended: Arc<Notify>,
}

impl Services {
    pub fn new(plan: &Plan, sandbox: Sandbox, log: Log, own_views: OwnViews) -> Self {
        let (preloaded_views, running, output_readers, past_exits, ended) = Default::default();
        Self {
            sandbox,
            log,
            own_views,
            preloaded_views,
            collectors: Collector::all(plan),
            running,
            output_readers,
            past_exits,
            ended,
        }
    }

    /// Starts every service that is not running, each as soon as the services in its `after` are ready, and
    /// returns their names. An error mentions the `hidden` files.
    pub async fn start_missing(
        &self,
        service_specs: impl Iterator<Item = &ServiceSpec> + Send,
        view: &View,
        hidden: &[PathBuf],
    ) -> Result<Vec<String>> {
        self.catch_up().await?;
        self.stop(|service| !service.is_healthy(), Duration::ZERO).await?;
        let mut waiting: Vec<_> = service_specs.filter(|spec| self.get(&spec.name).is_none()).collect();
        let names = waiting.iter().map(|spec| spec.name.clone()).collect();
        let mut starting = FuturesUnordered::new();
        loop {
            let may_start = |spec: &mut &ServiceSpec| {
                spec.service.after.iter().all(|name| self.get(name).is_some_and(|other| other.is_ready()))
            };
            for spec in waiting.extract_if(.., may_start).collect::<Vec<_>>() {
                // The spawn is awaited here, not in `starting`, because cancelling it would lose track of the
                // process.
                let running = RunningService::start(spec, view, self).await?;
                self.running.lock().insert(spec.name.clone(), running.clone());
                starting.push(self.await_readiness(spec, running, hidden));
            }
            let ended = self.ended.notified();
            // A service that was ready and has exited since also fails the start.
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

    pub fn save(&self) -> Vec<SavedService> {
        self.all().iter().map(|service| service.save()).collect()
    }

    /// Takes on the services of a restored sandbox.
    pub fn resume(
        plan: &Plan,
        saved: &[SavedService],
        restored: &mut Restored,
        log: Log,
    ) -> snapshot::Result<Self> {
        let services = Self::new(plan, restored.sandbox.clone(), log, OwnViews::default());
        for service in saved {
            let running = RunningService::resume(service, restored, &services)?;
            services.running.lock().insert(running.name.clone(), running);
        }
        Ok(services)
    }

    /// Runs the readiness probe of each service again.
    pub async fn probe(&self, service_specs: &[ServiceSpec]) -> Result<()> {
        let probes = service_specs
            .iter()
            .filter_map(|spec| Some(self.await_readiness(spec, self.get(&spec.name)?, &[])));
        try_join_all(probes).await.map(drop)
    }

    async fn await_readiness(
        &self,
        spec: &ServiceSpec,
        running: Arc<RunningService>,
        hidden: &[PathBuf],
    ) -> Result<()> {
        let result = ready::wait(spec, &running, &self.sandbox).await?;
        running.catch_up().await?;
        match result {
            Ok(()) => running.set_ready(),
            // The exit explains the failure better than the probe does, and the caller checks for exits.
            Err(_) if running.exit().is_some() => {}
            Err(probe) => {
                let (name, timeout) = (spec.name.clone(), spec.service.timeout);
                let (listening, tail) = (self.sandbox.listening_ports().await?, running.tail());
                let hidden = hidden.to_vec();
                return Err(Error::NotReady(
                    NotReady { name, timeout, probe, listening, tail, hidden }.into(),
                ));
            }
        }
        Ok(())
    }

    /// Stops the service `name`, or every service, together with their child processes.
    pub async fn stop_named(&self, name: Option<&str>, grace: Duration) -> Result<()> {
        self.stop(|service| name.is_none_or(|name| name == service.name), grace).await
    }

    /// Kills the service `name` with its child processes. That counts as no exit, unless it had ended already.
    pub async fn kill(&self, name: &str) -> Result<()> {
        let Some(service) = self.get(name) else { return Ok(()) };
        service.catch_up().await?;
        if service.exit().is_some() {
            return Ok(());
        }
        self.running.lock().shift_remove(name);
        service.stop(Duration::ZERO, None).await
    }

    async fn stop(&self, wanted: impl Fn(&RunningService) -> bool, grace: Duration) -> Result<()> {
        let mut stopping = self.all();
        stopping.retain(|service| wanted(service));
        let exits = stopping.iter().filter_map(|service| service.exit());
        self.past_exits.lock().extend(exits.map(|exit| (exit.service.clone(), exit)));
        // The services are unregistered first, so that their exits are not reported as failures.
        self.running.lock().retain(|name, _| !stopping.iter().any(|service| service.name == *name));
        try_join_all(stopping.iter().map(|service| service.stop(grace, self.collectors.get(&service.name))))
            .await
            .map(drop)
    }

    /// Waits until the services' output so far is in the log, and [`Self::exits`] is up to date.
    pub async fn catch_up(&self) -> Result<()> {
        try_join_all(self.all().iter().map(|service| service.catch_up())).await.map(drop)
    }

    /// The services that have ended by themselves.
    pub fn exits(&self) -> Vec<ServiceExit> {
        self.all().iter().filter_map(|service| service.exit()).collect()
    }

    /// The exits since the last call that [`Self::exits`] no longer lists, because their services were
    /// stopped or restarted.
    pub fn take_past_exits(&self) -> Vec<ServiceExit> {
        std::mem::take(&mut *self.past_exits.lock()).into_values().collect()
    }

    fn get(&self, name: &str) -> Option<Arc<RunningService>> {
        self.running.lock().get(name).cloned()
    }

    fn all(&self) -> Vec<Arc<RunningService>> {
        self.running.lock().values().cloned().collect()
    }
}
