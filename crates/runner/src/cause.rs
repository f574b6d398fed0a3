//! Clues to the cause of a failure: the error behind a 5xx, and what the test's earlier steps did.

use regex::regex;
use sandtest_spec::{Diagnostic, clip, redact_fields};
use sandtest_stack::{Cursors, LogQuery, NETWORK, Stack, TraceQuery};
use serde::Serialize;

use crate::{Result, RowChanges, StepId, Trace};

/// How many of the latest earlier steps are looked at.
pub(crate) const MAX_STEPS: usize = 5;
/// How many errors of each are kept, and how many bytes of one.
const MAX_ERRORS: usize = 2;
const ERROR_BYTES: usize = 300;

/// What a step before the failed one did.
#[derive(Debug, Clone, Serialize)]
pub struct EarlierStep {
    /// Which step.
    pub step: StepId,
    /// The rows that the app changed.
    pub rows: Vec<RowChanges>,
    /// The last errors that the services logged, and those of the app's statements.
    pub errors: Vec<String>,
}

redact_fields!(EarlierStep { step, rows, errors; });

/// Has the first of `problems` point at the error behind a 5xx.
pub(crate) fn explain_status(problems: &mut [Diagnostic], status: Option<u16>, trace: &Trace) {
    let (Some(problem), Some(500..)) = (problems.first_mut(), status) else { return };
    let logged = trace.logs.iter().rev().find(|line| is_error(&line.text));
    let refused = trace.sql.iter().rev().find_map(|statement| statement.error.as_ref());
    let call = trace.calls.iter().rev().find(|call| call.problem.is_some());
    let help = match (logged, refused, call) {
        (Some(line), ..) => format!("`{}` logged: {}", line.source, line.text.trim()),
        (_, Some(error), _) => format!("a statement failed: {}", error.message),
        (.., Some(call)) => format!("a call got no response: {}", call.summary),
        _ => "the app failed and logged no error; have it log its exceptions".to_owned(),
    };
    problem.help.push(clip(&help, ERROR_BYTES));
}

/// Those of `steps` that changed rows or met an error. Each comes with the cursors at its start, and the last
/// ends at `end`, from where on the stack did what `rest` shows.
pub(crate) async fn earlier_steps(
    stack: &Stack,
    steps: Vec<(StepId, Cursors)>,
    end: &Cursors,
    rest: &Trace,
) -> Result<Vec<EarlierStep>> {
    let (mut found, mut end, mut rest) = (Vec::new(), end.log, rest.clone());
    for (step, start) in steps.into_iter().rev() {
        // A trace always reaches to the present, so a step's own part is what the next one's trace lacks.
        let trace = stack.trace(TraceQuery::since(start.clone())).await?;
        let log = stack.logs(LogQuery { since: start.log, ..LogQuery::default() }).await?.lines;
        let logged =
            log.iter().filter(|line| line.cursor < end && line.source != NETWORK && is_error(&line.text));
        let logged = logged.map(|line| format!("{}: {}", line.source, line.text.trim()));
        let errors: Vec<_> =
            logged.chain(own_errors(&trace, &rest)).map(|it| clip(&it, ERROR_BYTES)).collect();
        let (rows, errors) =
            (own_rows(&trace, &rest), errors[errors.len().saturating_sub(MAX_ERRORS)..].to_vec());
        if !rows.is_empty() || !errors.is_empty() {
            found.insert(0, EarlierStep { step, rows, errors });
        }
        (end, rest) = (start.log, trace);
    }
    Ok(found)
}

fn own_rows(trace: &Trace, rest: &Trace) -> Vec<RowChanges> {
    let own = |all: &RowChanges| {
        let later = rest
            .rows
            .iter()
            .find(|it| (&it.table, it.change, &it.cause) == (&all.table, all.change, &all.cause));
        let count = all.count.saturating_sub(later.map_or(0, |later| later.count));
        (count > 0).then(|| RowChanges {
            count,
            rows: all.rows.iter().take(1).cloned().collect(),
            ..all.clone()
        })
    };
    trace.rows.iter().filter_map(own).collect()
}

fn own_errors<'a>(trace: &'a Trace, rest: &'a Trace) -> impl Iterator<Item = String> {
    let times = |trace: &Trace, code: &str| -> u64 {
        let failed = trace.sql.iter().filter(|it| it.error.as_ref().is_some_and(|error| error.code == code));
        failed.map(|statement| statement.times).sum()
    };
    let errors = trace.sql.iter().filter_map(|statement| statement.error.as_ref());
    errors
        .filter(move |error| times(trace, &error.code) > times(rest, &error.code))
        .map(|error| format!("SQL: {}", error.message))
}

/// Whether a log line states an exception or an error. A line of a stack trace does not, nor does an access log's.
fn is_error(line: &str) -> bool {
    let exception = regex!(
        r"^\W*(Caused by: |Uncaught )?[\w.$:\\]*(Error|Exception)\b|^[a-z][\w.]*\.[A-Z]\w+: |\bpanic(ked at|:| serving)"
    );
    let level = regex!(r#"\b(ERROR|FATAL|CRITICAL)\b|(?i:level"?[=:] ?"?(error|fatal))"#);
    !line.starts_with("    ") && !line.starts_with('\t') && (exception.is_match(line) || level.is_match(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errors_line_is_told_from_its_frames_and_from_the_access_log() {
        for line in [
            "ZeroDivisionError: division by zero",
            "asyncpg.exceptions.UniqueViolation: duplicate key",
            "Caused by: java.lang.NullPointerException",
            "2030/01/01 http: panic serving 127.0.0.1:1: boom",
            r#"{"level":"error","msg":"no"}"#,
        ] {
            assert!(is_error(line), "{line}");
        }
        for line in [
            "    raise ValueError(name)",
            "\tat Main.handleException(Main.java:1)",
            r#"INFO: 127.0.0.1 - "GET /errors HTTP/1.1" 500 Internal Server Error"#,
        ] {
            assert!(!is_error(line), "{line}");
        }
    }
}
