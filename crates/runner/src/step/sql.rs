//! `sql` steps.

use sandtest_spec::suite::Sql;
use sandtest_spec::{Diagnostic, Matcher};
use sandtest_stack::Stack;
use tokio_postgres::error::DbError;

use super::Attempt;
use crate::observed::ITEM_LIMIT;
use crate::sql::{self, Error, Query, Rows};
use crate::{Items, Observed};

/// The most rows that a step can match or capture from.
const ROW_LIMIT: usize = 100_000;

pub(super) async fn run(stack: &Stack, step: &Sql, attempt: &mut Attempt) {
    let needs_rows = step.rows.is_some() || attempt.has_captures();
    let query = Query {
        text: &step.text,
        params: &step.params,
        role: step.role.as_deref(),
        claims: step.claims.as_ref(),
        max_rows: if needs_rows { ROW_LIMIT } else { ITEM_LIMIT },
        timeout: attempt.deadline.remaining(),
    };
    match sql::execute(stack, query).await {
        Ok(rows) => check_rows(step, rows, needs_rows, attempt),
        Err(Error::Refused(refusal)) => check_refusal(step.error.as_ref(), &refusal, attempt),
        Err(Error::TimedOut(_)) => attempt.fail(format!("the SQL did not finish in {}", attempt.deadline)),
        Err(error) => attempt.fail(error),
    }
}

fn check_rows(step: &Sql, result: Rows, needs_rows: bool, attempt: &mut Attempt) {
    let Rows { rows, count, truncated } = result;
    attempt.observed = rows.as_ref().map(|rows| Observed::Rows(Items::first(rows, count)));
    if let Some(expected) = &step.error {
        attempt
            .problems
            .push(Diagnostic::new("expected an error, but the SQL succeeded", expected.span().clone()));
    }
    attempt.check(step.count.as_ref(), "count", &count.into());
    match rows {
        _ if !needs_rows => {}
        None => attempt
            .fail_with_help("several statements give no rows", "move the last one to a step of its own"),
        Some(_) if truncated => attempt.fail_with_help(
            format!("{count} rows came back, and a step can look at {ROW_LIMIT}"),
            "select fewer, or expect only `count`",
        ),
        Some(rows) => {
            let rows = rows.into();
            attempt.check(step.rows.as_ref(), "rows", &rows);
            attempt.capture_from(&rows);
        }
    }
}

fn check_refusal(expected: Option<&Matcher>, refusal: &DbError, attempt: &mut Attempt) {
    let code = refusal.code().code();
    match expected {
        Some(matcher) => {
            attempt.note(matcher.check_as("SQLSTATE", &code.into()));
            attempt.capture_from(&serde_json::json!([]));
        }
        None => attempt.fail(format!("Postgres refused it with SQLSTATE {code}")),
    }
    if let Some(problem) = attempt.problems.first_mut() {
        problem.message = format!("{}: {}", problem.message, refusal.message());
        problem.help.extend([refusal.detail(), refusal.hint()].into_iter().flatten().map(str::to_owned));
    }
}
