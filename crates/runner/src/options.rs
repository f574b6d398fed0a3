//! The options of a run.

use std::num::NonZero;
use std::str::FromStr;
use std::time::Duration;

use crate::FileAccess;

/// The options of a run.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Start no test after one has failed, and leave its stack as that test left it.
    pub fail_fast: bool,
    /// Have `replay` stubs call the real hosts, and save the responses.
    pub record: bool,
    /// Write `golden` files in place of comparing them.
    pub update: bool,
    /// Compare the database with its baseline after each reset.
    pub verify_reset: bool,
    /// Give every step its trace, whether or not the test passes. This slows each step.
    pub trace_steps: bool,
    /// How many stacks to run tests on. By default, as many as make the run end sooner.
    pub jobs: Option<NonZero<u16>>,
    /// Run the tests in the order that this seed gives.
    pub shuffle: Option<u64>,
    /// How often to run each test. By default, once.
    pub repeat: Option<NonZero<u32>>,
    /// The command line that would run a test again once its `file:line` is added, such as `sandtest test`.
    pub repeat_with: Option<Vec<String>>,
    /// Replaces the timeout of every step.
    pub timeout: Option<Duration>,
    /// Which of the host's files the tests may use.
    pub files: FileAccess,
}

impl Options {
    pub(crate) fn rounds(&self) -> u32 {
        self.repeat.map_or(1, NonZero::get)
    }

    /// The shell command that runs what `filter` selects.
    pub(crate) fn repeat_command(&self, filter: &str) -> Option<String> {
        shlex::try_join(self.repeat_with.as_ref()?.iter().map(String::as_str).chain([filter])).ok()
    }
}

/// One of several parts of a suite, written `K/N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    /// Which part, from 1 to `count`.
    pub(crate) number: usize,
    pub(crate) count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (number, count) = text.split_once('/')?;
            Some(Self { number: number.parse().ok()?, count: count.parse().ok()? })
        };
        let shard = parse().filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("write K/N for part K of N, with K from 1 to N, such as 2/4")
    }
}
