//! The database's part of a trace, as text.

use std::fmt::{self, Formatter};

use anstyle::Style;
use sandtest_spec::escape_controls;
use serde_json::Value;

use super::layout::{WIDTH, heading, line, omission};
use super::{BAD, FAINT, NOTICE};
use crate::{Change, ChangedRow, RowChanges, Statement, Trace};
use sandtest_spec::clip;
use sandtest_stack::trace::shorten_sql;

/// How many bytes of a statement are shown.
const SQL_WIDTH: usize = 240;
/// How many bytes of a parameter or a column are shown.
const VALUE_WIDTH: usize = 60;
/// How many tables are shown with their rows, and how many rows of each.
const MAX_TABLES: usize = 8;
const MAX_ROWS: usize = 3;
/// The width of the column of times.
const TIME_WIDTH: usize = "999.9ms".len();

pub(super) fn write_sql(f: &mut Formatter<'_>, trace: &Trace) -> fmt::Result {
    if trace.sql.is_empty() {
        return Ok(());
    }
    match trace.queries {
        Some(1) => heading(f, "SQL (1 query)")?,
        Some(queries) => heading(f, &format!("SQL ({queries} queries)"))?,
        None => heading(f, "SQL")?,
    }
    trace.sql.iter().try_for_each(|statement| write_statement(f, statement))?;
    omission(f, trace.omitted_sql, "other statement")
}

fn write_statement(f: &mut Formatter<'_>, statement: &Statement) -> fmt::Result {
    let Statement { sql, params, times, duration_ms, running, error, counted, connection } = statement;
    let (style, time) = match duration_ms {
        _ if error.is_some() => (BAD, "failed".to_owned()),
        Some(ms) if !running && *ms < 999.9 => (FAINT, format!("{ms:.1}ms")),
        Some(ms) if !running => (FAINT, format!("{:.1}s", ms / 1e3)),
        _ => (NOTICE, "running".to_owned()),
    };
    write!(f, "  {style}{time:>TIME_WIDTH$}{style:#}  ")?;
    connection.iter().try_for_each(|number| write!(f, "{NOTICE}[{number}]{NOTICE:#} "))?;
    if *times > 1 {
        let style = if *counted { NOTICE.bold() } else { FAINT };
        write!(f, "{style}{times} ×{style:#} ")?;
    }
    let style = if *counted { Style::new() } else { FAINT };
    write!(f, "{style}{}{style:#}", on_one_line(&shorten_sql(sql, SQL_WIDTH)))?;
    if !params.is_empty() {
        let shown = |(value, number): (&Option<String>, usize)| match value {
            Some(text) => format!("${number} = '{}'", clip(text, VALUE_WIDTH).replace('\'', "''")),
            None => format!("${number} = NULL"),
        };
        let list = params.iter().zip(1..).map(shown).collect::<Vec<_>>().join(", ");
        let which = if *times > 1 { "first: " } else { "" };
        write!(f, "  {FAINT}-- {which}{}{FAINT:#}", on_one_line(&clip(&list, SQL_WIDTH)))?;
    }
    writeln!(f)?;
    let Some(error) = error else { return Ok(()) };
    let message = format!("{} (SQLSTATE {})", clip(&error.message, WIDTH), error.code);
    let detail = error.detail.as_ref().map(|detail| clip(detail, WIDTH));
    [message]
        .iter()
        .chain(&detail)
        .try_for_each(|text| writeln!(f, "  {:TIME_WIDTH$}  {}", "", on_one_line(text)))
}

pub(super) fn write_rows(f: &mut Formatter<'_>, trace: &Trace) -> fmt::Result {
    if trace.rows.is_empty() {
        return Ok(());
    }
    heading(f, "Changed rows")?;
    for changes @ RowChanges { table, change, count, count_is_partial, rows, .. } in
        trace.rows.iter().take(MAX_TABLES)
    {
        let what = verb(*change);
        rows.iter().take(MAX_ROWS).try_for_each(|row| line(f, &changed_row(changes, row)))?;
        let more = count.saturating_sub(rows.len().min(MAX_ROWS) as u64);
        if more > 0 {
            let over = if *count_is_partial { "over " } else { "" };
            writeln!(f, "  {FAINT}… {over}{more} more {what} {}{FAINT:#}", on_one_line(table))?;
        }
    }
    let of_other_tables: u64 = trace.rows.iter().skip(MAX_TABLES).map(|changes| changes.count).sum();
    omission(f, trace.omitted_rows + of_other_tables, "other row")
}

fn verb(change: Change) -> &'static str {
    match change {
        Change::Inserted => "inserted into",
        Change::Updated => "updated in",
        Change::Deleted => "deleted from",
    }
}

pub(super) fn changed_row(RowChanges { table, change, cause, .. }: &RowChanges, row: &ChangedRow) -> String {
    let cause = cause.as_ref().map(|cause| format!(" by {cause}")).unwrap_or_default();
    format!("{} {table}{cause}: {}", verb(*change), columns(row))
}

fn columns(row: &ChangedRow) -> String {
    let shown = |value: &Value| match value {
        Value::String(text) => Value::from(clip(text, VALUE_WIDTH)).to_string(),
        other => clip(&other.to_string(), VALUE_WIDTH),
    };
    let column = |(name, value): (&String, &Value)| match row.before.get(name) {
        Some(before) => format!("{name} = {} → {}", shown(before), shown(value)),
        None => format!("{name} = {}", shown(value)),
    };
    let columns = row.values.iter().map(column).chain(row.is_cut.then(|| "…".to_owned()));
    on_one_line(&columns.collect::<Vec<_>>().join(", "))
}

pub(super) fn on_one_line(text: &str) -> String {
    escape_controls(text).replace('\n', "\\n")
}
