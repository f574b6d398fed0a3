//! Parsing JSON that may be large.

mod budget;
mod compact;

use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

pub use self::budget::{JsonBudget, OverBudget};
use crate::limits::JSON_VALUES;

/// Parses a JSON body, which may start with a byte-order mark.
///
/// An error for which [`is_data`](serde_json::Error::is_data) is true means that a limit was exceeded, not
/// that the JSON is invalid.
pub fn parse_json(body: &[u8]) -> serde_json::Result<Value> {
    JsonBudget::for_body(body.len()).parse(body)
}

/// Like [`parse_json`], into any type, with a limit on the number of values alone.
pub fn parse_json_as<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(check_size(json)?)
}

/// The text without its byte-order mark, unless it has too many values.
fn check_size(json: &[u8]) -> serde_json::Result<&[u8]> {
    if json.len() > JSON_VALUES && separators(json) > JSON_VALUES {
        return Err(Error::custom(format_args!("it holds more than {JSON_VALUES} values and keys")));
    }
    Ok(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
}

/// Counts separators, as an estimate of the number of values and keys. There is one before each of those but
/// the outermost, and one in each empty list and object.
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
