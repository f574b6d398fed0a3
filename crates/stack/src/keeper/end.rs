//! Stopping and removing long-lived stacks.
//!
//! A keeper is stopped with a signal rather than a request, so that it works on a keeper of another version
//! too.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use sandtest_logging::LogIgnored;
use sandtest_store::{Progress, Store, remove_tree};

use crate::catalog::{self, DISCARDED};
use crate::naming::names_in;
use crate::record::Record;
use crate::state_dir::{Socket, StateDir};
use crate::wait::{Backoff, blocking, poll};
use crate::{Error, Name, Result};

/// How long a keeper gets to kill its sandbox, and the kernel to kill a keeper.
const KILL_DEADLINE: Duration = Duration::from_secs(5);

/// How a stack's processes are ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMode {
    /// The processes are asked to exit, and resources shut down cleanly. Whatever is left after this long is
    /// killed.
    Within(Duration),
    /// The processes are killed at once.
    Now,
}

impl StopMode {
    /// A clean stop. Services get two seconds, and the rest of the time is for a resource to write out a
    /// large database.
    pub const CLEAN: Self = Self::Within(Duration::from_secs(60));
}

/// Ends a long-lived stack's processes and keeps its files. Returns whether it was running.
pub async fn stop(store: &Store, name: &Name, stop_mode: StopMode) -> Result<bool> {
    end_keeper(&existing(store, name)?, stop_mode).await
}

/// Ends a long-lived stack and removes its files. Mounted folders and volumes stay.
pub async fn remove(store: &Store, name: &Name, progress: &Progress) -> Result<()> {
    let removed = remove_existing(store, name, progress).await;
    let store = store.clone();
    blocking(move || {
        sweep(&store);
        removed
    })
    .await
}

async fn remove_existing(store: &Store, name: &Name, progress: &Progress) -> Result<()> {
    let state_dir = existing(store, name)?;
    // The keeper is also killed before the lock is taken, because a start holds the lock and may be slow.
    end_keeper(&state_dir, StopMode::Now).await?;
    let _lock = state_dir.lock(progress).await?;
    end_keeper(&state_dir, StopMode::Now).await?;
    discard(&state_dir).await
}

fn existing(store: &Store, name: &Name) -> Result<StateDir> {
    let state_dir = StateDir::new(store, name);
    if Record::exists(&state_dir) { Ok(state_dir) } else { Err(Error::NotFound(name.clone())) }
}

pub(super) async fn end_keeper(state_dir: &StateDir, stop_mode: StopMode) -> Result<bool> {
    if !state_dir.is_alive()? {
        return Ok(false);
    }
    let graceful = match stop_mode {
        StopMode::Within(timeout) => Some((Signal::TERM, timeout)),
        StopMode::Now => None,
    };
    for (signal, timeout) in
        graceful.into_iter().chain([(Signal::QUIT, KILL_DEADLINE), (Signal::KILL, KILL_DEADLINE)])
    {
        // The process id comes from the socket's peer credentials, because a stored id may have been reused.
        let peer = state_dir.connect(Socket::Stack).await?.and_then(|keeper| keeper.peer_cred().ok()?.pid());
        if let Some(pid) = peer.and_then(Pid::from_raw) {
            match kill_process(pid, signal) {
                Ok(()) | Err(rustix::io::Errno::SRCH) => {}
                Err(error) => {
                    return Err(state_dir.error(format!("has a keeper that cannot be signalled: {error}")));
                }
            }
        }
        if poll(timeout, || Ok((!state_dir.is_alive()?).then_some(()))).await?.is_some() {
            return Ok(true);
        }
    }
    Err(state_dir.error("has a keeper that cannot be ended from here; is it in another container?"))
}

/// Removes the folder of a stack whose sandbox has been told to end.
pub(super) async fn discard(state_dir: &StateDir) -> Result<()> {
    let parent = state_dir.dir.parent().unwrap_or(&state_dir.dir).to_owned();
    // Renaming first frees the name at once, and an interrupted removal leaves no partial stack.
    let discarded = parent.join(format!("{DISCARDED}{}", uuid::Uuid::new_v4()));
    fs::rename(&state_dir.dir, &discarded).map_err(Error::io("remove", &state_dir.dir))?;
    let backoff = Backoff::start();
    loop {
        let folder = discarded.clone();
        match blocking(move || remove_tree(&folder).map_err(Error::io("remove", &folder))).await {
            Ok(_) => return Ok(()),
            // The processes of a killed keeper can go on writing for a moment.
            Err(_) if backoff.elapsed() < KILL_DEADLINE => backoff.pause().await,
            Err(error) => return Err(error),
        }
    }
}

/// Deletes the folders that interrupted removals and starts have left. Errors are only logged, because
/// another process may be removing the same folders.
fn sweep(store: &Store) {
    let parent = StateDir::parent(store);
    catalog::sweep(&parent);
    for state_dir in names_in(&parent).iter().flatten().map(|name| StateDir::new(store, name)) {
        if never_started(&state_dir)
            && let Ok(Some(_lock)) = state_dir.try_lock()
            && never_started(&state_dir)
        {
            remove_tree(&state_dir.dir).log_ignored();
        }
    }
}

/// Whether no keeper got as far as saving a record here. A keeper does that before it creates any subfolder,
/// so none of the user's files are lost with this folder.
fn never_started(state_dir: &StateDir) -> bool {
    let has_no_folder = |entries: fs::ReadDir| entries.flatten().all(|entry| !entry.path().is_dir());
    !Record::exists(state_dir)
        && state_dir.is_alive().is_ok_and(|is_alive| !is_alive)
        && fs::read_dir(&state_dir.dir).is_ok_and(has_no_folder)
}
