//! The keeper process: it starts the stack, serves it and stops it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use sandtest_logging::LogIgnored;
use sandtest_store::{Progress, Store};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::activity::Activity;
use super::end::discard;
use super::launch::{Launch, Report};
use super::serve::Listeners;
use crate::engine::Engine;
use crate::record::{Ending, Record, Status};
use crate::state_dir::StateDir;
use crate::{Error, Plan, Result};

/// How many progress updates are queued for a slow launcher. Further ones are dropped.
const PROGRESS_QUEUE: usize = 256;

/// Runs this process as a keeper. The launcher sends the name and the plan on standard input, which is a
/// socket. It returns when the stack has ended.
pub fn keep() -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(run())
}

async fn run() -> Result<()> {
    let mut launcher =
        launcher().map_err(|_| Error::Usage("this command is only for sandtest itself".into()))?;
    let folder_lock = take_folder_lock().map_err(Error::Connection)?;
    let Launch { name, plan, authority_key } =
        sandtest_wire::receive(&mut launcher).await.map_err(Error::Connection)?;
    sandtest_egress::inherit_authority_key(authority_key);
    let started = async {
        // The keeper leaves the launcher's terminal session and working folder, because it outlives the
        // launcher.
        rustix::process::setsid().map_err(|error| Error::Connection(error.into()))?;
        let store = Store::open()?;
        std::env::set_current_dir("/").map_err(Error::io("enter", "/"))?;
        Keeper::start(StateDir::new(&store, &name), plan, &store, &mut launcher).await
    };
    let (report, keeper) = match started.await {
        Ok(keeper) => (Ok(()), Some(keeper)),
        Err(error) => (Err((&error).into()), None),
    };
    drop(folder_lock);
    // A failure to send means that the launcher has gone, and a stack that is ready keeps running without it.
    sandtest_wire::send(&mut launcher, &Report::Finished(report)).await.log_ignored();
    match keeper {
        Some(keeper) => keeper.run().await,
        None => Ok(()),
    }
}

fn launcher() -> io::Result<UnixStream> {
    let stream = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    stream.peer_addr()?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// The launcher passes its lock as standard output, where our children would inherit it.
fn take_folder_lock() -> io::Result<OwnedFd> {
    let lock = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(lock)
}

struct Keeper {
    state_dir: StateDir,
    record: Record,
    engine: Arc<Engine>,
    listeners: Listeners,
    signals: Signals,
    alive: File,
}

impl Keeper {
    async fn start(
        state_dir: StateDir,
        plan: Plan,
        store: &Store,
        launcher: &mut UnixStream,
    ) -> Result<Self> {
        let mut signals = Signals::new().map_err(Error::Connection)?;
        let earlier = Record::read(&state_dir)?;
        let alive = state_dir.hold_alive_lock().await?;
        let mut record = Record::new(state_dir.name.clone(), plan.clone());
        if let Some(earlier) = &earlier {
            record.created = earlier.created;
        }
        let started = async {
            state_dir.save_exit_reason(None)?;
            let listeners = Listeners::open(&state_dir)?;
            record.save(&state_dir)?;
            let engine = tokio::select! {
                engine = start_reporting(plan, &state_dir, store, launcher) => engine?,
                () = signals.any() => return Err(state_dir.error("was stopped while it was starting")),
            };
            record.status = Status::Running;
            (record.published, record.limits) = (engine.info.published.clone(), engine.info.limits);
            record.save(&state_dir)?;
            Ok((engine, listeners))
        };
        match (started.await, earlier) {
            (Ok((engine, listeners)), _) => Ok(Self { state_dir, record, engine, listeners, signals, alive }),
            // Clean-up errors are only logged: the start's error matters more, and at worst a stopped stack
            // is left.
            (Err(error), None) => {
                discard(&state_dir).await.log_ignored();
                Err(error)
            }
            (Err(error), Some(mut earlier)) => {
                earlier.stop(Ending::FailedToStart);
                earlier.save(&state_dir).log_ignored();
                Err(error)
            }
        }
    }

    async fn run(self) -> Result<()> {
        let Self { state_dir, mut record, engine, listeners, mut signals, alive } = self;
        let (activity, options) = (Activity::default(), &record.plan.options);
        let (ending, is_graceful) = tokio::select! {
            never = listeners.serve(&engine, &activity) => match never {},
            _ = signals.terminate.recv() => (Ending::Requested, true),
            _ = signals.quit.recv() => (Ending::Requested, false),
            () = engine.sandbox.ended() => (Ending::Crashed, false),
            () = after(options.max_duration, tokio::time::sleep) => (Ending::MaxDuration, true),
            () = after(options.idle_timeout, |span| activity.idle_for(span)) => (Ending::Idle, true),
        };
        let mut shutdown = Ok(());
        if is_graceful {
            tokio::select! {
                result = engine.shut_down() => shutdown = result,
                _ = signals.quit.recv() => {}
            }
        }
        if ending == Ending::Crashed {
            engine.log_exit_reason();
            shutdown = state_dir.save_exit_reason(engine.sandbox.exit_reason().as_deref());
        }
        engine.close().await;
        record.stop(if shutdown.is_ok() { ending } else { Ending::Crashed });
        record.save(&state_dir)?;
        drop(alive);
        shutdown
    }
}

/// Starts the stack and sends its progress to the launcher. The start is abandoned if the launcher
/// disconnects.
async fn start_reporting(
    plan: Plan,
    state_dir: &StateDir,
    store: &Store,
    launcher: &mut UnixStream,
) -> Result<Arc<Engine>> {
    let (sender, mut updates) = mpsc::channel(PROGRESS_QUEUE);
    let progress = Progress::callback(move |update| drop(sender.try_send(update)));
    let mut start = Engine::start(plan, Some(state_dir), store, &progress, Box::new(|| ()));
    let mut byte = [0];
    loop {
        tokio::select! {
            biased;
            Some(update) = updates.recv() => {
                sandtest_wire::send(launcher, &Report::Progress(update)).await.map_err(Error::Connection)?;
            }
            _ = launcher.read(&mut byte) => return Err(state_dir.error("was abandoned while it was starting")),
            engine = &mut start => return engine,
        }
    }
}

/// Awaits `wait(limit)`, or never finishes if there is no limit.
async fn after<F: Future<Output = ()>>(limit: Option<Duration>, wait: impl FnOnce(Duration) -> F) {
    match limit {
        Some(limit) => wait(limit).await,
        None => std::future::pending().await,
    }
}

struct Signals {
    terminate: Signal,
    quit: Signal,
}

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, quit: signal(SignalKind::quit())? })
    }

    async fn any(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.quit.recv() => {}
        }
    }
}
