//! Cleaning up after a handle whose process is killed.
//!
//! The handle keeps a list of [`CleanupItem`]s up to date with whoever outlives it: the owner that
//! relays its requests, or else the agent.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{CleanupItem, Request};
use sandtest_wire::{Client, Stream, receive, send};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use crate::{Activity, Error, Fault, FileKind, Files, Pid, Sandbox, Signal};

const CHUNK_BYTES: usize = 64 << 10;

/// A handle's cleanup list. The task that publishes it starts with the first item.
#[derive(Debug, Default)]
pub(crate) struct CleanupList(OnceLock<watch::Sender<Vec<CleanupItem>>>);

/// While this lives, the death of this process removes something from the sandbox.
#[derive(Debug)]
#[must_use = "dropping it cancels the cleanup"]
pub struct CleanupGuard {
    cleanup: watch::Sender<Vec<CleanupItem>>,
    item: CleanupItem,
}

impl CleanupList {
    pub(crate) fn add(&self, item: CleanupItem, client: &Client) -> CleanupGuard {
        let cleanup = self.0.get_or_init(|| {
            let (cleanup, changes) = watch::channel(Vec::new());
            // The task fails once the sandbox is gone, when there is nothing left to clean up.
            tokio::spawn(publish(client.clone(), changes));
            cleanup
        });
        cleanup.send_modify(|items| items.push(item.clone()));
        CleanupGuard { cleanup: cleanup.clone(), item }
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        self.cleanup.send_modify(|items| {
            if let Some(index) = items.iter().position(|it| *it == self.item) {
                items.remove(index);
            }
        });
    }
}

/// Sends each change of the list. An empty list has no stream, since an open stream keeps a named sandbox
/// from counting as idle.
async fn publish(client: Client, mut cleanup: watch::Receiver<Vec<CleanupItem>>) -> io::Result<()> {
    while cleanup.wait_for(|items| !items.is_empty()).await.is_ok() {
        let mut stream = client.open(&Request::CleanupList).await?;
        loop {
            let items = cleanup.borrow_and_update().clone();
            send(&mut stream, &items).await?;
            if items.is_empty() {
                break;
            }
            cleanup.changed().await.map_err(io::Error::other)?;
        }
        // Wait for the peer to close, since dropping the stream sooner could lose the last message.
        stream.read_to_end(&mut Vec::new()).await?;
    }
    Ok(())
}

/// Follows the cleanup list of an attached handle, and carries it out if its stream is cut.
pub(crate) async fn execute(sandbox: &Sandbox, mut stream: Stream) {
    let mut items = Vec::<CleanupItem>::new();
    while let Ok(latest) = receive(&mut stream).await {
        items = latest;
        if items.is_empty() {
            return;
        }
    }
    // Removing a folder detaches what is mounted on it, so the views are closed first.
    items.sort_by_key(|item| !matches!(item, CleanupItem::Folder(..)));
    for item in items.into_iter().rev() {
        // An item may be gone already, and no client is left to report a failure to.
        remove(sandbox, item).await.log_ignored();
    }
}

/// Relays a process to the attached handle that started it, and kills its group if that handle goes first.
///
/// A cleanup list cannot do this, since the handle may be gone before it has learnt the process's id.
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
        tokio::io::copy(from_handle, &mut to_process).await.log_ignored();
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

/// Kills the group only if the process still runs, so that the background children of one that exited survive.
async fn kill_if_running(sandbox: &Sandbox, pid: Pid) -> Result<(), Error> {
    if sandbox.call::<Activity>(&Request::Inspect(pid)).await?.exit.is_none() {
        sandbox.call::<bool>(&Request::SignalGroup(pid, Signal::KILL.as_raw())).await?;
    }
    Ok(())
}

async fn remove(sandbox: &Sandbox, item: CleanupItem) -> Result<(), Error> {
    match item {
        CleanupItem::View(view) => sandbox.close_view(view, Duration::ZERO).await?,
        CleanupItem::Folder(view, path) => {
            let files = Files::new(sandbox.clone(), view);
            if files.stat_link(&path).await?.kind == FileKind::Directory {
                files.remove(&path).await?;
            }
        }
    }
    Ok(())
}
