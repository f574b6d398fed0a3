//! Parsing JSON that may be large.

use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

use crate::limits::JSON_VALUES;

/// Parses a JSON body, which may start with a byte-order mark.
pub fn parse_json(body: &[u8]) -> serde_json::Result<Value> {
    parse_json_as(body)
}

/// Like [`parse_json`], into any type.
pub fn parse_json_as<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    // In memory, a value can take fifty times the room of its text.
    if json.len() > JSON_VALUES && separators(json) > JSON_VALUES {
        return Err(Error::custom(format_args!("it holds more than {JSON_VALUES} values and keys")));
    }
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
}

/// One stands before each value and key but the outermost, and in each empty list and object.
pub(crate) fn separators(json: &[u8]) -> usize {
    let (mut count, mut is_quoted, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => drop(bytes.next()),
            b'[' | b'{' | b',' | b':' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}
