//! Which tasks may be parted: for other stacks, other shards or another order.

use std::path::Path;
use std::sync::Arc;

use sandtest_spec::Config;
use sandtest_spec::config::Reset;
use sandtest_store::Key;

use crate::TestFile;
use crate::external::External;
use crate::task::Task;

/// A task, and how to get a stack ready for it.
#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub task: Task,
    pub reset: Reset,
    /// Names it from run to run and on any machine, whatever line it moves to.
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
            // A file whose tests build on each other still starts from the project's usual state.
            let starts_anew = file.reset == Reset::None && Some(index) == first;
            let reset = if starts_anew { config.tests.reset } else { file.reset };
            Self::new(Task::Test(file.clone(), index), reset, config)
        })
    }

    /// No suite builds on what ran before it, so it starts from the baseline even with `reset = "none"`.
    pub fn of_suite(suite: External, config: &Config) -> Self {
        let reset = if config.tests.reset == Reset::None { Reset::Database } else { config.tests.reset };
        Self::new(Task::Suite(Arc::new(suite)), reset, config)
    }

    pub fn runs(&self) -> bool {
        self.task.skip().is_none()
    }
}

/// Items that go to one stack, in order: one that starts with a reset, and those after it that do not.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub items: Vec<Item>,
}

impl Job {
    /// Skipped items stay with their neighbours, so a job has something to run unless all are skipped.
    pub fn group(items: impl IntoIterator<Item = Item>) -> Vec<Self> {
        let mut jobs: Vec<Self> = Vec::new();
        for item in items {
            let stands_alone = item.runs() && item.reset != Reset::None;
            match jobs.last_mut() {
                Some(job) if !stands_alone || job.running().next().is_none() => job.items.push(item),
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
