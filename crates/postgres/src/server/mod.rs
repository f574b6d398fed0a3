//! One run of the server, in a view of its own.

mod log;
mod view;

use std::time::{Duration, SystemTime};

use sandtest_resource::Ended;
use sandtest_sandbox::snapshot::{self, Restored};
use sandtest_sandbox::{Control, Pid, Signal, View, ViewId};
use tokio::sync::watch;

use self::log::Status;
pub(crate) use self::view::{CLUSTER_FOLDER, DATA_FOLDER, command, open_view, remove_stale_lock};
use crate::error::within;
use crate::trace::{self, Journal, Recorder};
use crate::{Definition, Error, LogSink, settings};

/// Long enough to recover a kept database that was killed.
const START_SECONDS: u64 = 120;
const STOP_SECONDS: u64 = 60;

/// What a server does when one of its processes is killed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnCrash {
    Recover,
    /// The server exits, since recovery would silently lose the latest commits.
    Exit,
}

/// Dropping it kills the server.
pub(crate) struct Server {
    pub view: View,
    view_is_closed: bool,
    control: Control,
    status: watch::Receiver<Status>,
}

impl Server {
    /// Starts the server on the view's cluster, and returns once it says that it is ready. If it does
    /// not, the view is closed.
    pub async fn start(
        definition: &Definition,
        view: View,
        on_crash: OnCrash,
        sink: Option<LogSink>,
        recorder: Option<Recorder>,
    ) -> Result<Self, Error> {
        let started = Self::start_with(definition, view.clone(), on_crash, Vec::new(), sink, recorder).await;
        if started.is_err() {
            view.close(Duration::ZERO).await?;
        }
        started
    }

    /// Like [`start`](Self::start), with more arguments for `postgres`. The view stays open.
    pub async fn start_with(
        definition: &Definition,
        view: View,
        on_crash: OnCrash,
        arguments: Vec<String>,
        sink: Option<LogSink>,
        recorder: Option<Recorder>,
    ) -> Result<Self, Error> {
        let mut postgres = command(&definition.build, "postgres");
        if on_crash == OnCrash::Exit {
            postgres.argv.extend(["-c", "restart_after_crash=off"].map(Into::into));
        }
        postgres.argv.extend(settings::arguments(&definition.config, definition.build.version));
        postgres.argv.extend(arguments);
        postgres.argv.extend(recorder.iter().flat_map(|_| trace::arguments()));
        postgres.batch_output = recorder.is_some();
        if definition.is_portable {
            // Our own role needs no password, so the server must not listen on a network that others can reach.
            postgres.argv.extend(["-c", "listen_addresses=127.0.0.1,::1"].map(Into::into));
        }
        postgres.kill_on_drop = true;
        let process = view.spawn(postgres).await?;
        let server = Self {
            view,
            view_is_closed: false,
            control: process.control,
            status: log::follow(process.events, sink, Status::new(recorder)),
        };
        let started = server.until(START_SECONDS, "starting Postgres", |status| status.ready).await;
        match server.exited() {
            Some(Ended { exit, tail: output }) => {
                Err(Error::Program { what: format!("Postgres {exit} as it started"), output })
            }
            None => started.map(|()| server),
        }
    }

    /// How it ended and its last lines, if it has.
    pub fn exited(&self) -> Option<Ended> {
        let status = self.status.borrow();
        status.exit.map(|exit| Ended { exit, tail: status.tail.iter().cloned().collect() })
    }

    /// Copies what has been read of its log. `journal` is a copy of the one that its statements go to.
    pub fn save(&self, journal: Option<Journal>) -> SavedServer {
        SavedServer {
            view: self.view.id(),
            pid: self.control.pid(),
            status: self.status.borrow().fork(journal),
        }
    }

    pub fn app_connected(&self) -> bool {
        self.status.borrow().app_connected
    }

    /// Whether its log has said that one of its processes died.
    pub fn has_crashed(&self) -> bool {
        self.status.borrow().crashed
    }

    /// Waits for an exit that is under way.
    pub async fn wait(&self) -> Result<(), Error> {
        self.until(STOP_SECONDS, "waiting for Postgres to end", |_| false).await
    }

    /// Waits until all that it has written so far has been read. If it runs, returns when that was, by its clock.
    pub async fn sync_log(&self) -> Result<Option<SystemTime>, Error> {
        if self.status.borrow().exit.is_some() {
            return Ok(None);
        }
        let activity = self.control.activity().await?;
        let caught_up = |status: &Status| status.bytes >= activity.written && activity.exit.is_none();
        self.until(STOP_SECONDS, "reading Postgres's log", caught_up).await?;
        Ok(activity.now)
    }

    /// Ends all sessions, writes everything to the cluster, and closes the view.
    pub async fn shut_down(&mut self) -> Result<(), Error> {
        self.end(Signal::INT).await?;
        match self.exited() {
            Some(Ended { exit, tail: output }) if !exit.success() => {
                Err(Error::Program { what: format!("Postgres {exit}"), output })
            }
            _ => Ok(()),
        }
    }

    /// Ends at once, for a cluster that will not be used again, and closes the view.
    pub async fn abandon(&mut self) -> Result<(), Error> {
        self.end(Signal::QUIT).await
    }

    /// Ends all sessions and writes everything to the data folder. The view stays open for another server.
    pub async fn stop_keeping_view(&self) -> Result<(), Error> {
        self.halt(Signal::INT).await
    }

    async fn halt(&self, signal: Signal) -> Result<(), Error> {
        self.signal(signal).await?;
        // A fast shutdown at the start of crash recovery can wait for ever for the checkpointer. An immediate one
        // cannot, and the next server recovers instead.
        self.until(STOP_SECONDS, "waiting for Postgres to end", |status| !status.ready).await?;
        self.signal(Signal::QUIT).await?;
        self.wait().await
    }

    async fn signal(&self, signal: Signal) -> Result<(), Error> {
        if self.status.borrow().exit.is_none() {
            self.control.signal(signal).await?;
        }
        Ok(())
    }

    async fn end(&mut self, signal: Signal) -> Result<(), Error> {
        let ended = self.halt(signal).await;
        if !std::mem::replace(&mut self.view_is_closed, true) {
            self.view.close(Duration::ZERO).await?;
        }
        ended
    }

    /// Waits for a condition, or for the server's exit.
    async fn until(
        &self,
        seconds: u64,
        what: &str,
        condition: impl Fn(&Status) -> bool,
    ) -> Result<(), Error> {
        let mut status = self.status.clone();
        let reached =
            async { status.wait_for(|status| status.exit.is_some() || condition(status)).await.is_ok() };
        if within(seconds, what, reached).await? {
            return Ok(());
        }
        Err(sandtest_sandbox::Error::Lost(std::io::ErrorKind::UnexpectedEof.into()).into())
    }
}

/// A server whose processes are in a snapshot.
pub(crate) struct SavedServer {
    view: ViewId,
    pid: Pid,
    status: Status,
}

impl SavedServer {
    pub fn resume(
        &self,
        restored: &mut Restored,
        sink: LogSink,
        journal: Option<Journal>,
    ) -> snapshot::Result<Server> {
        let process = restored.take_process(self.pid)?;
        Ok(Server {
            view: restored.sandbox.view_by_id(self.view.clone()),
            view_is_closed: false,
            control: process.control,
            status: log::follow(process.events, Some(sink), self.status.fork(journal)),
        })
    }
}
