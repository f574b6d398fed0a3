//! What can be known in advance about a count that only rises, or a list or a text that only grows at its end.
//!
//! Both methods return `false` when they cannot tell, so that the caller keeps waiting.

use serde_json::Value;

use super::{Check, Comparison, Matcher, number};

impl Matcher {
    /// Whether it matches `value` now and however far that grows.
    pub fn always_matches(&self, value: &Value) -> bool {
        match (&*self.check, value) {
            (
                Check::Type(_)
                | Check::Contains(_)
                | Check::Regex(_)
                | Check::Compare(Comparison::Gt | Comparison::Gte, _),
                _,
            ) => self.matches(value),
            (Check::Len(length), Value::Array(items)) => length.always_matches(&items.len().into()),
            (Check::All(all), _) => all.iter().all(|matcher| matcher.always_matches(value)),
            (Check::In(choices), _) => choices.iter().any(|matcher| matcher.always_matches(value)),
            (Check::Not(other), _) => other.never_matches(value),
            _ => false,
        }
    }

    /// Whether it fails to match `value` now and however far that grows.
    pub fn never_matches(&self, value: &Value) -> bool {
        match (&*self.check, value) {
            (Check::Equal(Value::Number(expected)), Value::Number(count)) => {
                number::compare(count, expected).is_gt()
            }
            (Check::Compare(Comparison::Lt | Comparison::Lte, _), _) => !self.matches(value),
            (Check::Array(expected), Value::Array(items)) => {
                items.len() > expected.len()
                    || expected.iter().zip(items).any(|(matcher, item)| !matcher.matches(item))
            }
            (Check::Unordered(expected), Value::Array(items)) => items.len() > expected.len(),
            (Check::Len(length), Value::Array(items)) => length.never_matches(&items.len().into()),
            (Check::All(all), _) => all.iter().any(|matcher| matcher.never_matches(value)),
            (Check::Each(element), Value::Array(items)) => !items.iter().all(|item| element.matches(item)),
            (Check::In(choices), _) => choices.iter().all(|matcher| matcher.never_matches(value)),
            (Check::Not(other), _) => other.always_matches(value),
            _ => false,
        }
    }
}
