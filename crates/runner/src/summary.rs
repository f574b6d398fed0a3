//! The totals and the verdict of a run.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::Coverage;
use crate::event::milliseconds;

/// The totals of a run.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// Tests that passed.
    pub passed: usize,
    /// Tests that failed.
    pub failed: usize,
    /// Tests that have `skip`.
    pub skipped: usize,
    /// Tests that were selected and have no result, because the run stopped early.
    pub not_run: usize,
    /// The overall result.
    pub verdict: Verdict,
    /// How long it took, starting the stack included.
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,
    /// The coverage of the OpenAPI document, if there is one and the run came to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openapi: Option<Coverage>,
    /// Always [`FORMAT`](crate::FORMAT).
    pub format: u32,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        for (count, label) in [(self.skipped, "skipped"), (self.not_run, "not run")] {
            if count > 0 {
                write!(f, ", {count} {label}")?;
            }
        }
        Ok(())
    }
}

/// The overall result of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// At least one test ran, and all that ran passed.
    Passed,
    /// A test failed.
    Failed,
    /// The usage, configuration or a test file is wrong, so nothing was started.
    Invalid,
    /// The stack could not start or go on.
    Broken,
    /// No test ran.
    Empty,
    /// The user stopped the run.
    Interrupted,
}

impl Verdict {
    /// The exit code of `sandtest test`.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Invalid => 2,
            Self::Broken => 3,
            Self::Empty => 4,
            Self::Interrupted => 130,
        }
    }
}
