//! The Linux side of the launcher: the first process of a helper container, which runs sandtest on request.

mod loopback;
mod needs;
mod run;
mod streams;

use std::fs;
use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, getpid};
use sandtest_logging::LogIgnored;
use sandtest_wire::launcher::{Caller, HELPER_PROGRAM, HelperRequest, PROTOCOL, SessionRequest};
use sandtest_wire::{Abort, Server, Stream, join, receive, send};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use self::loopback::Loopback;
use crate::failure::Outcome;

/// In a run that a helper started, this holds its [`Caller`].
const CALLER_VARIABLE: &str = "SANDTEST_CALLER";

/// The launcher, if this process runs for one.
pub(crate) fn caller() -> Option<Caller> {
    serde_json::from_str(&std::env::var(CALLER_VARIABLE).ok()?).ok()
}

/// Makes the helper's terminal this process's own, so that Ctrl-C there becomes a signal.
pub(crate) fn adopt_terminal() -> io::Result<()> {
    if io::stdin().is_terminal() {
        rustix::process::setsid()?;
        rustix::process::ioctl_tiocsctty(io::stdin())?;
    }
    Ok(())
}

/// Serves the broker until its stream closes. The engine then ends all that is left in the container.
pub(crate) fn run() -> Outcome {
    if getpid().is_init() {
        return reap_orphans();
    }
    crate::block_on(async {
        let broker = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
        let mut server = Server::handshake(broker, PROTOCOL).await?;
        let loopback = Arc::new(OnceLock::new());
        while let Some(stream) = server.accept().await {
            let loopback = loopback.clone();
            tokio::spawn(async move { serve(stream, &loopback).await.log_ignored() });
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Keepers outlive their parents. A separate process collects them, and so takes no exit status from the helper.
fn reap_orphans() -> Outcome {
    let helper = Pid::from_child(&Command::new("/proc/self/exe").arg0(HELPER_PROGRAM).spawn()?);
    let reap = || retry_on_intr(|| rustix::process::wait(WaitOptions::empty())).map_err(io::Error::from);
    while reap()?.is_none_or(|(pid, _)| pid != helper) {}
    Ok(ExitCode::SUCCESS)
}

async fn serve(mut stream: Stream, loopback: &OnceLock<Loopback>) -> io::Result<()> {
    match receive(&mut stream).await? {
        HelperRequest::ServeHost => {
            let started = Loopback::start(stream).await?;
            loopback.get_or_init(|| started);
        }
        HelperRequest::Session => session(stream, loopback.get().ok_or(io::ErrorKind::NotConnected)?).await?,
        HelperRequest::Dial(port) => match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            Ok(connection) => {
                connection.set_nodelay(true)?;
                join(stream, connection).await;
            }
            Err(_) => stream.abort(),
        },
        HelperRequest::IsBusy => send(&mut stream, &is_busy()?).await?,
    }
    Ok(())
}

/// Serves one launcher. When that goes away, its run is dropped and so killed.
async fn session(launcher: Stream, loopback: &Loopback) -> io::Result<()> {
    let mut server = Server::handshake(launcher, PROTOCOL).await?;
    // `accept` also moves the earlier streams' bytes, so it must never wait for `answer`.
    let (sender, mut streams) = mpsc::unbounded_channel();
    let accept = async {
        while let Some(stream) = server.accept().await {
            let Ok(()) = sender.send(stream) else { break };
        }
    };
    let answer = async {
        let mut next = async || {
            let mut stream = streams.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
            io::Result::Ok((receive(&mut stream).await?, stream))
        };
        loop {
            match next().await? {
                (SessionRequest::ReadArguments(arguments), mut stream) => {
                    send(&mut stream, &needs::of_arguments(arguments)).await?;
                }
                (SessionRequest::ReadConfig(text), mut stream) => {
                    send(&mut stream, &needs::of_config(&text)).await?
                }
                (SessionRequest::Run(invocation), control) => {
                    let standard = [next().await?.1, next().await?.1, next().await?.1];
                    run::run(*invocation, control, standard, loopback).await?;
                }
                (SessionRequest::Standard, _) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    };
    tokio::select! {
        () = accept => Ok(()),
        failed = answer => failed,
    }
}

/// All containers of one broker share their process ids, so a container's own are told by their mounts.
fn is_busy() -> io::Result<bool> {
    let (own_mounts, own_id) = (fs::read_link("/proc/self/ns/mnt")?, std::process::id());
    Ok(fs::read_dir("/proc")?.flatten().any(|process| {
        let id = process.file_name().to_string_lossy().parse::<u32>();
        id.is_ok_and(|id| id != 1 && id != own_id)
            && fs::read_link(process.path().join("ns/mnt")).is_ok_and(|mounts| mounts == own_mounts)
    }))
}
