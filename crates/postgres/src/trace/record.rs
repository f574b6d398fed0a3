//! Reads a row from its text, such as `(1,"a ""b""",)`.
//!
//! The trigger saves rows as text because that cannot fail, whereas a conversion to JSON runs the casts of
//! extensions inside the app's transaction.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{ChangedRow, VALUE_BYTES, clip};

#[derive(Debug, Deserialize)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Boolean,
    /// Its text is JSON, as that of most numbers is.
    Json,
    Text,
    /// It is computed when read, so a trigger does not see it.
    Virtual,
}

/// The row that was inserted (`new`), deleted (`old`) or updated (both).
pub(super) fn changed_row(columns: &[Column], old: Option<&str>, new: Option<&str>) -> ChangedRow {
    let (old, new) = (old.map(Fields::parse), new.map(Fields::parse));
    let is_cut = old.iter().chain(&new).any(|fields| fields.is_cut);
    let (before, row) = match new {
        Some(new) => (old, new),
        None => (None, old.unwrap_or_default()),
    };
    // After DDL the names may not be those that the row had.
    let is_same_table = row.values.len() == columns.len() || (row.is_cut && row.values.len() < columns.len());
    let mut changed = ChangedRow { values: Map::new(), before: Map::new(), is_cut };
    for (index, value) in row.values.iter().enumerate() {
        let unknown = Column { name: format!("#{}", index + 1), kind: Kind::Text, is_key: false };
        let column = if is_same_table { columns.get(index).unwrap_or(&unknown) } else { &unknown };
        let earlier = before.as_ref().and_then(|before| before.values.get(index)).filter(|old| *old != value);
        if let Some(earlier) = earlier {
            changed.before.insert(column.name.clone(), column.kind.value(earlier.as_deref()));
        }
        if column.kind != Kind::Virtual && (before.is_none() || earlier.is_some() || column.is_key) {
            changed.values.insert(column.name.clone(), column.kind.value(value.as_deref()));
        }
    }
    changed
}

impl Kind {
    fn value(self, text: Option<&str>) -> Value {
        let Some(text) = text.map(|text| clip(text, VALUE_BYTES)) else { return Value::Null };
        match self {
            Self::Boolean => (text == "t").into(),
            Self::Json => serde_json::from_str(&text).unwrap_or(Value::String(text)),
            Self::Text | Self::Virtual => text.into(),
        }
    }
}

#[derive(Default)]
struct Fields {
    values: Vec<Option<String>>,
    /// Whether the text ends before the row does.
    is_cut: bool,
}

impl Fields {
    fn parse(record: &str) -> Self {
        let (mut values, mut value, mut is_quoted) = (Vec::new(), None::<String>, false);
        let mut characters = record.chars().skip(1).peekable();
        while let Some(character) = characters.next() {
            match character {
                ',' if !is_quoted => values.push(value.take()),
                ')' if !is_quoted => {
                    values.push(value);
                    return Self { values, is_cut: false };
                }
                '"' if !is_quoted || characters.peek() != Some(&'"') => {
                    is_quoted = !is_quoted;
                    value.get_or_insert_default();
                }
                '"' | '\\' => value.get_or_insert_default().extend(characters.next()),
                _ => value.get_or_insert_default().push(character),
            }
        }
        // A cut value is kept only if it is long enough that it would have been clipped anyway.
        values.extend(
            value.filter(|start| start.len() > VALUE_BYTES).map(|start| Some(clip(&start, VALUE_BYTES))),
        );
        Self { values, is_cut: true }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn row(old: Option<&str>, new: Option<&str>) -> Value {
        let column = |name: &str, kind| Column { name: name.into(), kind, is_key: name == "id" };
        json!(changed_row(
            &[column("id", Kind::Json), column("a", Kind::Text), column("b", Kind::Boolean)],
            old,
            new
        ))
    }

    #[test]
    fn quotes_nulls_and_empty_text_are_told_apart() {
        let values = |record| row(None, Some(record))["values"].clone();
        assert_eq!(values(r#"(1,"x,""y"")\\",t)"#), json!({ "id": 1, "a": r#"x,"y")\"#, "b": true }));
        assert_eq!(values(r#"(NaN,"",)"#), json!({ "id": "NaN", "a": "", "b": null }));
        assert_eq!(values("(1,2)"), json!({ "#1": "1", "#2": "2" }));
    }

    proptest! {
        #[test]
        fn a_row_reads_back_and_a_cut_one_is_its_start(
            values in prop::collection::vec(prop::option::of("[a,()\"\\\\ ü]{0,4}"), 1..5),
            cut: prop::sample::Index,
        ) {
            let written = |text: &String| match text.trim_matches(['a', 'ü']) {
                "" if !text.is_empty() => text.clone(),
                _ => format!("\"{}\"", text.replace('"', "\"\"").replace('\\', "\\\\")),
            };
            let fields = values.iter().map(|value| value.as_ref().map(written).unwrap_or_default());
            let record = format!("({})", Vec::from_iter(fields).join(","));
            let whole = Fields::parse(&record);
            prop_assert_eq!((&whole.values, whole.is_cut), (&values, false));
            let start = Fields::parse(&record[..record.floor_char_boundary(cut.index(record.len()))]);
            prop_assert!(start.is_cut && values.starts_with(&start.values));
        }
    }

    #[test]
    fn an_update_has_its_key_and_what_changed() {
        let expected = json!({ "values": { "id": 1, "b": false }, "before": { "b": null }, "is_cut": false });
        assert_eq!(row(Some("(1,x,)"), Some("(1,x,f)")), expected);
    }

    #[test]
    fn a_row_that_was_cut_invents_no_value() {
        assert_eq!(row(Some("(1,\"x"), None), json!({ "values": { "id": 1 }, "before": {}, "is_cut": true }));
        let long = row(None, Some(&format!("(1,{}", "x".repeat(2 * VALUE_BYTES))));
        assert_eq!(long["values"]["a"], format!("{}…", "x".repeat(VALUE_BYTES)));
    }
}
