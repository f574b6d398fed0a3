//! The background process that keeps one version's containers, and the ports that they publish.
//!
//! The first container is shown no file of the user's. An engine cannot add a mount to a running container, so
//! each project gets another, which shares the first one's store and process ids.

mod container;
mod ports;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_wire::launcher::HelperRequest;
use sandtest_wire::{receive, send};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use self::container::Container;
use crate::engine::Engine;
use crate::error::{During, Result};
use crate::installation::Installation;
use crate::shares::Shares;

/// With this as `argv[0]`, the launcher is a broker. Its argument is its [`Engine`], and its standard input the
/// socket that it serves.
pub(crate) const PROGRAM_NAME: &str = "sandtest-broker";
const IDLE_CHECK: Duration = Duration::from_secs(60);

/// The answer to a launcher's [`Shares`]. After `Ok`, the connection leads to the container.
pub(crate) type Reply = std::result::Result<(), String>;

struct Broker {
    engine: Engine,
    installation: Installation,
    first: Arc<Container>,
    projects: Mutex<HashMap<Shares, Arc<Container>>>,
}

/// Serves launchers until no container is needed. Each container ends with its stream, and so with this process.
pub(crate) async fn run() -> Result<()> {
    let installation = Installation::find()?;
    let (engine, listener) = take_over().during("start the broker")?;
    let first = match Container::start(&engine, &installation, None, &Shares::default()).await {
        Ok(first) => Arc::new(first),
        Err(problem) => return refuse(&listener, problem).await.during("answer the launcher"),
    };
    let broker = Arc::new(Broker { engine, installation, first, projects: Mutex::default() });
    tokio::select! {
        () = broker.accept(&listener) => {}
        () = broker.first.client.closed() => {}
        () = broker.retire_idle() => {}
    }
    Ok(())
}

fn take_over() -> io::Result<(Engine, UnixListener)> {
    // The terminal's signals are for the launcher.
    rustix::process::setsid()?;
    std::env::set_current_dir("/")?;
    let engine = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    let listener = std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    Ok((engine, UnixListener::from_std(listener)?))
}

/// The launcher that started the broker has connected already.
async fn refuse(listener: &UnixListener, problem: String) -> io::Result<()> {
    let (mut launcher, _) = listener.accept().await?;
    receive::<Shares>(&mut launcher).await?;
    send(&mut launcher, &Reply::Err(problem)).await
}

impl Broker {
    async fn accept(self: &Arc<Self>, listener: &UnixListener) {
        loop {
            let Ok((launcher, _)) = listener.accept().await else {
                tokio::time::sleep(ports::ACCEPT_RETRY).await;
                continue;
            };
            let broker = self.clone();
            tokio::spawn(async move { broker.serve(launcher).await.log_ignored() });
        }
    }

    async fn serve(&self, mut launcher: UnixStream) -> io::Result<()> {
        let container = match self.container(receive(&mut launcher).await?).await {
            Ok(container) => container,
            Err(problem) => return send(&mut launcher, &Reply::Err(problem)).await,
        };
        let mut session = container.client.open(&HelperRequest::Session).await?;
        send(&mut launcher, &Reply::Ok(())).await?;
        let ((mut from_launcher, mut to_launcher), (from_helper, to_helper)) =
            (launcher.split(), session.split());
        // Neither side closes half of the connection, so the end of either direction ends both.
        let copied = tokio::select! {
            copied = tokio::io::copy(&mut from_launcher, to_helper) => copied,
            copied = tokio::io::copy(from_helper, &mut to_launcher) => copied,
        };
        session.reset();
        container.note_use();
        copied.map(drop)
    }

    async fn container(&self, shares: Shares) -> std::result::Result<Arc<Container>, String> {
        if shares.is_empty() {
            return Ok(self.first.clone());
        }
        let mut projects = self.projects.lock().await;
        if let Some(container) = projects.get(&shares).filter(|container| container.is_running()) {
            return Ok(container.clone());
        }
        let container =
            Container::start(&self.engine, &self.installation, Some(&self.first), &shares).await?;
        Ok(projects.entry(shares).insert_entry(Arc::new(container)).get().clone())
    }

    /// Returns once the first container is idle too.
    async fn retire_idle(&self) {
        loop {
            tokio::time::sleep(IDLE_CHECK).await;
            let mut projects = self.projects.lock().await;
            for (shares, container) in std::mem::take(&mut *projects) {
                if !container.is_idle().await {
                    projects.insert(shares, container);
                }
            }
            if projects.is_empty() && self.first.is_idle().await {
                return;
            }
        }
    }
}
