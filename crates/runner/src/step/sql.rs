//! `sql` steps.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::config::Database;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{key, matched, of_type, one_of, required, string};
use sandtest_spec::{Diagnostic, Matcher, Spanned};
use serde_json::Value;

use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::observed::ITEM_LIMIT;
use crate::sql::{self, Error, Query, Refusal, Rows, Target};
use crate::{Items, Observed, Result};

/// The most rows that a step can match or capture from.
pub(super) const ROW_LIMIT: usize = 100_000;

pub(super) const KIND: Kind = Kind {
    main: required("sql", "A SQL statement", string),
    keys: &[
        key("on", "Which database, if there are two", || one_of(Database::NAMES)),
        key("params", "Values for $1, $2 and so on, or for MySQL's ?", || of_type("array")),
        key("role", "The role to run it as", string),
        key("claims", "request.jwt.claims, for row security", || of_type(["object", "string"])),
    ],
    expect: &[
        matched("rows", "The rows, as objects"),
        matched("count", "How many rows were returned or affected"),
        matched("error", "The SQLSTATE that it must fail with"),
    ],
    title_prefix: "sql: ",
    read,
};

/// A SQL statement.
#[derive(Debug)]
pub(crate) struct Sql {
    pub target: Target,
    /// The statement, as typed.
    pub text: String,
    /// Values for `$1`, `$2` and so on.
    pub params: Vec<Value>,
    /// The role to run it as.
    pub role: Option<String>,
    /// An object for `request.jwt.claims`.
    pub claims: Option<Value>,
    /// Matches the array of rows.
    pub rows: Option<Matcher>,
    /// Matches how many rows were returned or affected.
    pub count: Option<Matcher>,
    /// Matches the SQLSTATE as a string; the statement must fail. Never with `rows` or `count`.
    pub error: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, main, .. } = *input;
    let chosen = table.optional("on", |node| node.choice("database", Database::NAMES))?;
    let target = Target::of(&input.defaults.config, chosen).map_err(|invalid| invalid.at(&main.span))?;
    let is_mysql = target != Target::Postgres;
    if let Some(entry) = table.entry("role").or(table.entry("claims")).filter(|_| is_mysql) {
        return Err(entry.error(format!("only Postgres takes `{}`", entry.key)));
    }
    let text = main.non_blank_text()?;
    if let Some((span, name)) = scope.variable_in(main) {
        let place = if is_mysql { "?" } else { "$1" };
        return Err(Diagnostic::new("variables are not put into SQL", span)
            .help(format!("write `{place}` here, and add `params: [\"${{{name}}}\"]`")));
    }
    if let Some(table) = input.expect()? {
        table.check_exclusive(&["error"], &["rows", "count"], "a statement that fails has no rows")?;
    }
    Ok(Box::new(Sql {
        target,
        text,
        params: table.or_default("params", |node| node.each(|param| scope.json(param)))?,
        role: table.optional("role", |node| node.non_blank_text().and_then(|_| scope.text(node)))?,
        claims: table.optional("claims", |node| scope.object(node))?,
        rows: input.matcher("rows", Shape::ROWS)?,
        count: input.matcher("count", Shape::Integer)?,
        error: input.matcher("error", Shape::Text)?,
    }))
}

#[async_trait]
impl Action for Sql {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        // MySQL has escapes and comments that Postgres's lexer would misread.
        let is_understood = self.target == Target::Postgres || !self.text.contains(['\\', '#', '!', '`']);
        if is_understood && sql::only_reads(&self.text) { Effect::None } else { Effect::ChangesData }
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let needs_rows = self.rows.is_some() || attempt.has_captures();
        let query = Query {
            text: &self.text,
            params: &self.params,
            role: self.role.as_deref(),
            claims: self.claims.as_ref(),
            max_rows: if needs_rows { ROW_LIMIT } else { ITEM_LIMIT },
            timeout: attempt.deadline.remaining(),
        };
        match sql::execute(test.stack, &self.target, query).await {
            Ok(rows) => check_rows(self, rows, needs_rows, attempt),
            Err(Error::Refused(refusal)) => check_refusal(self.error.as_ref(), &refusal, attempt),
            Err(Error::TimedOut(_)) => {
                attempt.fail(format!("the SQL did not finish in {}", attempt.deadline))
            }
            Err(error) => attempt.fail(error),
        }
        Ok(())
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

fn check_refusal(expected: Option<&Matcher>, refusal: &Refusal, attempt: &mut Attempt) {
    let Refusal { server, code, message, detail, hint } = refusal;
    match expected {
        Some(matcher) => {
            attempt.add_mismatches(matcher.check_as("SQLSTATE", &code.as_str().into()));
            attempt.capture_from(&serde_json::json!([]));
        }
        None => attempt.fail(format!("{server} refused it with SQLSTATE {code}")),
    }
    if let Some(problem) = attempt.problems.first_mut() {
        problem.message = format!("{}: {message}", problem.message);
        problem.help.extend([detail, hint].into_iter().flatten().cloned());
    }
}
