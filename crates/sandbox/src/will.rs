//! Cleaning up after a handle whose process is killed.
//!
//! The handle keeps its will, a list of [`Remnant`]s, up to date with whoever outlives it: the owner that
//! relays its requests, or else the agent.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use sandtest_wire::agent::{Remnant, Request};
use sandtest_wire::{Client, Stream, receive, send};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use crate::{Activity, Error, Fault, FileKind, Files, Pid, Sandbox, Signal};

const CHUNK_BYTES: usize = 64 << 10;

/// It costs nothing until something is tethered.
#[derive(Debug, Default)]
pub(crate) struct Will(OnceLock<watch::Sender<Vec<Remnant>>>);

/// While this lives, the death of this process removes something from the sandbox.
#[derive(Debug)]
#[must_use = "dropping it takes the tether off"]
pub struct Tether {
    will: watch::Sender<Vec<Remnant>>,
    remnant: Remnant,
}

impl Will {
    pub(crate) fn add(&self, remnant: Remnant, client: &Client) -> Tether {
        let will = self.0.get_or_init(|| {
            let (will, changes) = watch::channel(Vec::new());
            // This fails once the sandbox is gone, and with the owner of a release that knew no wills.
            tokio::spawn(publish(client.clone(), changes));
            will
        });
        will.send_modify(|remnants| remnants.push(remnant.clone()));
        Tether { will: will.clone(), remnant }
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.will.send_modify(|remnants| {
            remnants.iter().position(|it| *it == self.remnant).map(|index| remnants.remove(index));
        });
    }
}

/// An empty will has no stream, since an open one keeps a named sandbox from counting as idle.
async fn publish(client: Client, mut will: watch::Receiver<Vec<Remnant>>) -> io::Result<()> {
    while will.wait_for(|remnants| !remnants.is_empty()).await.is_ok() {
        let mut stream = client.open(&Request::Will).await?;
        loop {
            let remnants = will.borrow_and_update().clone();
            send(&mut stream, &remnants).await?;
            if remnants.is_empty() {
                break;
            }
            will.changed().await.map_err(io::Error::other)?;
        }
        // Dropped any sooner, the stream could take the last message along.
        stream.read_to_end(&mut Vec::new()).await?;
    }
    Ok(())
}

/// Follows the will of an attached handle, and carries it out if its stream is cut.
pub(crate) async fn execute(sandbox: &Sandbox, mut stream: Stream) {
    let mut remnants = Vec::<Remnant>::new();
    while let Ok(latest) = receive(&mut stream).await {
        remnants = latest;
        if remnants.is_empty() {
            return;
        }
    }
    // Removing a folder lifts what was mounted on it, so nothing may run there by then.
    remnants.sort_by_key(|remnant| !matches!(remnant, Remnant::Folder(..)));
    for remnant in remnants.into_iter().rev() {
        // Some are gone already, and there is nobody to tell of the others.
        remove(sandbox, remnant).await.ok();
    }
}

/// Relays a process to the attached handle that started it, and kills its group if that handle goes first.
///
/// A will cannot do this, since the handle may be gone before it has learnt the process's id.
pub(crate) async fn relay_process(
    sandbox: &Sandbox,
    started: Result<(Pid, Stream), Fault>,
    mut handle: Stream,
) -> io::Result<()> {
    let (pid, process) = match started {
        Ok(started) => started,
        Err(fault) => return send(&mut handle, &Err::<Pid, _>(fault)).await,
    };
    let relayed = async {
        send(&mut handle, &Ok::<_, Fault>(pid)).await?;
        relay_until_cut(&mut handle, process).await
    };
    if relayed.await.is_err() {
        handle.reset();
        kill_if_running(sandbox, pid).await.map_err(io::Error::other)?;
    }
    Ok(())
}

async fn relay_until_cut(handle: &mut Stream, process: Stream) -> io::Result<()> {
    let ((from_handle, to_handle), (mut from_process, mut to_process)) =
        (handle.split(), process.into_split());
    let input = async move {
        // A process need not read all its input, and a handle that has gone is noticed below.
        tokio::io::copy(from_handle, &mut to_process).await.ok();
        drop(to_process);
        std::future::pending().await
    };
    let output = async {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        loop {
            tokio::select! {
                read = from_process.read_buf(&mut chunk) => if read? == 0 {
                    return Ok(());
                },
                () = to_handle.cut() => return Err(io::ErrorKind::ConnectionReset.into()),
            }
            to_handle.write_all(&chunk).await?;
            chunk.clear();
        }
    };
    tokio::select! {
        ended = input => ended,
        ended = output => ended,
    }
}

/// What a process that has exited left in the background runs on.
async fn kill_if_running(sandbox: &Sandbox, pid: Pid) -> Result<(), Error> {
    if sandbox.call::<Activity>(&Request::Inspect(pid)).await?.exit.is_none() {
        sandbox.call::<bool>(&Request::SignalGroup(pid, Signal::KILL.as_raw())).await?;
    }
    Ok(())
}

async fn remove(sandbox: &Sandbox, remnant: Remnant) -> Result<(), Error> {
    match remnant {
        Remnant::View(view) => sandbox.close_view(view, Duration::ZERO).await?,
        Remnant::Folder(view, path) => {
            let files = Files::new(sandbox.clone(), view);
            if files.stat_link(&path).await?.kind == FileKind::Directory {
                files.remove(&path).await?;
            }
        }
    }
    Ok(())
}
