//! One run of one service.

use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_sandbox::{Control, Derive, Event, Events, Pid, Process, View, ViewId};
use sandtest_spec::Pattern;
use sandtest_spec::config::Ready;
use tokio::sync::{Notify, watch};

use super::{Collector, ServiceSpec, Services};
use crate::log::{Lines, Log};
use crate::{Error, LogCursor, Result, ServiceExit};

/// How long output that the agent has already counted may take to arrive.
const DELIVERY_DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct RunningService {
    pub name: String,
    /// Each service has its own view, so that closing the view kills all of its processes.
    pub view: View,
    control: Control,
    log: Log,
    since: LogCursor,
    state: watch::Sender<State>,
}

/// A service whose processes are in a snapshot.
pub(crate) struct SavedService {
    name: String,
    view: ViewId,
    pid: Pid,
    since: LogCursor,
}

#[derive(Default)]
struct State {
    /// Bytes of output that are in the log.
    received: u64,
    /// Whether no more output can come.
    drained: bool,
    /// Whether a line has matched `ready = { log }`.
    log_matched: bool,
    ready: bool,
    /// How it ended.
    end: Option<String>,
}

impl RunningService {
    pub async fn start(spec: &ServiceSpec, view: &View, services: &Services) -> Result<Arc<Self>> {
        let (name, since) = (&spec.name, services.log.end());
        let preloaded = services.preloaded_views.lock().remove(name);
        let view = match (preloaded, &spec.own_view) {
            (Some(preloaded), _) => preloaded,
            (None, Some(own)) => services.own_views.for_run(&services.sandbox, name, own).await?,
            (None, None) => view.derive(&Derive::default()).await?,
        };
        let process = match view.spawn(spec.command.clone()).await {
            Ok(process) => process,
            Err(cause) => {
                view.close(Duration::ZERO).await?;
                return Err(Error::CannotRun { what: format!("service `{name}`"), cause });
            }
        };
        let ready_pattern = match &spec.service.ready {
            Ready::Log(pattern) => Some(pattern.clone()),
            _ => None,
        };
        Ok(Self::follow(name.clone(), view, process, since, ready_pattern, services))
    }

    pub fn save(&self) -> SavedService {
        SavedService {
            name: self.name.clone(),
            view: self.view.id(),
            pid: self.control.pid(),
            since: self.since,
        }
    }

    /// Takes on a restored service, which was ready when it was saved.
    pub fn resume(
        saved: &SavedService,
        restored: &mut Restored,
        services: &Services,
    ) -> snapshot::Result<Arc<Self>> {
        let (view, process) =
            (restored.sandbox.view_by_id(saved.view.clone()), restored.take_process(saved.pid)?);
        let running = Self::follow(saved.name.clone(), view, process, saved.since, None, services);
        running.state.send_modify(|state| (state.log_matched, state.ready) = (true, true));
        Ok(running)
    }

    fn follow(
        name: String,
        view: View,
        process: Process,
        since: LogCursor,
        ready_pattern: Option<Pattern>,
        services: &Services,
    ) -> Arc<Self> {
        let Services { log, ended, output_readers, .. } = services;
        let state = watch::Sender::default();
        let running = Arc::new(Self { name, view, control: process.control, log: log.clone(), since, state });
        let mut output_readers = output_readers.lock();
        while output_readers.try_join_next().is_some() {}
        output_readers.spawn(running.clone().read_output(process.events, ready_pattern, ended.clone()));
        running
    }

    async fn read_output(
        self: Arc<Self>,
        mut events: Events,
        mut ready_pattern: Option<Pattern>,
        ended: Arc<Notify>,
    ) {
        let mut lines = Lines::default();
        let end = |how: String| {
            self.state.send_modify(|state| state.end = state.end.take().or(Some(how)));
            ended.notify_waiters();
        };
        while let Ok(Some(event)) = events.next().await {
            match event {
                Event::Output(_, bytes) => {
                    let finished = lines.feed(&bytes);
                    let is_in_output = |pattern: &mut Pattern| {
                        finished.iter().chain([&lines.unfinished()]).any(|line| pattern.is_match(line))
                    };
                    let log_matched = ready_pattern.take_if(is_in_output).is_some();
                    self.log.append(&self.name, finished);
                    self.state.send_modify(|state| {
                        state.received += bytes.len() as u64;
                        state.log_matched |= log_matched;
                    });
                }
                Event::Exited(exit) => {
                    self.log.append(&self.name, std::mem::take(&mut lines).finish());
                    end(exit.to_string());
                }
            }
        }
        self.log.append(&self.name, lines.finish());
        self.state.send_modify(|state| state.drained = true);
        end("ended with its sandbox".into());
    }

    /// Waits until the service's output so far is in the log, and its exit is known if it has ended.
    pub async fn catch_up(&self) -> Result<()> {
        if self.state.borrow().drained {
            return Ok(());
        }
        let activity = self.control.activity().await;
        let arrived = |state: &State| {
            state.drained
                || activity.as_ref().is_ok_and(|done| {
                    state.received >= done.written && (done.exit.is_none() || state.end.is_some())
                })
        };
        // If `activity` failed because the sandbox has ended, the service's last event will still arrive.
        match tokio::time::timeout(DELIVERY_DEADLINE, self.until(arrived)).await {
            Ok(()) => Ok(()),
            Err(_) => match activity {
                Ok(_) => Err(Error::Stalled(self.name.clone())),
                Err(error) => Err(error.into()),
            },
        }
    }

    pub async fn stop(&self, grace: Duration, collector: Option<&Collector>) -> Result<()> {
        match collector {
            Some(collector) => collector.close(&self.view).await?,
            None => self.view.close(grace).await?,
        }
        // The service's last output must reach the log before the output of its next run.
        let drained = tokio::time::timeout(DELIVERY_DEADLINE, self.until(|state| state.drained));
        drained.await.map_err(|_| Error::Stalled(self.name.clone()))
    }

    pub async fn log_matched(&self) {
        self.until(|state| state.log_matched).await;
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // Waiting fails only once the sender is dropped, and `self` owns the sender.
        self.state.subscribe().wait_for(holds).await.log_ignored();
    }

    pub fn set_ready(&self) {
        self.state.send_modify(|state| state.ready = true);
    }

    pub fn is_ready(&self) -> bool {
        self.state.borrow().ready
    }

    pub fn is_healthy(&self) -> bool {
        let state = self.state.borrow();
        state.ready && state.end.is_none()
    }

    pub fn exit(&self) -> Option<ServiceExit> {
        let how = self.state.borrow().end.clone()?;
        Some(ServiceExit { service: self.name.clone(), how, tail: self.tail() })
    }

    pub fn tail(&self) -> Vec<String> {
        self.log.tail(&self.name, self.since)
    }
}
