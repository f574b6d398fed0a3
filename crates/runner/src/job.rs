//! Groups tasks into jobs: the units that may move to another stack, another shard or another place in the
//! order.

use std::path::Path;
use std::sync::Arc;

use sandtest_spec::Config;
use sandtest_spec::config::Reset;
use sandtest_store::Key;

use crate::TestFile;
use crate::external::ExternalSuite;
use crate::task::Task;

/// A task, and the reset that comes before it.
#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub task: Task,
    pub reset: Reset,
    /// Identifies the task across runs and machines, even if it moves to another line.
    pub key: Key,
}

impl Item {
    pub fn new(task: Task, reset: Reset, config: &Config) -> Self {
        let file =
            task.files().first().map_or(Path::new(""), |file| file.strip_prefix(&config.dir).unwrap_or(file));
        let key = Key::builder("test").add_path(file).add(task.id().name).finish();
        Self { task, reset, key }
    }

    /// The tests of `file`.
    pub fn of_file(file: TestFile, config: &Config) -> impl Iterator<Item = Self> {
        let first = file.tests.iter().position(|test| test.skip.is_none());
        let file = Arc::new(file);
        (0..file.tests.len()).map(move |index| {
            // The first test of a file with `reset: none` still gets the project's usual reset.
            let gets_default_reset = file.reset == Reset::None && Some(index) == first;
            let reset = if gets_default_reset { config.tests.reset } else { file.reset };
            Self::new(Task::Test(file.clone(), index), reset, config)
        })
    }

    /// A suite never depends on what ran before it, so it starts from the baseline even with
    /// `reset = "none"`.
    pub fn of_suite(suite: ExternalSuite, config: &Config) -> Self {
        let reset = if config.tests.reset == Reset::None { Reset::Database } else { config.tests.reset };
        Self::new(Task::Suite(Arc::new(suite)), reset, config)
    }

    pub fn runs(&self) -> bool {
        self.task.skip().is_none()
    }
}

/// Items that run on one stack, in order: one that starts with a reset, and the following ones that have no
/// reset.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub items: Vec<Item>,
}

impl Job {
    /// Skipped items stay with their neighbours, so a job has something to run unless all are skipped.
    pub fn group(items: impl IntoIterator<Item = Item>) -> Vec<Self> {
        let mut jobs: Vec<Self> = Vec::new();
        for item in items {
            let starts_job = item.runs() && item.reset != Reset::None;
            match jobs.last_mut() {
                Some(job) if !starts_job || job.running().next().is_none() => job.items.push(item),
                _ => jobs.push(Self { items: vec![item] }),
            }
        }
        jobs
    }

    /// The items that are not skipped.
    pub fn running(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.runs())
    }
}
