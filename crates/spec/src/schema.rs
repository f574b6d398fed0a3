//! The keys that a table of a user's file takes, and the JSON Schemas that editors check those files with.
//!
//! Each table has one list of [`Key`]s. Its reader refuses any other key, and its schema is made from the
//! same list. The readers are stricter than the schemas, since they also know which names are defined and
//! which keys go together.

use serde_json::{Map, Value, json};

/// One key of a table.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// What the user types.
    pub name: &'static str,
    meaning: &'static str,
    value: fn() -> Value,
    is_required: bool,
}

/// An optional key. An editor shows its `meaning`, and `value` gives the schema of its value.
pub const fn key(name: &'static str, meaning: &'static str, value: fn() -> Value) -> Key {
    Key { name, meaning, value, is_required: false }
}

/// A key that its table must have.
pub const fn required(name: &'static str, meaning: &'static str, value: fn() -> Value) -> Key {
    Key { is_required: true, ..key(name, meaning, value) }
}

/// A key whose value is a matcher.
pub const fn matched(name: &'static str, meaning: &'static str) -> Key {
    key(name, meaning, || named("matcher"))
}

/// The schema of `sandtest.toml`.
pub fn config() -> Value {
    crate::config::schema()
}

/// A whole schema, with the `definitions` that [`named`] refers to.
pub fn document(title: &str, keys: &[Key], definitions: Value) -> Value {
    // Draft 7 is the newest that the common TOML and YAML editors understand.
    let mut document = Map::new();
    document.insert("$schema".into(), "http://json-schema.org/draft-07/schema#".into());
    document.insert("title".into(), title.into());
    document.extend(table(keys).as_object_mut().map(std::mem::take).unwrap_or_default());
    document.insert("definitions".into(), definitions);
    document.into()
}

/// A table with these keys and no others.
pub fn table(keys: &[Key]) -> Value {
    let described = keys.iter().map(|key| {
        let schema = (key.value)();
        // Draft 7 ignores whatever stands beside a `$ref`.
        let mut schema = if schema.get("$ref").is_some() { json!({ "allOf": [schema] }) } else { schema };
        schema["description"] = key.meaning.into();
        (key.name, schema)
    });
    let properties: Value = described.collect();
    let required: Value = keys.iter().filter(|key| key.is_required).map(|key| key.name).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// One of the document's definitions.
pub fn named(definition: &str) -> Value {
    keyword("$ref", format!("#/definitions/{definition}"))
}

/// A value of one JSON type, or of any in a list.
pub fn of_type(types: impl Into<Value>) -> Value {
    keyword("type", types)
}

/// Any JSON.
pub fn anything() -> Value {
    json!({})
}

/// A string.
pub fn string() -> Value {
    of_type("string")
}

/// A list of strings.
pub fn strings() -> Value {
    list(string())
}

/// Text, for which a number or a boolean counts as typed.
pub fn text() -> Value {
    of_type(["string", "number", "boolean"])
}

/// A whole number, with or without quotes.
pub fn integer() -> Value {
    of_type(["integer", "string"])
}

/// `true` or `false`.
pub fn boolean() -> Value {
    of_type("boolean")
}

/// A boolean, or a variable that holds one.
pub fn flag() -> Value {
    of_type(["boolean", "string"])
}

/// Text with a `${variable}` in it.
pub fn variable() -> Value {
    json!({ "type": "string", "pattern": r"\$\{" })
}

/// A number and a unit of time.
pub fn duration() -> Value {
    json!({ "type": "string", "examples": ["500ms", "30s", "2m"] })
}

/// One of the names in a table of choices.
pub fn one_of<T>(choices: &[(&str, T)]) -> Value {
    keyword("enum", Value::from_iter(choices.iter().map(|(name, _)| *name)))
}

/// A list of `items`.
pub fn list(items: Value) -> Value {
    [("type", "array".into()), ("items", items)].into_iter().collect()
}

/// A table whose keys the user chooses.
pub fn map(values: Value) -> Value {
    [("type", "object".into()), ("additionalProperties", values)].into_iter().collect()
}

/// A value that fits any of `schemas`.
pub fn any_of(schemas: impl IntoIterator<Item = Value>) -> Value {
    keyword("anyOf", Value::from_iter(schemas))
}

/// An item, or a list of them.
pub fn one_or_more(item: Value) -> Value {
    any_of([item.clone(), list(item)])
}

/// A schema with one keyword.
pub fn keyword(name: &str, value: impl Into<Value>) -> Value {
    Value::from_iter([(name, value)])
}
