//! Counts the memory that JSON values take, which can be fifty times the size of their text.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::de::DeserializeSeed;
use serde_json::Value;

use super::check_size;
use super::compact::Compact;
use crate::limits::{JSON_BODY_MIB, JSON_LIST_MIB};

/// A step holds a body as bytes and as text, and may copy the text to match it.
const TEXT_COPIES: usize = 3;
/// Objects with up to this many keys are allocated at their exact size. Copying a larger one would cost too
/// much.
pub(super) const MAX_EXACT_KEYS: usize = 1024;

/// How much memory some JSON values may take together.
#[derive(Debug)]
pub struct JsonBudget {
    mebibytes: usize,
    spent: AtomicUsize,
}

/// The error when a [`JsonBudget`] is used up.
#[derive(Debug)]
pub struct OverBudget(usize);

impl fmt::Display for OverBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it takes more than the limit of {} MiB of memory", self.0)
    }
}

impl JsonBudget {
    /// For one body or output of this many bytes.
    pub fn for_body(bytes: usize) -> Self {
        Self { mebibytes: JSON_BODY_MIB, spent: (TEXT_COPIES * bytes).into() }
    }

    /// For all the events, rows or calls of a step.
    pub fn for_list() -> Self {
        Self { mebibytes: JSON_LIST_MIB, spent: 0.into() }
    }

    /// Parses like [`parse_json`](super::parse_json), and stops as soon as the budget is used up.
    pub fn parse(&self, json: &[u8]) -> serde_json::Result<Value> {
        let json = super::mend_surrogates(check_size(json)?);
        let mut parser = serde_json::Deserializer::from_slice(&json);
        let value = Compact(self).deserialize(&mut parser)?;
        parser.end().map(|()| value)
    }

    /// Counts a value that exists already, or a copy that is about to be made.
    pub fn add(&self, value: &Value) -> Result<(), OverBudget> {
        self.add_shallow(value)?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.add(item)),
            Value::Object(fields) => fields
                .iter()
                .enumerate()
                .try_for_each(|(index, (key, item))| self.add_key(index, key).and_then(|()| self.add(item))),
            _ => Ok(()),
        }
    }

    /// Counts a value without its keys and the values inside it.
    pub(super) fn add_shallow(&self, value: &Value) -> Result<(), OverBudget> {
        const LIST_HEADER: usize = 16;
        const SMALLEST_HASH_TABLE: usize = 72;
        let heap = match value {
            Value::Null | Value::Bool(_) => 0,
            Value::Number(number) => allocation(number.as_str().len()),
            Value::String(text) => allocation(text.len()),
            Value::Array(_) => LIST_HEADER,
            Value::Object(_) => SMALLEST_HASH_TABLE,
        };
        self.spend(size_of::<Value>() + heap)
    }

    /// Counts the key at `index` of an object.
    pub(super) fn add_key(&self, index: usize, key: &str) -> Result<(), OverBudget> {
        const ENTRY: usize = size_of::<String>() + size_of::<u64>();
        const TABLE_SLOTS: usize = 24;
        let growth = match index {
            0..3 => 0,
            3..MAX_EXACT_KEYS => TABLE_SLOTS,
            // An object of this size grows by doubling.
            _ => 2 * TABLE_SLOTS + ENTRY + size_of::<Value>(),
        };
        self.spend(ENTRY + allocation(key.len()) + growth)
    }

    fn spend(&self, bytes: usize) -> Result<(), OverBudget> {
        if self.spent.fetch_add(bytes, Relaxed) + bytes > self.mebibytes << 20 {
            return Err(OverBudget(self.mebibytes));
        }
        Ok(())
    }
}

/// The memory that `malloc` uses for an allocation of this many bytes.
fn allocation(bytes: usize) -> usize {
    (bytes + 8).next_multiple_of(16).max(32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_as_serde_json_does_and_counts_what_a_copy_would() {
        let wide =
            Vec::from_iter((0..2 * MAX_EXACT_KEYS).map(|key| format!(r#""{key}": [{key}]"#))).join(",");
        let mixed =
            r#"[0, -0, -7, 1.50, 1e400, 123456789012345678901234567890, "a\n", null, true, {}, [[]]]"#;
        for text in [mixed, r#"{"b": 1, "a": {"c": []}}"#, "2.5", &format!("{{{wide}}}")] {
            let (parsing, copying) = (JsonBudget::for_list(), JsonBudget::for_list());
            let value = parsing.parse(text.as_bytes()).unwrap();
            assert_eq!(value.to_string(), serde_json::from_str::<Value>(text).unwrap().to_string());
            copying.add(&value).unwrap();
            assert_eq!(parsing.spent.into_inner(), copying.spent.into_inner());
        }
        let repeated = JsonBudget::for_list().parse(br#"{"a": 1, "b": 2, "a": 3}"#).unwrap();
        assert_eq!(repeated.to_string(), r#"{"a":3,"b":2}"#);
    }

    #[test]
    fn being_over_the_budget_differs_from_being_no_json() {
        let budget = JsonBudget { mebibytes: 1, spent: 0.into() };
        for text in ["", "[1,", "{1: 2}", "1 2", "[DONE]"] {
            assert!(!budget.parse(text.as_bytes()).unwrap_err().is_data(), "{text}");
        }
        let error = budget.parse(format!("[{}0]", "{},".repeat(10_000)).as_bytes()).unwrap_err();
        assert!(error.is_data() && error.to_string().contains("the limit of 1 MiB"), "{error}");
    }
}
