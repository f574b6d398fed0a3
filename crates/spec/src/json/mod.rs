//! Parsing JSON that may be large.

mod budget;
mod compact;

use std::borrow::Cow;

use regex::bytes::{Captures, regex};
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

/// Half of a surrogate pair is valid JSON, and JavaScript writes one when it cuts a string. It becomes U+FFFD.
fn mend_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    if !regex!(r"(?i-u)\\ud[89a-f]").is_match(json) {
        return json.into();
    }
    let escape =
        regex!(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?<lone>\\ud[89a-f][0-9a-f]{2})");
    escape.replace_all(json, |found: &Captures<'_>| {
        found.name("lone").map_or(&found[0], |_| br"\ufffd").to_vec()
    })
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
