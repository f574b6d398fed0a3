//! Regular expressions as plain data.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// A compiled regular expression that compares and serialises as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Regex);

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Regex::new(text).map(Self).map_err(|error| {
            if let regex::Error::CompiledTooBig(limit) = error {
                return Invalid::new(format!(
                    "this regular expression compiles to more than {} MiB",
                    limit >> 20
                ))
                .help(
                    r"repeat less, or write `[0-9A-Za-z_]` for `\w`, which stands for every script's letters",
                );
            }
            // A syntax error draws the pattern above its reason; ours shows the file instead.
            let error = error.to_string();
            let reason = error.rsplit_once("error: ").map_or(error.as_str(), |(_, reason)| reason);
            Invalid::new(format!("not a regular expression: {reason}"))
        })
    }
}

impl TryFrom<String> for Pattern {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().to_owned()
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
