//! Writes test files.

pub(crate) mod checks;
pub(crate) mod from_openapi;
mod login;
pub(crate) mod smoke;

use regex::regex;
use serde_json::Value;

use crate::config::comment;

/// A step's keys, each with its value in YAML.
pub(crate) type Step = Vec<(&'static str, String)>;

struct Test {
    name: String,
    skip: Option<String>,
    steps: Vec<Step>,
}

/// The step's lines. Each but the first starts with `indent`.
pub(crate) fn step_yaml(step: &Step, indent: &str) -> String {
    Vec::from_iter(step.iter().map(|(key, value)| format!("{key}: {value}\n"))).join(indent)
}

fn file(heading: &[&str], tests: &[Test]) -> String {
    let test = |Test { name, skip, steps }: &Test| {
        let skip = skip.iter().map(|reason| format!("    skip: {}\n", quote(reason))).collect::<String>();
        let steps: String =
            steps.iter().map(|step| format!("      - {}", step_yaml(step, "        "))).collect();
        format!("  - name: {}\n{skip}    steps:\n{steps}", quote(name))
    };
    let heading: String = heading.iter().map(|line| comment(line)).collect();
    format!("{heading}tests:\n{}", Vec::from_iter(tests.iter().map(test)).join("\n"))
}

/// Text as YAML: bare if it is a plain phrase, else in quotes.
fn quote(text: &str) -> String {
    if regex!(r"^[A-Za-z]+( [A-Za-z0-9/][A-Za-z0-9/_.,{}%?=&-]*)+$").is_match(text) {
        text.to_owned()
    } else {
        in_quotes(text)
    }
}

fn in_quotes(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ if c.is_alphanumeric() => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Escapes `${`, so that nothing in `text` is read as a variable.
fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// A value to send, as YAML on one line.
fn flow(value: &Value) -> String {
    let word = |text: &str| {
        let is_word = regex!(r"^[A-Za-z][A-Za-z0-9_@.-]*$").is_match(text);
        let is_keyword = regex!(r"(?i)^(y|n|yes|no|on|off|true|false|null|nan|inf|infinity)$").is_match(text);
        if is_word && !is_keyword { text.to_owned() } else { in_quotes(&literal(text)) }
    };
    match value {
        Value::String(text) => word(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(fields) if fields.is_empty() => "{}".into(),
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(key, value)| format!("{}: {}", word(key), flow(value))).collect();
            format!("{{ {} }}", fields.join(", "))
        }
        plain => plain.to_string(),
    }
}
