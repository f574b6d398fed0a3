//! Runs tests on a stack and reports them.
//!
//! A [`Suite`] is the selected tests. A [`Run`] executes them on [`Stacks`] and sends each [`Event`] to a
//! [`Report`](report::Report). [`probe`] and [`sql`] run a single request or statement outside any test.
//! [`control`] lets other test runners use stacks.

pub mod control;
pub mod describe;
pub mod probe;
pub mod report;
pub mod sql;

mod access;
mod artifacts;
mod case;
mod cause;
mod contract;
mod dial;
mod error;
mod event;
mod external;
mod filter;
mod job;
mod observed;
mod options;
mod problem;
mod recordings;
mod redact;
mod run;
mod schedule;
mod single_step;
mod stacks;
mod step;
mod suite;
mod summary;
mod task;
mod test_file;
mod unstubbed;
mod watch;

pub use sandtest_stack::trace::{
    Change, ChangedRow, LogEntry, Operation, Outbound, RowChanges, SentMail, Statement, StatementError, Trace,
};

pub use self::access::FileAccess;
pub use self::cause::EarlierStep;
pub use self::contract::Coverage;
pub use self::error::{Error, Result};
pub use self::event::{
    Event, FORMAT, Failure, Outcome, StepId, StepRecord, TestId, TestResult, TestStart, Turn,
};
pub use self::observed::{Excerpt, HttpResponse, Items, Observed};
pub use self::options::{Options, Shard};
pub use self::problem::Problem;
pub use self::run::Run;
pub use self::single_step::{SingleStep, StepOutcome};
pub use self::stacks::{Stacks, Supply, Warm};
pub use self::suite::{Open, Suite};
pub use self::summary::{Summary, Verdict};
pub use self::test_file::{Test, TestFile, test_file_schema};
pub use self::watch::{Reload, Watch};

/// The most bytes that a step keeps of a body, a stream's events, rows, or a command's output.
const BODY_LIMIT: usize = 64 << 20;

/// Servers run these futures on any thread, so they must stay `Send`.
#[cfg(test)]
const _: fn(
    &sandtest_stack::Stack,
    &Stacks,
    &Suite,
    &mut Run<'_>,
    &probe::ManualRequest,
    probe::Limits,
    sql::Query<'_>,
) = |stack, stacks, suite, run, request, limits, query| {
    fn send(_: impl Future + Send) {}
    send(run.execute(stacks, suite, &Options::default()));
    send(probe::exchange(stack, request, limits));
    send(sql::execute(stack, &sql::Target::Postgres, query));
};
