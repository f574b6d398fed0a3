//! Which files have been edited.
//!
//! The kernel's events only trigger a scan. Changes are found by comparing the files with the previous scan,
//! so neither an editor's way of saving nor an overflowing event queue can hide an edit. A file server's edits
//! cause no events, so there a timer triggers scans too.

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
const MAX_BURST: Duration = Duration::from_secs(1);
/// The pause between scans of a file server's folders.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Which files matter.
#[derive(Clone, PartialEq)]
pub(super) struct WatchedFiles {
    pub plan: Plan,
    /// Files to watch besides those of the plan.
    pub extra: BTreeSet<PathBuf>,
    /// Files that the run itself writes.
    pub ignored: Vec<PathBuf>,
}

/// The inode, the size and the time of the last change.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
struct Scan {
    stamps: BTreeMap<PathBuf, Stamp>,
    folders: BTreeSet<PathBuf>,
    needs_polling: bool,
}

pub(super) struct Edits {
    pub watched: WatchedFiles,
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
    pub async fn new(watched: WatchedFiles, store: &Store) -> Result<Self> {
        let (counter, events) = watch::channel(0);
        let count = move |_: notify::Result<notify::Event>| counter.send_modify(|count| *count += 1);
        let writes_only = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = Arc::new(RecommendedWatcher::new(count, writes_only).map_err(watch_error)?.into());
        let (changed, last) = Default::default();
        let mut edits =
            Self { watched, changed, store: store.clone(), watcher, events, events_scanned: 0, last };
        edits.scan().await?;
        edits.changed.clear();
        Ok(edits)
    }

    pub fn is_watched(&self, file: &Path) -> bool {
        self.last.stamps.contains_key(file)
    }

    /// Waits until [`Self::changed`] has an entry. It is cancel-safe.
    pub async fn wait(&mut self) -> Result<()> {
        while self.changed.is_empty() {
            let scanned = self.events_scanned;
            tokio::select! {
                // The sender lives in the watcher, which `self` holds.
                event = self.events.wait_for(|&count| count != scanned) => event.map(drop).log_ignored(),
                () = sleep(POLL_INTERVAL), if self.last.needs_polling => {}
            }
            let (deadline, mut seen) = (Instant::now() + MAX_BURST, scanned);
            while seen != *self.events.borrow() && Instant::now() < deadline {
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
        let (watched, store, watcher) = (self.watched.clone(), self.store.clone(), self.watcher.clone());
        let folders = self.last.folders.clone();
        let scan = tokio::task::spawn_blocking(move || watched.scan(&store, &mut watcher.lock(), folders));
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

impl WatchedFiles {
    /// Each folder is watched before it is listed, so no edit falls between the two. It blocks.
    fn scan(
        &self,
        store: &Store,
        watcher: &mut RecommendedWatcher,
        mut folders: BTreeSet<PathBuf>,
    ) -> Result<Scan> {
        // Folders that appear after the last pass cause events, and so another scan.
        const PASSES: usize = 8;
        let mut files = BTreeSet::new();
        for _ in 0..PASSES {
            // Known folders are watched again, because they may have been replaced.
            folders.iter().try_for_each(|folder| watch_folder(watcher, folder))?;
            let sources = self.sources(store)?;
            let is_complete = sources.folders.is_subset(&folders);
            (files, folders) = (sources.files, sources.folders);
            if is_complete {
                break;
            }
        }
        files.retain(|file| !self.ignored.contains(file) && !is_editor_temp_file(file));
        let stamp = |file: PathBuf| {
            let found = file.metadata().ok()?;
            Some((file, (found.ino(), found.size(), found.ctime(), found.ctime_nsec())))
        };
        let needs_polling = sandtest_sandbox::is_served(&self.plan.config.dir);
        Ok(Scan { stamps: files.into_iter().filter_map(stamp).collect(), folders, needs_polling })
    }

    fn sources(&self, store: &Store) -> Result<Sources> {
        // If the configuration's own paths are wrong, its folder is watched instead: the run reports the
        // mistake, and an edit may fix it.
        let fallback = |_| Plan::bare(&self.plan.config.dir)?.sources(store);
        let mut sources = self.plan.sources(store).or_else(fallback)?;
        self.extra.iter().for_each(|file| sources.add(file));
        Ok(sources)
    }
}

fn watch_folder(watcher: &mut RecommendedWatcher, folder: &Path) -> Result<()> {
    let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive) else { return Ok(()) };
    match &error.kind {
        // A sandbox cannot see a missing or unreadable folder either.
        ErrorKind::PathNotFound => Ok(()),
        ErrorKind::Io(cause)
            if matches!(cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotADirectory) =>
        {
            Ok(())
        }
        _ => Err(watch_error(error)),
    }
}

fn watch_error(error: notify::Error) -> Error {
    Error::Watch(match error.kind {
        ErrorKind::MaxFilesWatch => {
            format!("{error}\nraise `fs.inotify.max_user_watches`, or have git ignore the large folders")
        }
        _ => error.to_string(),
    })
}

/// Whether it is one of the files that Vim, Emacs or a JetBrains editor keeps beside the one being edited.
fn is_editor_temp_file(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_swap = name.starts_with('.') && [".swp", ".swo", ".swx"].iter().any(|end| name.ends_with(end));
    let is_autosave = name.starts_with(".#") || (name.starts_with('#') && name.ends_with('#'));
    is_swap || is_autosave || name.ends_with('~') || name.contains("___jb_")
}
