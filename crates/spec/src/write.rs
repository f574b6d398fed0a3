//! Writes values into a test file, so that they are read back as they were.

use regex::regex;
use serde_json::Value;

/// Text as YAML: bare if it is a plain phrase, else in quotes.
pub fn quote(text: &str) -> String {
    if regex!(r"^[A-Za-z]+( [A-Za-z0-9/][A-Za-z0-9/_.,{}%?=&-]*)+$").is_match(text) {
        text.to_owned()
    } else {
        in_quotes(text)
    }
}

/// Text in double quotes, which reads the same in YAML and TOML.
pub fn in_quotes(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ if c.is_alphanumeric() => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Escapes `${`, so that nothing in `text` is read as a variable.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// A value to send, as YAML on one line.
pub fn flow(value: &Value) -> String {
    flow_with(value, literal)
}

/// Like [`flow`], but `${name}` stays a variable.
pub fn flow_with_variables(value: &Value) -> String {
    flow_with(value, str::to_owned)
}

fn flow_with(value: &Value, escape: fn(&str) -> String) -> String {
    let flow = |value: &Value| flow_with(value, escape);
    let word = |text: &str| {
        let is_word = regex!(r"^\$?[A-Za-z][A-Za-z0-9_@.-]*$").is_match(text);
        let is_keyword = regex!(r"(?i)^(y|n|yes|no|on|off|true|false|null|nan|inf|infinity)$").is_match(text);
        if is_word && !is_keyword { text.to_owned() } else { in_quotes(&escape(text)) }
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
