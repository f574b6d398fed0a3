//! Which of the stack's variables a process gets.

use std::collections::BTreeMap;

use regex::{RegexSet, RegexSetBuilder};
use sandtest_stack::Variables;
use serde::Deserialize;

use crate::rpc::{Error, Result};

const CORE: [&str; 11] =
    ["HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER"];
const SECRET_WORDS: [&str; 3] = ["KEY", "SECRET", "TOKEN"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EnvPolicy {
    inherit: Inherit,
    ignore_default_excludes: bool,
    exclude: Vec<String>,
    set: BTreeMap<String, String>,
    include_only: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Inherit {
    All,
    Core,
    None,
}

impl EnvPolicy {
    pub fn apply(self, stack: &Variables) -> Result<BTreeMap<String, String>> {
        let (excluded, only) = (Patterns::new(&self.exclude)?, Patterns::new(&self.include_only)?);
        let is_inherited = |name: &str| {
            let is_offered = match self.inherit {
                Inherit::All => true,
                Inherit::Core => CORE.contains(&name),
                Inherit::None => false,
            };
            let looks_secret = || SECRET_WORDS.iter().any(|word| name.to_ascii_uppercase().contains(word));
            is_offered && (self.ignore_default_excludes || !looks_secret()) && !excluded.matches(name)
        };
        let inherited = stack.clone().into_iter().filter(|(name, _)| is_inherited(name));
        Ok(inherited
            .chain(self.set)
            .filter(|(name, _)| self.include_only.is_empty() || only.matches(name))
            .collect())
    }
}

/// Patterns in which only `*` and `?` are special, and case is ignored.
struct Patterns(RegexSet);

impl Patterns {
    fn new(patterns: &[String]) -> Result<Self> {
        let expression = |pattern: &String| {
            let parts = pattern.chars().map(|character| match character {
                '*' => ".*".to_owned(),
                '?' => ".".to_owned(),
                plain => regex::escape(&plain.to_string()),
            });
            format!("^{}$", parts.collect::<String>())
        };
        let set = RegexSetBuilder::new(patterns.iter().map(expression)).case_insensitive(true).build();
        set.map(Self)
            .map_err(|error| Error::invalid(format_args!("cannot use the patterns of envPolicy: {error}")))
    }

    fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn names(inherit: &str, ignore_default_excludes: bool, exclude: &[&str]) -> Vec<String> {
        let policy = json!({
            "inherit": inherit, "ignoreDefaultExcludes": ignore_default_excludes,
            "exclude": exclude, "set": {}, "includeOnly": [],
        });
        let stack = ["PATH", "api_key", "A.B", "AXB"].map(|name| (name.to_owned(), String::new())).into();
        serde_json::from_value::<EnvPolicy>(policy).unwrap().apply(&stack).unwrap().into_keys().collect()
    }

    #[test]
    fn each_filter_drops_only_its_own() {
        assert_eq!(names("all", true, &[]), ["A.B", "AXB", "PATH", "api_key"]);
        assert_eq!(names("all", false, &["a.b", "[p]ath"]), ["AXB", "PATH"]);
        assert_eq!(names("core", true, &[]), ["PATH"]);
    }
}
