//! How long a project's tests have taken. The timings affect the order and the number of stacks, never a
//! result.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use sandtest_store::{Key, Store};
use serde::{Deserialize, Serialize};

use crate::job::Job;

const FILE: &str = "timings.json";
const FORMAT: u32 = 1;
/// Beyond this number, the tests that passed longest ago are dropped.
const MAX_TESTS: usize = 50_000;
/// A stack's first test also warms the app up, so a single sample says little about the others.
const MIN_SAMPLES: usize = 2;
/// A stack that takes longer than this before its services start is building caches, which the next stack
/// will not have to do.
const MAX_WARM_PREPARATION: Duration = Duration::from_secs(3);

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Each test's time with its reset, when it last passed.
    test_ms: IndexMap<Key, u32>,
    /// The time that a stack took to start, at best, in the last run that started one.
    start_ms: Option<u32>,
}

#[derive(Default)]
pub(super) struct Timings {
    earlier: Stored,
    passed: IndexMap<Key, u32>,
    start: Option<Duration>,
}

impl Timings {
    /// Loads the timings of the project in `dir`. A file that is damaged, or has another format, counts as
    /// empty.
    pub async fn load(store: &Store, dir: &Path) -> Self {
        let bytes = folder(store, dir).await.and_then(|folder| fs::read(folder.join(FILE)));
        Self { earlier: bytes.ok().and_then(|bytes| parse(&bytes)).unwrap_or_default(), ..Self::default() }
    }

    pub async fn save(self, store: &Store, dir: &Path) -> io::Result<()> {
        let Self { earlier: Stored { mut test_ms, start_ms, .. }, passed, start } = self;
        test_ms.retain(|key, _| !passed.contains_key(key));
        test_ms.extend(passed);
        test_ms.drain(..test_ms.len().saturating_sub(MAX_TESTS));
        let stored = Stored { format: FORMAT, test_ms, start_ms: start.map(milliseconds).or(start_ms) };

        let folder = folder(store, dir).await?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(&stored)?)?;
        Ok(file.persist(folder.join(FILE)).map(drop)?)
    }

    /// Only passes are recorded: a failure is often a timeout, which says nothing about the next run.
    pub fn record_pass(&mut self, key: Key, time: Duration) {
        self.passed.insert(key, milliseconds(time));
    }

    /// Records a start that took `whole`, of which `services` came after the caches were built.
    pub fn record_start(&mut self, whole: Duration, services: Duration) {
        let time = whole.min(services + MAX_WARM_PREPARATION);
        self.start = Some(self.start.map_or(time, |best| best.min(time)));
    }

    /// How long another stack would take to start.
    pub fn start(&self) -> Option<Duration> {
        self.start.or(self.earlier.start_ms.map(duration))
    }

    /// How long `job` took, if all of it has passed before.
    pub fn known(&self, job: &Job) -> Option<Duration> {
        job.running().map(|item| self.of(item.key)).sum()
    }

    /// Estimates how long a job will take. A new test is assumed to take the median time of this run's passed
    /// tests.
    pub fn estimator(&self) -> impl Fn(&Job) -> Duration {
        let mut samples: Vec<_> = self.passed.values().copied().collect();
        let usual = match samples.len() {
            ..MIN_SAMPLES => Duration::ZERO,
            count => duration(*samples.select_nth_unstable((count - 1) / 2).1),
        };
        move |job| job.running().map(|item| self.of(item.key).unwrap_or(usual)).sum()
    }

    fn of(&self, key: Key) -> Option<Duration> {
        self.passed.get(&key).or_else(|| self.earlier.test_ms.get(&key)).copied().map(duration)
    }
}

fn parse(bytes: &[u8]) -> Option<Stored> {
    serde_json::from_slice(bytes).ok().filter(|stored: &Stored| stored.format == FORMAT)
}

async fn folder(store: &Store, dir: &Path) -> io::Result<PathBuf> {
    let entry = store.mutable_folder("timings", Key::builder("timings").add_path(dir).finish()).await;
    Ok(entry.map_err(io::Error::other)?.path().to_owned())
}

fn milliseconds(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

fn duration(milliseconds: u32) -> Duration {
    Duration::from_millis(milliseconds.into())
}
