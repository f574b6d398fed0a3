//! JSON Schemas, for completion and checking in an editor.
//!
//! They accept all that the [`Loader`](crate::Loader) does. It is stricter, since it also knows which
//! names are defined and which keys go together.

mod config;
mod suite;

use serde_json::{Map, Value, json};

pub use self::config::config;
pub use self::suite::tests;

/// A key, what it means, and the schema of its value.
type Key = (&'static str, &'static str, Value);

fn document(title: &str, mut root: Value, definitions: Value) -> Value {
    // Draft 7 is the newest that the common TOML and YAML editors understand.
    let mut document = Map::new();
    document.insert("$schema".into(), "http://json-schema.org/draft-07/schema#".into());
    document.insert("title".into(), title.into());
    document.extend(root.as_object_mut().map(std::mem::take).unwrap_or_default());
    document.insert("definitions".into(), definitions);
    document.into()
}

fn table(required: &[&str], keys: impl IntoIterator<Item = Key>) -> Value {
    let described = keys.into_iter().map(|(name, meaning, schema)| {
        // Draft 7 ignores whatever stands beside a `$ref`.
        let mut schema = if schema.get("$ref").is_some() { json!({ "allOf": [schema] }) } else { schema };
        schema["description"] = meaning.into();
        (name, schema)
    });
    let properties: Value = described.collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn named(definition: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{definition}") })
}

fn of_type(types: impl Into<Value>) -> Value {
    keyword("type", types)
}

fn string() -> Value {
    of_type("string")
}

/// Text, for which a number or a boolean counts as typed.
fn text() -> Value {
    of_type(["string", "number", "boolean"])
}

fn duration() -> Value {
    json!({ "type": "string", "examples": ["500ms", "30s", "2m"] })
}

fn one_of_words(words: &[&str]) -> Value {
    keyword("enum", words)
}

fn list(items: Value) -> Value {
    [("type", "array".into()), ("items", items)].into_iter().collect()
}

fn map(values: Value) -> Value {
    [("type", "object".into()), ("additionalProperties", values)].into_iter().collect()
}

fn any_of(schemas: impl IntoIterator<Item = Value>) -> Value {
    keyword("anyOf", Value::from_iter(schemas))
}

fn one_or_more(item: Value) -> Value {
    any_of([item.clone(), list(item)])
}

fn keyword(name: &str, value: impl Into<Value>) -> Value {
    Value::from_iter([(name, value)])
}

fn reset() -> Key {
    let modes = crate::config::Reset::NAMES.iter().map(|&(name, _)| name).collect::<Vec<_>>();
    ("reset", "What is put back between tests", one_of_words(&modes))
}
