//! Which files have been edited.
//!
//! The kernel's events only say when to look. What has changed is found by comparing the files with how
//! they were, so neither an editor's way of saving nor an overflowing queue can hide an edit.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{ErrorKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_stack::{Plan, Sources};
use sandtest_store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// A burst of events is over after this much silence, or after the longest wait.
const QUIET: Duration = Duration::from_millis(50);
const LONGEST_BURST: Duration = Duration::from_secs(1);

/// Which files matter.
#[derive(Clone, PartialEq)]
pub(super) struct Scope {
    pub plan: Plan,
    /// Files beyond the plan's own.
    pub also: BTreeSet<PathBuf>,
    /// Files that the run itself writes.
    pub except: Vec<PathBuf>,
}

/// The inode, the size and the time of the last change.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
struct Scan {
    stamps: BTreeMap<PathBuf, Stamp>,
    folders: BTreeSet<PathBuf>,
}

pub(super) struct Edits {
    pub scope: Scope,
    /// The files that were written, made or removed since this was last emptied.
    pub changed: BTreeSet<PathBuf>,
    store: Store,
    watcher: Arc<Mutex<RecommendedWatcher>>,
    /// How many events there have been, and how many when the last scan began.
    events: watch::Receiver<u64>,
    events_scanned: u64,
    last: Scan,
}

impl Edits {
    pub async fn new(scope: Scope, store: &Store) -> Result<Self> {
        let (counter, events) = watch::channel(0);
        let count = move |_: notify::Result<notify::Event>| counter.send_modify(|count| *count += 1);
        let writes_only = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = Arc::new(RecommendedWatcher::new(count, writes_only).map_err(refusal)?.into());
        let (changed, last) = Default::default();
        let mut edits =
            Self { scope, changed, store: store.clone(), watcher, events, events_scanned: 0, last };
        edits.scan().await?;
        edits.changed.clear();
        Ok(edits)
    }

    pub fn knows(&self, file: &Path) -> bool {
        self.last.stamps.contains_key(file)
    }

    /// Waits until [`Self::changed`] has an entry. Nothing is lost if the wait is given up.
    pub async fn wait(&mut self) -> Result<()> {
        while self.changed.is_empty() {
            let scanned = self.events_scanned;
            // The sender lives in the watcher, which `self` holds.
            self.events.wait_for(|&count| count != scanned).await.log_ignored();
            let (give_up, mut seen) = (Instant::now() + LONGEST_BURST, scanned);
            while seen != *self.events.borrow() && Instant::now() < give_up {
                seen = *self.events.borrow();
                sleep(QUIET).await;
            }
            self.scan().await?;
        }
        Ok(())
    }

    /// Brings [`Self::changed`] up to date.
    pub async fn scan(&mut self) -> Result<()> {
        let events = *self.events.borrow();
        let (scope, store, watcher) = (self.scope.clone(), self.store.clone(), self.watcher.clone());
        let folders = self.last.folders.clone();
        let scan = tokio::task::spawn_blocking(move || scope.scan(&store, &mut watcher.lock(), folders));
        let now = scan.await.map_err(|error| Error::Watch(error.to_string()))??;
        let before = std::mem::replace(&mut self.last, now);
        for (one, other) in [(&before, &self.last), (&self.last, &before)] {
            let differing = one.stamps.iter().filter(|(file, stamp)| other.stamps.get(*file) != Some(stamp));
            self.changed.extend(differing.map(|(file, _)| file.clone()));
        }
        self.events_scanned = events;
        Ok(())
    }
}

impl Scope {
    /// Each folder is watched before it is listed, so no edit falls between the two. It blocks.
    fn scan(
        &self,
        store: &Store,
        watcher: &mut RecommendedWatcher,
        mut folders: BTreeSet<PathBuf>,
    ) -> Result<Scan> {
        // Folders that keep appearing are seen by the scans that they cause.
        const PASSES: usize = 8;
        let mut files = BTreeSet::new();
        for _ in 0..PASSES {
            // One that was watched before may have been replaced since.
            folders.iter().try_for_each(|folder| watch_folder(watcher, folder))?;
            let sources = self.sources(store)?;
            let is_complete = sources.folders.is_subset(&folders);
            (files, folders) = (sources.files, sources.folders);
            if is_complete {
                break;
            }
        }
        files.retain(|file| !self.except.contains(file) && !is_editors(file));
        let stamp = |file: PathBuf| {
            let found = file.metadata().ok()?;
            Some((file, (found.ino(), found.size(), found.ctime(), found.ctime_nsec())))
        };
        Ok(Scan { stamps: files.into_iter().filter_map(stamp).collect(), folders })
    }

    fn sources(&self, store: &Store) -> Result<Sources> {
        // A configuration can be wrong about its own files. The run says how, and an edit may mend it.
        let around_it = |_| Plan::bare(&self.plan.config.dir)?.sources(store);
        let mut sources = self.plan.sources(store).or_else(around_it)?;
        self.also.iter().for_each(|file| sources.add(file));
        Ok(sources)
    }
}

fn watch_folder(watcher: &mut RecommendedWatcher, folder: &Path) -> Result<()> {
    let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive) else { return Ok(()) };
    match &error.kind {
        // What is gone or closed to us, a sandbox cannot see either.
        ErrorKind::PathNotFound => Ok(()),
        ErrorKind::Io(cause)
            if matches!(cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotADirectory) =>
        {
            Ok(())
        }
        _ => Err(refusal(error)),
    }
}

fn refusal(error: notify::Error) -> Error {
    Error::Watch(match error.kind {
        ErrorKind::MaxFilesWatch => {
            format!("{error}\nraise `fs.inotify.max_user_watches`, or have git ignore the large folders")
        }
        _ => error.to_string(),
    })
}

/// Whether it is one of the files that Vim, Emacs or a JetBrains editor keeps beside the one being edited.
fn is_editors(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_swap = name.starts_with('.') && [".swp", ".swo", ".swx"].iter().any(|end| name.ends_with(end));
    let is_autosave = name.starts_with(".#") || (name.starts_with('#') && name.ends_with('#'));
    is_swap || is_autosave || name.ends_with('~') || name.contains("___jb_")
}
