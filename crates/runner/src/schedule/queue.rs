//! The jobs that wait for a worker, in the order in which they are handed out.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use sandtest_store::Key;

use super::timings::Timings;
use crate::Options;
use crate::job::Job;

/// One run of a job.
pub(super) struct JobRun<'a> {
    pub job: &'a Job,
    pub round: u32,
    /// How many of its items were already reported, on stacks that were then evicted.
    pub reported: usize,
    /// How many stacks were evicted while running it.
    pub evictions: u32,
}

/// The queue holds one round at a time, so a long `--repeat` takes no more memory than a short one.
pub(super) struct Queue<'a> {
    jobs: &'a [Job],
    first: &'a HashSet<Key>,
    seed: Option<u64>,
    longest_first: bool,
    round: u32,
    rounds: u32,
    waiting: VecDeque<JobRun<'a>>,
}

impl<'a> Queue<'a> {
    /// Jobs with an item in `first` go before the others.
    pub fn new(jobs: &'a [Job], options: &Options, first: &'a HashSet<Key>) -> Self {
        let (seed, rounds) = (options.shuffle, options.rounds());
        Self { jobs, first, seed, longest_first: false, round: 0, rounds, waiting: VecDeque::new() }
    }

    pub fn pop(&mut self, timings: &Timings) -> Option<JobRun<'a>> {
        if self.waiting.is_empty() && self.round < self.rounds {
            self.round += 1;
            let round = self.round;
            self.waiting =
                self.jobs.iter().map(|job| JobRun { job, round, reported: 0, evictions: 0 }).collect();
            self.sort(timings);
        }
        self.waiting.pop_front()
    }

    /// Makes `job_run` the next to be handed out.
    pub fn put_back(&mut self, job_run: JobRun<'a>) {
        self.waiting.push_front(job_run);
    }

    /// How many job runs are still to be handed out.
    pub fn len(&self) -> usize {
        self.waiting.len() + self.jobs.len() * (self.rounds - self.round) as usize
    }

    /// How long each waiting job is expected to take, and how often it is still to run.
    pub fn estimates(&self, timings: &Timings) -> Vec<(Duration, u32)> {
        let estimate = timings.estimator();
        let later_rounds = self.jobs.iter().map(|job| (job, self.rounds - self.round));
        let all = self.waiting.iter().map(|job_run| (job_run.job, 1)).chain(later_rounds);
        all.filter(|(_, times)| *times > 0).map(|(job, times)| (estimate(job), times)).collect()
    }

    /// With several workers, the run ends soonest if no long job is left for last.
    pub fn put_longest_first(&mut self, timings: &Timings) {
        if !std::mem::replace(&mut self.longest_first, true) {
            self.sort(timings);
        }
    }

    fn sort(&mut self, timings: &Timings) {
        let Self { first, seed, longest_first, .. } = *self;
        self.waiting.make_contiguous().sort_by_cached_key(|&JobRun { job, round, .. }| {
            let is_ordinary = !job.items.iter().any(|item| first.contains(&item.key));
            // A job's sort key depends on no other job, so a filter does not change the order of the
            // remaining jobs.
            let shuffle_key = seed.zip(job.running().next()).map(|(seed, item)| {
                Key::builder("shuffle")
                    .add(seed.to_le_bytes())
                    .add(round.to_le_bytes())
                    .add_key(item.key)
                    .finish()
            });
            let length = longest_first.then(|| timings.known(job).unwrap_or(Duration::MAX));
            (is_ordinary, shuffle_key, Reverse(length))
        });
    }
}
