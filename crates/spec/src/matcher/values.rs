//! Converts parts of an HTTP message into values to match, and values into short text.

use std::io;

use serde_json::map::Entry;
use serde_json::{Map, Value};

use crate::text::shorten;

/// Headers as an object with lower-case names. The values of a repeated header are joined with `, `.
pub fn headers_value(headers: &http::HeaderMap) -> Value {
    let joined = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    headers.keys().map(|name| (name.as_str(), joined(name))).collect()
}

/// A query string or a form as an object of strings. A repeated name has an array.
pub(crate) fn query_value(query: &[u8]) -> Value {
    fields_value(url::form_urlencoded::parse(query).map(|(name, value)| (name.into(), value.into())))
}

/// Named values as an object. A repeated name has an array.
pub(crate) fn fields_value(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    let mut object = Map::new();
    for (name, value) in fields {
        match object.entry(name) {
            Entry::Vacant(slot) => drop(slot.insert(value)),
            Entry::Occupied(slot) => match slot.into_mut() {
                Value::Array(values) => values.push(value),
                first => *first = Value::Array(vec![first.take(), value]),
            },
        }
    }
    object.into()
}

/// A value as JSON on one short line, however large it is.
pub fn preview(value: &Value) -> String {
    const CHARACTERS: usize = 120;
    let mut start = io::Cursor::new([0; 4 * (CHARACTERS + 2)]);
    // Writing stops with an error once the buffer is full, and by then there is enough to show.
    let _ = serde_json::to_writer(&mut start, value);
    let length = usize::try_from(start.position()).unwrap_or_default();
    shorten(&String::from_utf8_lossy(&start.get_ref()[..length]), CHARACTERS).into_owned()
}
