//! Refuses a translated schema that would take all stack or memory to use.

use std::collections::{HashMap, HashSet};

use sandtest_logging::LogIgnored;
use serde_json::Value;

use super::translate::{WITH_LIST, WITH_MAP, WITH_ONE};
use crate::Invalid;
use crate::limits::{OPENAPI_CHAIN, PATTERN_MIB};
use crate::pattern::PatternBudget;

/// Keywords whose schemas apply to the value itself, and not a part of it.
const IN_PLACE: [&str; 8] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"];

/// Checks the reference chains and patterns of a schema. The error has the index of the definition at fault.
pub(super) fn check(translated: &Value) -> Result<(), (usize, Invalid)> {
    let definitions =
        Vec::from_iter(translated["$defs"].as_object().into_iter().flat_map(|all| all.values()));
    let mut chains = Chains { definitions: &definitions, lengths: HashMap::new() };
    let mut patterns = Patterns { budget: PatternBudget::of(PATTERN_MIB), seen: HashSet::new() };
    for (number, definition) in definitions.iter().enumerate() {
        if chains.longest_from(number, 0) > OPENAPI_CHAIN {
            let problem = format!("this schema leads through more than {OPENAPI_CHAIN} others for one value");
            return Err((number, Invalid::new(problem)));
        }
        patterns.count(definition).map_err(|invalid| (number, invalid))?;
    }
    Ok(())
}

/// The schemas directly inside `schema`, each with its keyword.
fn parts(schema: &Value) -> Vec<(&str, &Value)> {
    let mut parts = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let is_in = |list: &str| list.split(' ').any(|known| known == keyword);
        let inner = match value {
            Value::Array(items) if is_in(WITH_LIST) => items.iter().collect(),
            Value::Object(entries) if is_in(WITH_MAP) => entries.values().collect(),
            _ if is_in(WITH_ONE) => vec![value],
            _ => Vec::new(),
        };
        parts.extend(inner.into_iter().map(|part| (keyword.as_str(), part)));
    }
    parts
}

struct Chains<'a> {
    definitions: &'a [&'a Value],
    lengths: HashMap<usize, usize>,
}

impl Chains<'_> {
    /// The length of the longest chain of references from the definition `number`, which was reached through
    /// `passed` references.
    fn longest_from(&mut self, number: usize, passed: usize) -> usize {
        if let Some(&length) = self.lengths.get(&number) {
            return length;
        }
        // Recording 0 first ends the recursion in a cycle.
        self.lengths.insert(number, 0);
        let mut waiting = Vec::new();
        if passed <= OPENAPI_CHAIN {
            waiting.extend(self.definitions.get(number).copied());
        }
        let mut longest = 0;
        while let Some(schema) = waiting.pop() {
            if let Some(next) = schema["$ref"].as_str().and_then(|to| to.rsplit('/').next()?.parse().ok()) {
                longest = longest.max(1 + self.longest_from(next, passed + 1));
            }
            let in_place = parts(schema).into_iter().filter(|(keyword, _)| IN_PLACE.contains(keyword));
            waiting.extend(in_place.map(|(_, part)| part));
        }
        self.lengths.insert(number, longest);
        longest
    }
}

struct Patterns<'a> {
    budget: PatternBudget,
    seen: HashSet<&'a str>,
}

impl<'a> Patterns<'a> {
    fn count(&mut self, schema: &'a Value) -> Result<(), Invalid> {
        let of_names = schema["patternProperties"].as_object().into_iter().flat_map(|all| all.keys());
        for pattern in of_names.map(String::as_str).chain(schema["pattern"].as_str()) {
            if self.seen.insert(pattern) {
                // In JSON Schema, `\w` and `\d` are ASCII. A pattern that this engine cannot parse is left to
                // the validator.
                let ascii = pattern.replace(r"\w", "[0-9A-Za-z_]").replace(r"\d", "[0-9]");
                self.budget.spend(|| ascii.parse()).log_ignored();
                self.budget.check()?;
            }
        }
        parts(schema).into_iter().try_for_each(|(_, part)| self.count(part))
    }
}
