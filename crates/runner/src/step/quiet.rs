//! Measuring the time for which a stack is idle. Only that time shows that nothing more is coming.

use std::fmt;
use std::time::{Duration, Instant};

use sandtest_stack::{Cursors, Result, Stack};

/// How often the stack is asked what it is doing.
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// One test's quiet period.
pub(super) struct Quiet {
    pub period: Duration,
    /// Where the journals ended as the last whole period began, unless a step has acted since.
    /// It saves consecutive checks from each waiting again.
    pub since: Option<Cursors>,
}

impl Quiet {
    /// How long after a step's timeout a busy stack may take to fall idle. A short timeout says how soon
    /// the expected calls must come, and should not fail a step on a slow machine.
    pub fn grace(&self) -> Duration {
        self.period.saturating_mul(10)
    }
}

/// What keeps a stack from being idle.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Computing,
    Query,
    Call,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Computing => "is still computing",
            Self::Query => "still has a query under way",
            Self::Call => "still has an outbound call under way",
        })
    }
}

/// Adds up the intervals that ended with the stack idle.
pub(super) struct Stopwatch {
    pub idle: Duration,
    last_sample: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { idle: Duration::ZERO, last_sample: Instant::now() }
    }

    pub async fn sample(&mut self, stack: &Stack) -> Result<Option<Work>> {
        // Resources are asked last, because the question itself makes them compute.
        let work = if stack.has_pending_call().await? {
            Some(Work::Call)
        } else if stack.sandbox().is_computing().await? {
            Some(Work::Computing)
        } else {
            stack.resources_are_busy().await?.then_some(Work::Query)
        };
        let interval = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
        if work.is_none() {
            // One sample says little about a long gap, such as a busy machine leaves.
            self.idle += interval.min(2 * SAMPLE_INTERVAL);
        }
        Ok(work)
    }
}
