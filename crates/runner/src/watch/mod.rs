//! Running the tests again after each edit, on stacks that stay warm.

mod edits;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use sandtest_spec::config::FILE_NAME;
use sandtest_stack::Plan;
use sandtest_store::{Key, Progress, Store};

use self::edits::{Edits, WatchedFiles};
use crate::job::Job;
use crate::schedule::{self, Control};
use crate::{Error, Options, Result, Run, Stacks, Suite, Supply};

/// Reads what a [`Watch`] is to run, from the files as they are now.
pub trait Reload: Sync {
    /// The stack to run on.
    fn plan(&self) -> Result<Plan>;
    /// The tests to run.
    fn suite(&self, plan: &Plan) -> Result<Suite>;
}

/// What is kept from one run to the next.
pub struct Watch {
    edits: Edits,
    stacks: Stacks,
    /// Edits that no run has acted on yet.
    unapplied: BTreeSet<PathBuf>,
    /// The test files, and what they include, when they were last read.
    test_files: BTreeSet<PathBuf>,
    /// The tests that have passed, and that no edit has affected since.
    up_to_date: HashSet<Key>,
    failed: HashSet<Key>,
}

impl Watch {
    /// Watches the project in `cwd` or above, except for `outputs`: the files that reports go to.
    pub async fn new(cwd: &Path, outputs: Vec<PathBuf>, store: &Store, progress: &Progress) -> Result<Self> {
        // The configuration may be invalid at first, so only its path is used here.
        let file = Plan::locate(cwd)?;
        let plan = Plan::bare(file.parent().unwrap_or(cwd))?;
        let stacks = Stacks::new(Supply::Throwaway, plan.clone(), store, progress);
        let edits = Edits::new(WatchedFiles { plan, extra: [file].into(), ignored: outputs }, store).await?;
        let (unapplied, test_files, up_to_date, failed) = Default::default();
        Ok(Self { edits, stacks, unapplied, test_files, up_to_date, failed })
    }

    /// Runs the tests that failed last time, and then those that the edits affect. Another edit stops it.
    pub fn run<'a>(
        &'a mut self,
        run: &'a mut Run<'_>,
        source: &'a dyn Reload,
        options: &'a Options,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.run_once(run, source, options))
    }

    async fn run_once(&mut self, run: &mut Run<'_>, source: &dyn Reload, options: &Options) -> Result<()> {
        let (plan, suite) = self.read(source).await?;
        self.apply_edits(plan, &suite)?;
        let suite = self.due_jobs(suite);
        if !run.select(&suite, options)? {
            return Ok(());
        }
        let control = Control { first: self.failed.clone(), ..Control::default() };
        // Files that the tests write must not trigger a run, or runs would never stop. They still count as
        // edits for the next run.
        let writable = self.stacks.writable_folders();
        let is_test_output = |file: &PathBuf| {
            let is_user_file = self.test_files.contains(file) || file.ends_with(FILE_NAME);
            !is_user_file && writable.iter().any(|folder| file.starts_with(folder))
        };
        let mut defer_test_output =
            |edits: &mut Edits| self.unapplied.extend(edits.changed.extract_if(.., is_test_output));
        let stop_on_edit = async {
            while self.edits.changed.is_empty() {
                self.edits.wait().await?;
                defer_test_output(&mut self.edits);
            }
            control.stop.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = schedule::execute(run, &self.stacks, &suite, options, &control) => result,
            error = stop_on_edit => error,
        };
        for (&key, &passed) in &run.outcomes {
            let (to, from) = if passed {
                (&mut self.up_to_date, &mut self.failed)
            } else {
                (&mut self.failed, &mut self.up_to_date)
            };
            to.insert(key);
            from.remove(&key);
        }
        if result.is_err() {
            // Tests may have been cut off anywhere.
            self.stacks.discard_all().await;
        }
        self.stacks.preload();
        if !writable.is_empty() {
            self.edits.scan().await?;
            defer_test_output(&mut self.edits);
        }
        result?;
        if control.stop.is_cancelled() && !run.is_complete() { Err(Error::Superseded) } else { Ok(()) }
    }

    /// Waits until files have been edited since the last run began, and returns them.
    pub async fn next_edit(&mut self) -> Result<&BTreeSet<PathBuf>> {
        self.edits.wait().await.map(|()| &self.edits.changed)
    }

    /// Ends the stacks.
    pub async fn close(self) {
        self.stacks.discard_all().await;
    }

    /// Reads the files, and makes sure that each was already being watched when it was read.
    async fn read(&mut self, source: &dyn Reload) -> Result<(Plan, Suite)> {
        loop {
            self.unapplied.append(&mut self.edits.changed);
            let plan = source.plan()?;
            if plan != self.edits.watched.plan {
                self.edits.watched.plan = plan;
            } else {
                let suite = source.suite(&plan)?;
                let watched = &self.edits.watched;
                let is_new = |file: &&Path| !self.edits.is_watched(file) && !watched.extra.contains(*file);
                let new: Vec<_> = files_of(&suite).filter(is_new).map(Path::to_owned).collect();
                if new.is_empty() {
                    return Ok((plan, suite));
                }
                self.edits.watched.extra.extend(new);
            }
            self.edits.scan().await?;
        }
    }

    /// Marks the tests that the edits affect to run again, and each stack to be refreshed before its next
    /// use.
    fn apply_edits(&mut self, plan: Plan, suite: &Suite) -> Result<()> {
        let test_files = plan.test_files()?.into_iter().chain(files_of(suite).map(Path::to_owned)).collect();
        let earlier_test_files = std::mem::replace(&mut self.test_files, test_files);
        let edited = std::mem::take(&mut self.unapplied);
        let is_test = |file| self.test_files.contains(file) || earlier_test_files.contains(file);

        let is_stubs = |file| plan.config.network.stubs.as_ref() == Some(file);
        if plan != self.stacks.plan || !edited.iter().all(|file| is_test(file) && !is_stubs(file)) {
            self.up_to_date.clear();
        }
        self.stacks.plan = plan;
        // Even a test file may have been read by a set-up step or a service.
        if !edited.is_empty() {
            self.stacks.mark_stale();
        }
        for item in suite.items().filter(|item| item.task.files().iter().any(|file| edited.contains(*file))) {
            self.up_to_date.remove(&item.key);
        }
        Ok(())
    }

    /// Keeps the jobs that have a test to run again. If there are none, all jobs run.
    fn due_jobs(&self, mut suite: Suite) -> Suite {
        let is_due = |job: &Job| job.running().any(|item| !self.up_to_date.contains(&item.key));
        if suite.jobs.iter().any(is_due) {
            suite.jobs.retain(is_due);
        }
        suite
    }
}

fn files_of(suite: &Suite) -> impl Iterator<Item = &Path> {
    suite.items().flat_map(|item| item.task.files())
}
