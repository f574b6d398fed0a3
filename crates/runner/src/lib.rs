//! Runs tests on a stack and reports them.
//!
//! A [`Suite`] is the tests that were asked for. A [`Run`] takes them through a stack and tells a
//! [`Report`](report::Report) of each [`Event`]. For a single request or statement outside any test,
//! there are [`probe`] and [`sql`].

pub mod http;
pub mod probe;
pub mod report;
pub mod sql;

mod access;
mod case;
mod dial;
mod error;
mod event;
mod filter;
mod observed;
mod problem;
mod run;
mod step;
mod suite;
mod trace;

pub use self::access::FileAccess;
pub use self::error::{Error, Result};
pub use self::event::{Event, FORMAT, Failure, Outcome, StepId, Summary, TestId, TestResult, Verdict};
pub use self::observed::{Answer, Excerpt, Items, Observed};
pub use self::problem::Problem;
pub use self::run::{Options, Run};
pub use self::suite::{Open, Suite};
pub use self::trace::{Letter, LogEntry, Outbound, Trace};

/// The most that a step holds of a body, a stream's events, rows, or a command's output.
const BODY_LIMIT: usize = 64 << 20;

/// Servers run these on any thread, so they must stay `Send`.
#[cfg(test)]
const _: fn(&sandtest_stack::Stack, &Suite, &mut Run<'_>, http::Request, probe::Limits, sql::Query<'_>) =
    |stack, suite, run, request, limits, query| {
        fn send(_: impl Future + Send) {}
        send(run.execute(stack, suite, &Options::default(), &sandtest_store::Progress::silent()));
        send(probe::exchange(stack, request, limits));
        send(sql::execute(stack, query));
    };
