//! Regular expressions as plain data.

use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use regex_automata::meta::{BuildError, Regex};
use serde::{Deserialize, Serialize};

use crate::Invalid;

const SIZE_ADVICE: &str =
    r"repeat less, or write `[0-9A-Za-z_]` for `\w`, which stands for every script's letters";

/// A compiled regular expression that compares and serialises as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// The engine behind the crate `regex`. It is used directly, because only it reports its memory use.
    compiled: Regex,
}

impl Pattern {
    /// What it was compiled from.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it matches anywhere in `text`.
    pub fn is_match(&self, text: &str) -> bool {
        self.compiled.is_match(text)
    }

    /// Whether it has a group that captures.
    pub fn has_group(&self) -> bool {
        self.compiled.captures_len() > 1
    }

    /// What the first group takes of the first match.
    pub fn first_group<'t>(&self, text: &'t str) -> Option<&'t str> {
        let mut groups = self.compiled.create_captures();
        self.compiled.captures(text, &mut groups);
        text.get(groups.get_group(1)?.range())
    }
}

/// How much a set of regular expressions may take together, once compiled.
pub struct PatternBudget {
    mebibytes: usize,
    used: Cell<usize>,
}

impl PatternBudget {
    /// A budget of so many mebibytes.
    pub fn of(mebibytes: usize) -> Self {
        Self { mebibytes, used: Cell::new(0) }
    }

    /// Calls `compile`, and charges the pattern's memory to the budget. If the budget is already spent, fails
    /// without compiling.
    pub(crate) fn spend(
        &self,
        compile: impl FnOnce() -> Result<Pattern, Invalid>,
    ) -> Result<Pattern, Invalid> {
        self.check()?;
        let pattern = compile()?;
        self.used.update(|used| used + pattern.compiled.memory_usage());
        self.check().map(|()| pattern)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.used.get() >> 20 < self.mebibytes {
            return Ok(());
        }
        let problem = format!("by here, regular expressions compile to more than {} MiB", self.mebibytes);
        Err(Invalid::new(problem).help(SIZE_ADVICE))
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self { compiled: Regex::new(text).map_err(|error| explain(&error))?, text: text.to_owned() })
    }
}

fn explain(error: &BuildError) -> Invalid {
    if let Some(limit) = error.size_limit() {
        let problem = format!("this regular expression compiles to more than {} MiB", limit >> 20);
        return Invalid::new(problem).help(SIZE_ADVICE);
    }
    // A syntax error shows the pattern above its reason. Only the reason is kept, because the diagnostic
    // shows the file.
    let error = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
    let reason = error.rsplit_once("error: ").map_or(error.as_str(), |(_, reason)| reason);
    Invalid::new(format!("not a regular expression: {reason}"))
}

impl TryFrom<String> for Pattern {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
