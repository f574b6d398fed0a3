//! Prepares the app's text for a trace: strips colour codes and shortens long values.

use sandtest_resource::trace::{ChangedRow, Operation, Statement};
use sandtest_spec::{clip, clip_json};
use serde_json::Value;

/// How many bytes of a line are kept.
pub(super) const LINE_BYTES: usize = 2000;
/// How many of a statement's parameters are kept.
const PARAMETERS: usize = 50;

pub(super) fn line(text: &str) -> String {
    clip(&plain(text), LINE_BYTES)
}

pub(super) fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

pub(super) fn statement(statement: &mut Statement) {
    statement.sql = shorten_sql(&plain(&statement.sql), LINE_BYTES);
    statement.params.truncate(PARAMETERS);
    let error =
        statement.error.iter_mut().flat_map(|error| error.detail.iter_mut().chain([&mut error.message]));
    for text in statement.params.iter_mut().flatten().chain(error) {
        *text = line(text);
    }
}

pub(super) fn operation(Operation { text, outcome, .. }: &mut Operation) {
    (*text, *outcome) = (line(text), line(outcome));
}

pub(super) fn row(row: &mut ChangedRow) {
    for value in row.values.values_mut().chain(row.before.values_mut()) {
        *value = clip_json(&plain_value(value));
    }
}

fn plain_value(value: &Value) -> Value {
    match value {
        Value::String(text) => plain(text).into(),
        Value::Array(items) => items.iter().map(plain_value).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (plain(key), plain_value(value))).collect(),
        _ => value.clone(),
    }
}

/// Shortens SQL to about `limit` bytes. An ORM's list of columns is cut first, since the rest of the
/// statement is more informative.
pub fn shorten_sql(sql: &str, limit: usize) -> String {
    const COLUMNS: usize = 50;
    let lower = sql.to_ascii_lowercase();
    match lower.find(" from ") {
        Some(from) if sql.len() > limit && from > COLUMNS && lower.starts_with("select ") => {
            clip(&(clip(&sql[..from], COLUMNS) + &sql[from..]), limit)
        }
        _ => clip(sql, limit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_sql_keeps_its_table_and_condition() {
        let sql = format!("SELECT {} FROM t WHERE id = 1", ["t.column"; 40].join(", "));
        assert!(shorten_sql(&sql, 100).ends_with("… FROM t WHERE id = 1"));
        assert_eq!(shorten_sql(&sql, 1000), sql);
    }
}
