//! How much time a run spends waiting for fresh stacks.

use std::time::Duration;

use crate::report::duration;

/// A smaller saving is not worth mentioning.
const MIN_SAVING: Duration = Duration::from_secs(2);

/// The workers' time, added up.
#[derive(Default)]
pub(super) struct RestartCost {
    /// The time spent waiting for a fresh stack between two tests.
    pub waiting: Duration,
    pub testing: Duration,
}

impl RestartCost {
    /// What to tell the user, if the run was mostly waiting.
    pub fn advice(&self, workers: usize, could_use_snapshots: bool) -> Option<String> {
        let saving = self.waiting / u32::try_from(workers.max(1)).unwrap_or(u32::MAX);
        let snapshots = if could_use_snapshots {
            " `snapshot = true` would save most of that, and keep each stack fresh."
        } else {
            ""
        };
        (self.waiting > self.testing && saving >= MIN_SAVING).then(|| {
            format!(
                "Most of this run was spent starting a fresh stack for each test. `reset = \"database\"` under \
                 [tests] would save about {}, but a test could then meet the memory, files, caches and late \
                 work that earlier tests left.{snapshots}",
                duration(saving)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_that_is_most_of_the_run_is_mentioned() {
        let advice = |waiting, testing, workers| {
            RestartCost { waiting: Duration::from_secs(waiting), testing: Duration::from_secs(testing) }
                .advice(workers, false)
        };
        assert!(advice(20, 5, 2).unwrap().contains("would save about 10"));
        let cost = RestartCost { waiting: Duration::from_secs(9), testing: Duration::ZERO };
        assert_eq!(
            [true, false].map(|could| cost.advice(1, could).unwrap().contains("snapshot")),
            [true, false]
        );
        assert_eq!([advice(20, 21, 1), advice(1, 0, 1), advice(3, 0, 2)], [None, None, None]);
    }
}
