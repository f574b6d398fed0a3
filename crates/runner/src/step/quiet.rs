//! Measures how long a stack is idle. Only idle time shows that no more calls or mail are coming.

use std::fmt;
use std::time::{Duration, Instant};

use sandtest_stack::{Cursors, Result, Stack};

/// How often the stack is asked what it is doing.
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// One test's quiet period.
pub(super) struct Quiet {
    pub period: Duration,
    /// The cursors at the start of the last complete quiet period, unless a step has had effects since. With
    /// these, consecutive checks need not each wait again.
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
pub(super) enum Activity {
    Computing,
    Query,
    Call,
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Computing => "is still computing",
            Self::Query => "still has a query under way",
            Self::Call => "still has an outbound call under way",
        })
    }
}

/// Adds up the intervals that ended with the stack idle.
pub(super) struct IdleTimer {
    pub idle: Duration,
    last_sample: Instant,
}

impl IdleTimer {
    pub fn start() -> Self {
        Self { idle: Duration::ZERO, last_sample: Instant::now() }
    }

    pub async fn sample(&mut self, stack: &Stack) -> Result<Option<Activity>> {
        // Resources are queried last, because the query itself makes them use the CPU.
        let activity = if stack.has_pending_call().await? {
            Some(Activity::Call)
        } else if stack.sandbox().is_computing().await? {
            Some(Activity::Computing)
        } else {
            stack.resources_are_busy().await?.then_some(Activity::Query)
        };
        let interval = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
        if activity.is_none() {
            // A long gap between samples, as on a busy machine, may hide activity, so it counts only in part.
            self.idle += interval.min(2 * SAMPLE_INTERVAL);
        }
        Ok(activity)
    }
}
