//! What the app did in the database: its statements, and the rows that they changed.
//!
//! Statements come from the server's log, so nothing stands between the app and Postgres. A trigger notes
//! rows in a table, so what is rolled back is never seen. Both are only kept until somebody asks.

mod fold;
mod journal;
mod message;
mod record;
mod recorder;
pub(crate) mod rows;
pub(crate) mod uncounted;

pub(crate) use sandtest_resource::trace::{
    Change, ChangedRow, Mark, RowChanges, Statement, StatementError, Tally, Trace, Uncounted,
};
use sandtest_spec::clip;
use sandtest_spec::config::Postgres;

pub(crate) use self::journal::Journal;
pub(crate) use self::recorder::Recorder;

/// How many kinds of change to a table a trace has.
const GROUPS: usize = 20;
/// How many bytes of a parameter or a column are kept. [`LOG_SETTINGS`] has it too.
const VALUE_BYTES: usize = 1024;

/// A statement is logged before it runs, so one that hangs is seen. With `verbose`, a message ends by naming the
/// function that wrote it, which shows that it came whole, and is not a `RAISE LOG` that looks like it.
const LOG_SETTINGS: &[(&str, &str)] = &[
    ("log_duration", "on"),
    ("log_error_verbosity", "verbose"),
    ("log_line_prefix", message::PREFIX),
    ("log_min_duration_sample", "-1"),
    ("log_min_duration_statement", "-1"),
    ("log_min_error_statement", "error"),
    ("log_parameter_max_length", "1024"),
    ("log_statement", "all"),
];

/// Arguments for `postgres` that make it write the log that a [`Recorder`] reads.
pub(crate) fn arguments() -> impl Iterator<Item = String> {
    LOG_SETTINGS.iter().flat_map(|(name, value)| ["-c".into(), format!("{name}={value}")])
}

/// A setting with which the user has asked for another log than the one that tracing needs.
pub(crate) fn conflicting_setting(config: &Postgres) -> Option<&str> {
    let conflicts = |(name, value): &(&String, &String)| {
        let name = name.to_ascii_lowercase().replace('-', "_");
        let hides_errors = name == "log_min_messages" && value.eq_ignore_ascii_case("log");
        hides_errors || LOG_SETTINGS.iter().any(|(ours, _)| *ours == name)
    };
    config.settings.iter().find(conflicts).map(|(name, _)| name.as_str())
}

#[cfg(test)]
mod tests;
