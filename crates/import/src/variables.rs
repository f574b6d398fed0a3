//! Turns `{{variables}}` into a test file's, and credentials into variables without a value.

use indexmap::{IndexMap, IndexSet};
use regex::{Captures, Regex, regex};
use sandtest_spec::write::literal;
use serde_json::{Value, json};

/// How often a variable's value is searched for further ones.
const MAX_DEPTH: usize = 8;
/// A value that is longer once those are in place needs filling in.
const VALUE_BYTES: usize = 64 << 10;

/// The variables of one test file.
pub(crate) struct Variables<'a> {
    /// Those that the source defines.
    defined: Option<&'a IndexMap<String, String>>,
    /// The name that stands for each credential.
    credentials: IndexMap<String, String>,
    /// Those that are used, with their values if those can be copied.
    pub used: IndexMap<String, Option<String>>,
    /// What the current test must compute with `let`.
    pub computed: serde_json::Map<String, Value>,
    /// What it uses that has no counterpart.
    pub unknown: IndexSet<String>,
}

impl<'a> Variables<'a> {
    pub fn new(defined: Option<&'a IndexMap<String, String>>) -> Self {
        let (credentials, used, computed, unknown) = Default::default();
        Self { defined, credentials, used, computed, unknown }
    }

    /// The value of the header, parameter or field `name`, for a test file.
    pub fn field(&mut self, name: &str, value: &str) -> String {
        if !is_credential(name) || value.is_empty() || value.contains("{{") {
            return self.text(value);
        }
        match regex!("(?i)^(bearer|basic|token|digest) (.+)").captures(value) {
            Some(found) => format!("{} {}", &found[1], self.credential("token", &found[2])),
            None => self.credential(name, value),
        }
    }

    /// Any text, for a test file. It may be a URL, a form or JSON.
    pub fn text(&mut self, text: &str) -> String {
        let parts = regex!(
            r#"(?x)\{\{\s*(?<variable>[^{}]+?)\s*\}\}
            | (?<jwt>eyJ[\w-]+\.[\w-]+\.[\w-]*)
            | (?<before>"(?<field>[\w.-]+)"\s*:\s*")(?<value>(?:[^"\\{]|\\.|\{[^{"])+)"
            | (?<start>(?:^|[?&])(?<parameter>[\w.\[\]-]+)=)(?<given>[^&\#{\s]+)"#
        );
        let has_variables = self.defined.is_some();
        parts
            .replace_all(&literal(text), |found: &Captures<'_>| match found {
                _ if let Some(name) = found.name("variable")
                    && has_variables =>
                {
                    self.variable(name.as_str())
                }
                _ if let Some(name) = found.name("field")
                    && is_credential(name.as_str()) =>
                {
                    format!("{}{}\"", &found["before"], self.credential(name.as_str(), &found["value"]))
                }
                _ if let Some(name) = found.name("parameter")
                    && is_credential(name.as_str()) =>
                {
                    format!("{}{}", &found["start"], self.credential(name.as_str(), &found["given"]))
                }
                _ => jwt()
                    .replace_all(&found[0], |it: &Captures<'_>| self.credential("token", &it[0]))
                    .into_owned(),
            })
            .into_owned()
    }

    /// `url` with the value of the variable that it starts with, if that is known.
    pub fn expand_start(&self, url: &str) -> String {
        let expand = |found: &Captures<'_>| self.value(&found[1]).unwrap_or_else(|| found[0].into());
        regex!(r"^\{\{\s*([^{}]+?)\s*\}\}").replace(url.trim(), expand).into_owned()
    }

    fn variable(&mut self, name: &str) -> String {
        let own = own_name(name);
        let computed = match name {
            "$guid" | "$uuid" | "$randomUUID" | "$random.uuid" => json!({ "$uuid": true }),
            "$timestamp" => json!({ "$now": { "format": "unix" } }),
            "$isoTimestamp" => json!({ "$now": "+0s" }),
            _ => {
                if name.starts_with('$') || name.contains(".response.") {
                    self.unknown.insert(name.to_owned());
                }
                let value = self
                    .value(name)
                    .filter(|it| !is_credential(name) && !it.contains("{{") && !jwt().is_match(it));
                self.used.insert(own.clone(), value);
                return format!("${{{own}}}");
            }
        };
        self.computed.insert(own.clone(), computed);
        format!("${{{own}}}")
    }

    fn value(&self, name: &str) -> Option<String> {
        let defined = self.defined?;
        let mut value = defined.get(name).filter(|value| !value.is_empty())?.clone();
        for _ in 0..MAX_DEPTH {
            let inner =
                regex!(r"\{\{\s*([^{}]+?)\s*\}\}").captures(&value).filter(|found| !is_credential(&found[1]));
            let Some((whole, own)) =
                inner.and_then(|found| Some((found[0].to_owned(), defined.get(&found[1])?)))
            else {
                break;
            };
            value = value.replacen(&whole, own, 1);
        }
        (value.len() <= VALUE_BYTES).then_some(value)
    }

    /// Equal values share a variable.
    fn credential(&mut self, name: &str, value: &str) -> String {
        let base = own_name(name).to_lowercase();
        let name = self.credentials.entry(value.to_owned()).or_insert_with(|| {
            let is_free = |name: &String| {
                !self.used.contains_key(name) && self.defined.is_none_or(|it| !it.contains_key(name))
            };
            let numbered = (2..=u32::MAX).map(|number| format!("{base}_{number}"));
            [base.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default()
        });
        self.used.insert(name.clone(), None);
        format!("${{{name}}}")
    }
}

fn jwt() -> &'static Regex {
    regex!(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")
}

fn is_credential(name: &str) -> bool {
    regex!(r"(?i)passw|secret|token|(api|access|private|subscription)[-_ ]?key|authoriz|cookie|session|signature|credential|(^|[-_])(key|auth|pwd|pass|jwt|sig)$").is_match(name)
}

fn own_name(name: &str) -> String {
    let name = regex!(r"[^A-Za-z0-9]+").replace_all(name, "_");
    Some(name.trim_matches('_')).filter(|name| !name.is_empty()).unwrap_or("value").to_owned()
}
