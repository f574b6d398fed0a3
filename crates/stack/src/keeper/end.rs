//! Stopping and removing long-lived stacks.
//!
//! A keeper is ended by a signal, which one of another version understands too.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use sandtest_store::{Progress, Store, remove_tree};

use super::home::{Door, Home};
use super::record::Record;
use crate::name::names_in;
use crate::shelf::{self, DISCARDED};
use crate::wait::{blocking, poll};
use crate::{Error, Name, Result};

/// How long a keeper gets to kill its sandbox, and the kernel to kill a keeper.
const KILL_DEADLINE: Duration = Duration::from_secs(5);

/// How a stack's processes are ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// They are asked, and Postgres shuts down cleanly. Whatever is left after this long is killed.
    Within(Duration),
    /// They are killed.
    Now,
}

/// Ends a long-lived stack's processes and keeps its files. Returns whether it was running.
pub async fn stop(store: &Store, name: &Name, urgency: Urgency) -> Result<bool> {
    end_keeper(&existing(store, name)?, urgency).await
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
    let home = existing(store, name)?;
    // This comes first too, so that a slow start is cut short and not waited for.
    end_keeper(&home, Urgency::Now).await?;
    let _turn = home.take_turn(progress).await?;
    end_keeper(&home, Urgency::Now).await?;
    discard(&home).await
}

fn existing(store: &Store, name: &Name) -> Result<Home> {
    Some(Home::new(store, name)).filter(Record::exists).ok_or_else(|| Error::NotFound(name.clone()))
}

async fn end_keeper(home: &Home, urgency: Urgency) -> Result<bool> {
    if !home.is_alive()? {
        return Ok(false);
    }
    let gentle = match urgency {
        Urgency::Within(patience) => Some((Signal::TERM, patience)),
        Urgency::Now => None,
    };
    for (signal, patience) in
        gentle.into_iter().chain([(Signal::QUIT, KILL_DEADLINE), (Signal::KILL, KILL_DEADLINE)])
    {
        // The kernel says who listens on the socket now, whereas a stored id may have been reused.
        let peer = home.connect(Door::Stack).await?.and_then(|keeper| keeper.peer_cred().ok()?.pid());
        if let Some(pid) = peer.and_then(Pid::from_raw) {
            match kill_process(pid, signal) {
                Ok(()) | Err(rustix::io::Errno::SRCH) => {}
                Err(error) => {
                    return Err(home.trouble(format!("has a keeper that cannot be signalled: {error}")));
                }
            }
        }
        if poll(patience, || Ok((!home.is_alive()?).then_some(()))).await?.is_some() {
            return Ok(true);
        }
    }
    Err(home.trouble("has a keeper that cannot be ended from here; is it in another container?"))
}

/// Removes the folder of a stack whose sandbox has been told to end.
pub(super) async fn discard(home: &Home) -> Result<()> {
    let all = home.dir.parent().unwrap_or(&home.dir).to_owned();
    // The name is free at once, and a removal that is cut short leaves no half of a stack.
    let discarded = all.join(format!("{DISCARDED}{}", uuid::Uuid::new_v4()));
    fs::rename(&home.dir, &discarded).map_err(Error::io("remove", &home.dir))?;
    let backoff = crate::wait::Backoff::start();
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

/// Clears away after removals and starts that were cut short. Others may be at it too, and report their
/// own failures.
fn sweep(store: &Store) {
    let all = Home::all(store);
    shelf::sweep(&all);
    for home in names_in(&all).iter().flatten().map(|name| Home::new(store, name)) {
        if is_stillborn(&home)
            && let Ok(Some(_turn)) = home.try_turn()
            && is_stillborn(&home)
        {
            remove_tree(&home.dir).ok();
        }
    }
}

/// A keeper saves its record before it makes any folder, so this one has none of the user's files.
fn is_stillborn(home: &Home) -> bool {
    let has_no_folder = |entries: fs::ReadDir| entries.flatten().all(|entry| !entry.path().is_dir());
    !Record::exists(home)
        && home.is_alive().is_ok_and(|is_alive| !is_alive)
        && fs::read_dir(&home.dir).is_ok_and(has_no_folder)
}
