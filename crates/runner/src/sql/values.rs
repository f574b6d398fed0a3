//! Values that are sent to Postgres as whatever type it expects.

use bytes::BytesMut;
use serde_json::Value;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A user's parameter. It is sent as text, for Postgres to read as the type that it inferred.
#[derive(Debug)]
pub(super) struct Parameter<'a>(pub &'a Value);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull> {
        let Some(text) = literal(self.0, kind) else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn literal(value: &Value, kind: &Type) -> Option<String> {
    match (value, kind.kind()) {
        (Value::Null, _) => None,
        (Value::String(text), _) => Some(text.clone()),
        (_, Kind::Domain(base)) => literal(value, base),
        (Value::Array(items), Kind::Array(element)) => Some(array_literal(items, element)),
        _ => Some(value.to_string()),
    }
}

fn array_literal(items: &[Value], element: &Type) -> String {
    let holds_json = [Type::JSON, Type::JSONB].contains(element);
    let item = |item: &Value| match item {
        Value::Array(inner) if !holds_json => array_literal(inner, element),
        _ => match literal(item, element) {
            Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            None => "NULL".to_owned(),
        },
    };
    format!("{{{}}}", items.iter().map(item).collect::<Vec<_>>().join(","))
}

/// A value exactly as Postgres sent it, to be sent back.
#[derive(Debug)]
pub(super) struct Binary<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Binary<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Binary<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_becomes_an_array_only_where_one_is_wanted() {
        let list = json!([["a\"b", null], ["NULL", "c\\"]]);
        assert_eq!(literal(&list, &Type::TEXT_ARRAY).unwrap(), r#"{{"a\"b",NULL},{"NULL","c\\"}}"#);
        assert_eq!(literal(&list, &Type::JSONB).unwrap(), list.to_string());
        assert_eq!(literal(&json!([[1]]), &Type::JSONB_ARRAY).unwrap(), r#"{"[1]"}"#);
    }
}
