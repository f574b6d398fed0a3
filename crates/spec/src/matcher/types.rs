//! `$type` and `$schema`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::number;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Type {
    Null,
    Boolean,
    Number,
    Integer,
    String,
    Array,
    Object,
    Uuid,
    Datetime,
}

impl Type {
    pub const NAMES: &[(&str, Self)] = &[
        ("null", Self::Null),
        ("boolean", Self::Boolean),
        ("number", Self::Number),
        ("integer", Self::Integer),
        ("string", Self::String),
        ("array", Self::Array),
        ("object", Self::Object),
        ("uuid", Self::Uuid),
        ("datetime", Self::Datetime),
    ];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Integer => "an integer",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
            Self::Uuid => "a uuid",
            Self::Datetime => "a datetime",
        }
    }

    pub fn includes(self, value: &Value) -> bool {
        match self {
            Self::Null => value.is_null(),
            Self::Boolean => value.is_boolean(),
            Self::Number => value.is_number(),
            Self::Integer => value.as_number().is_some_and(number::is_integer),
            Self::String => value.is_string(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
            Self::Uuid => value.as_str().is_some_and(is_uuid),
            Self::Datetime => value.as_str().is_some_and(is_datetime),
        }
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// RFC 3339, except that the offset may be missing, as it is from Postgres's `timestamp`.
fn is_datetime(text: &str) -> bool {
    let Some((local, rest)) = text.split_at_checked(19) else { return false };
    let offset = match rest.strip_prefix('.') {
        Some(fraction) if fraction.starts_with(|c: char| c.is_ascii_digit()) => {
            fraction.trim_start_matches(|c: char| c.is_ascii_digit())
        }
        _ => rest,
    };
    let has_offset = |rest: &str| {
        rest.len() == 5 && rest.get(2..3) == Some(":") && rest.parse::<jiff::civil::Time>().is_ok()
    };
    matches!(local.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, _])
        && local.parse::<jiff::civil::DateTime>().is_ok()
        && (matches!(offset, "" | "Z" | "z") || offset.strip_prefix(['+', '-']).is_some_and(has_offset))
}

/// A time without an offset is taken for UTC, which is a sandbox's time zone.
pub(super) fn parse_time(text: &str) -> Option<jiff::Timestamp> {
    is_datetime(text).then(|| text.parse().or_else(|_| format!("{text}Z").parse()).ok())?
}

/// A compiled JSON Schema that serialises as its JSON. It can fetch nothing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub(super) struct Schema {
    json: Value,
    pub validator: jsonschema::Validator,
}

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let options = jsonschema::options().should_validate_formats(true).should_ignore_unknown_formats(true);
        let validator = options.build(&json).map_err(|error| format!("not a JSON Schema: {error}"))?;
        Ok(Self { json, validator })
    }
}

impl From<Schema> for Value {
    fn from(schema: Schema) -> Self {
        schema.json
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json.fmt(f)
    }
}
