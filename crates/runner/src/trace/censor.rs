//! Makes the app's text fit for a trace: no colour codes, nothing confidential, and not too long.

use std::cmp::Reverse;

use sandtest_stack::Stack;
use sandtest_stack::database::{ChangedRow, Statement};
use serde_json::Value;

use crate::Result;
use crate::observed::{clip, shorten};

/// How many bytes of a line are kept.
pub(super) const LINE_BYTES: usize = 2000;
/// How many of a statement's parameters are kept.
const PARAMETERS: usize = 50;
/// How much of a hidden value's start gives it away, where a text was cut in the middle of it.
const TELLING: usize = 4;

#[derive(Default)]
pub(crate) struct Censor {
    /// What to find and what to put there, the longest first.
    hidden: Vec<(String, String)>,
}

impl Censor {
    pub async fn of(stack: &Stack) -> Result<Self> {
        Ok(Self::new(&stack.confidential().await?))
    }

    /// Hides each value behind its name, also as SQL and URLs spell it.
    fn new(confidential: &[(String, String)]) -> Self {
        let spellings = |(name, value): &(String, String)| {
            let in_url = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
            [value.clone(), value.replace('\'', "''"), in_url].map(|spelling| (spelling, format!("[{name}]")))
        };
        let mut hidden: Vec<_> = confidential.iter().flat_map(spellings).collect();
        hidden.sort_by_key(|pair| (Reverse(pair.0.len()), pair.clone()));
        hidden.dedup();
        Self { hidden }
    }

    pub fn line(&self, text: &str) -> String {
        clip(&self.text(text), LINE_BYTES)
    }

    pub fn text(&self, text: &str) -> String {
        let mut text = anstream::adapter::strip_str(text).to_string();
        for (value, name) in &self.hidden {
            text = text.replace(value, name);
            let Some(kept) = text.strip_suffix('…') else { continue };
            let mut starts = (TELLING..value.len()).rev().filter_map(|length| value.get(..length));
            if let Some(before) = starts.find_map(|start| kept.strip_suffix(start)) {
                text = format!("{before}{name}…");
            }
        }
        text
    }

    /// For a stub to paste, which should still match.
    pub fn wildcarded(&self, stub: &str) -> String {
        self.hidden.iter().fold(stub.to_owned(), |stub, (value, _)| stub.replace(value, "*"))
    }

    pub fn statement(&self, statement: &mut Statement) {
        statement.sql = fit_sql(&self.text(&statement.sql), LINE_BYTES);
        statement.params.truncate(PARAMETERS);
        let error =
            statement.error.iter_mut().flat_map(|error| error.detail.iter_mut().chain([&mut error.message]));
        for text in statement.params.iter_mut().flatten().chain(error) {
            *text = self.line(text);
        }
    }

    pub fn row(&self, row: &mut ChangedRow) {
        for value in row.values.values_mut().chain(row.before.values_mut()) {
            *value = shorten(&self.value(value));
        }
    }

    fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| (self.text(key), self.value(value))).collect()
            }
            _ => value.clone(),
        }
    }
}

/// Shortens SQL to about `limit` bytes. An ORM's list of columns goes first, since what follows it says more.
pub(crate) fn fit_sql(sql: &str, limit: usize) -> String {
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
    fn a_value_is_hidden_however_it_is_spelt_coloured_or_cut() {
        let censor = Censor::new(&[("KEY".into(), "it's/a-key".into())]);
        for (text, clean) in [
            ("a it's/\x1b[1ma-key\x1b[0m b", "a [KEY] b"),
            ("'it''s/a-key' ?k=it%27s%2Fa-key", "'[KEY]' ?k=[KEY]"),
            ("a it's/a…", "a [KEY]…"),
            ("it's/a", "it's/a"),
        ] {
            assert_eq!(censor.text(text), clean);
        }
    }

    #[test]
    fn long_sql_keeps_its_table_and_condition() {
        let sql = format!("SELECT {} FROM t WHERE id = 1", ["t.column"; 40].join(", "));
        assert!(fit_sql(&sql, 100).ends_with("… FROM t WHERE id = 1"));
        assert_eq!(fit_sql(&sql, 1000), sql);
    }
}
