//! An `expect` for a response, which holds in another run too.

use regex::regex;
use sandtest_spec::write::flow;
use sandtest_spec::{Redactor, parse_json};
use serde_json::{Value, json};

/// A longer list or text is checked only for its type, to keep the test readable.
const MAX_ITEMS: usize = 10;
const TEXT_BYTES: usize = 200;
/// The same for a whole body, as YAML.
const BODY_BYTES: usize = 4000;

pub(super) fn expectation(status: u16, body: Option<&str>) -> Value {
    let mut expect = json!({ "status": status });
    let body = Redactor::current().text(body.unwrap_or_default()).into_owned();
    if let Ok(json) = parse_json(body.as_bytes()) {
        let matcher = generalise("", &json);
        expect["json"] = if flow(&matcher).len() <= BODY_BYTES { matcher } else { type_of(&json) };
    } else if !body.is_empty() && !may_vary(&body) {
        expect["body"] = body.into();
    }
    expect
}

/// A matcher for the `value` of `key` that holds in another run too.
fn generalise(key: &str, value: &Value) -> Value {
    let id_or_time = regex!(
        r"^_?(id|ids|uuid|pk|iat|exp|nbf|created|updated|modified|date|time|now|uptime)$|[_-](id|ids|at|ms|time|date)$|[a-z](I[dD]s?|At|Ms|Time|Date)$|(?i:token|secret|nonce|timestamp|expir|duration|elapsed)"
    );
    match value {
        Value::Object(fields) => {
            let escape = |key: &str| if key.starts_with('$') { format!("${key}") } else { key.to_owned() };
            if fields.keys().any(|key| may_vary(key)) {
                return type_of(value);
            }
            fields.iter().map(|(key, value)| (escape(key), generalise(key, value))).collect()
        }
        Value::Array(items) if items.len() <= MAX_ITEMS => {
            items.iter().map(|item| generalise(key, item)).collect()
        }
        Value::Array(_) => type_of(value),
        Value::String(text) if may_vary(text) => type_of(value),
        Value::String(_) | Value::Number(_) if id_or_time.is_match(key) => type_of(value),
        _ => value.clone(),
    }
}

/// Whether `text` is long, or has a date, a random-looking word or a redacted credential.
fn may_vary(text: &str) -> bool {
    let is_random = |word: &str| word.contains(|it: char| it.is_ascii_digit());
    text.len() > TEXT_BYTES
        || regex!(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|\[[A-Z_][A-Z0-9_]*\]").is_match(text)
        || regex!(r"[\w-]{16,}|\d{10}").find_iter(text).any(|word| is_random(word.as_str()))
}

fn type_of(value: &Value) -> Value {
    let name = match value {
        Value::String(text) if regex!(r"(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$").is_match(text) => {
            "uuid"
        }
        Value::String(text)
            if text.contains('T')
                && text.parse::<jiff::Timestamp>().is_ok()
                && regex!(r":\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$").is_match(text) =>
        {
            "datetime"
        }
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    json!({ "$type": name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_times_become_types_and_the_rest_stays() {
        let body = json!({
            "id": 7, "userId": "u1", "paid": true, "$ref": "a", "tags": [{ "name": "x", "created_at": 1_900_000_000 }],
            "key": "64564277-8044-4ca7-8c2c-afdcd2ff85d0", "due": "2030-01-01T00:00:00Z", "link": "/a/9f8e7d6c5b4a39281706",
        });
        assert_eq!(
            flow(&expectation(201, Some(&body.to_string()))["json"]),
            "{ id: { $type: number }, userId: { $type: string }, paid: true, \"$$ref\": a, \
             tags: [{ name: x, created_at: { $type: number } }], key: { $type: uuid }, due: { $type: datetime }, \
             link: { $type: string } }"
        );
        assert_eq!(expectation(200, Some("pong")), json!({ "status": 200, "body": "pong" }));
        assert_eq!(expectation(200, Some("at 12:00:01")), json!({ "status": 200 }));
    }
}
