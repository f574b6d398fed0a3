//! Generates a request that an operation should accept.

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::files::{Files, Located};
use super::{Document, Operation, check};

/// How many schemas one request may look at, and how deep, since they can refer to themselves.
const MAX_SCHEMAS: usize = 500;
const MAX_DEPTH: usize = 12;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A request with what its operation requires: the document's own examples, or else plain values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Example {
    /// The path and query, escaped.
    pub target: String,
    /// The required headers.
    pub headers: IndexMap<String, String>,
    /// The body, if the operation takes JSON.
    pub json: Option<Value>,
}

impl Document {
    /// Generates a request for one of the document's operations. A schema's `pattern` is ignored, so the app
    /// may refuse the request.
    pub fn example(&self, operation: &Operation) -> Example {
        let mut generator = Generator { files: &self.files, schemas_left: MAX_SCHEMAS };
        let mut example = Example::default();
        let (mut in_path, mut query) = (IndexMap::new(), IndexMap::new());
        for input in operation.inputs.iter().filter_map(|place| self.files.at(place.clone())) {
            let Ok(input) = self.files.follow(&input) else { continue };
            let (Some(place), Some(name)) = (input.value["in"].as_str(), input.value["name"].as_str()) else {
                let media =
                    input.entries_of("content").into_iter().find(|(range, _)| check::may_be_json(range));
                example.json = media.map(|(_, media)| generator.example_for(&media));
                continue;
            };
            if place == "body" {
                example.json = Some(generator.example_for(&input));
                continue;
            }
            let text = match generator.example_for(&input) {
                Value::Array(items) => items.first().map(plain).unwrap_or_default(),
                value => plain(&value),
            };
            match place {
                "path" => in_path.insert(name.to_owned(), text),
                "query" if input.is("required") => query.insert(escape(name), escape(&text)),
                "header" if input.is("required") => example.headers.insert(name.to_owned(), text),
                _ => None,
            };
        }
        // Every other piece is the name of a parameter.
        let template = format!("{}{}", operation.base, operation.path);
        for (index, piece) in template.split(['{', '}']).enumerate() {
            example.target += &match index % 2 {
                0 => Vec::from_iter(piece.split('/').map(escape_fixed)).join("/"),
                _ => escape(in_path.get(piece).map_or("1", String::as_str)),
            };
        }
        for (index, (name, value)) in query.iter().enumerate() {
            example.target.extend([if index == 0 { "?" } else { "&" }, name, "=", value]);
        }
        example
    }
}

struct Generator<'a> {
    files: &'a Files,
    schemas_left: usize,
}

impl Generator<'_> {
    /// A value for a parameter or a media type.
    fn example_for(&mut self, holder: &Located<'_>) -> Value {
        let listed = holder.entries_of("examples").into_iter().next();
        let listed =
            listed.and_then(|(_, at)| Some(self.files.follow(&at).ok()?.get("value")?.value.clone()));
        let name = holder.value["name"].as_str().unwrap_or_default();
        let made = || holder.get("schema").map_or(json!(1), |schema| self.value(&schema, name, 0));
        holder.value.get("example").cloned().or(listed).unwrap_or_else(made)
    }

    fn value(&mut self, schema: &Located<'_>, name: &str, depth: usize) -> Value {
        self.schemas_left = self.schemas_left.saturating_sub(1);
        if self.schemas_left == 0 || depth == MAX_DEPTH {
            return Value::Null;
        }
        let Ok(schema) = self.files.follow(schema) else { return Value::Null };
        let own = schema.value;
        let stated = [&own["example"], &own["examples"][0], &own["const"], &own["default"], &own["enum"][0]];
        if let Some(value) = stated.into_iter().find(|value| !value.is_null()) {
            return value.clone();
        }
        let mut choices = ["anyOf", "oneOf"].into_iter().flat_map(|key| schema.items_of(key));
        if let Some(choice) = choices.find(|choice| choice.value["type"] != "null") {
            return self.value(&choice, name, depth + 1);
        }
        match own["type"].as_str().or(own["type"][0].as_str()) {
            Some("string") => text(own, name).into(),
            Some("integer" | "number") => json!(own["minimum"].as_i64().unwrap_or(1).max(1)),
            Some("boolean") => true.into(),
            Some("array") => {
                schema.get("items").map(|items| self.value(&items, name, depth + 1)).into_iter().collect()
            }
            _ => self.object(&schema, name, depth),
        }
    }

    fn object(&mut self, schema: &Located<'_>, name: &str, depth: usize) -> Value {
        let mut fields = Map::new();
        for part in schema.items_of("allOf") {
            match self.value(&part, name, depth + 1) {
                Value::Object(more) => fields.extend(more),
                other => return other,
            }
        }
        let required = schema.value["required"].as_array().map_or(&[][..], Vec::as_slice);
        for (name, property) in schema.entries_of("properties") {
            if required.iter().any(|wanted| wanted == name) && !property.is("readOnly") {
                fields.insert(name.to_owned(), self.value(&property, name, depth + 1));
            }
        }
        fields.into()
    }
}

fn text(schema: &Value, name: &str) -> String {
    let formatted = match schema["format"].as_str().unwrap_or(name) {
        "email" => "tester@example.com",
        "uuid" | "uuid4" => "00000000-0000-4000-8000-000000000001",
        "date" => "2030-01-01",
        "date-time" => "2030-01-01T00:00:00Z",
        "uri" | "url" => "https://example.com/",
        "password" => "made-up-Password-1",
        _ => {
            let length = |key: &str| schema[key].as_u64().and_then(|length| usize::try_from(length).ok());
            let wanted =
                length("minLength").unwrap_or(0).clamp(7, 256).min(length("maxLength").unwrap_or(usize::MAX));
            return "example".chars().cycle().take(wanted).collect();
        }
    };
    formatted.to_owned()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Escapes a fixed part of a path, which may be escaped already, or use punctuation as in `/jobs:run`.
fn escape_fixed(text: &str) -> String {
    const FIXED: &AsciiSet =
        &ESCAPED.remove(b'%').remove(b':').remove(b'@').remove(b'~').remove(b',').remove(b'=');
    utf8_percent_encode(text, FIXED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn example(path: &str, operation: &Value, schemas: &Value) -> Example {
        let document = json!({
            "openapi": "3.1.0",
            "servers": [{ "url": "https://example.com/v1" }],
            "paths": { path: { "post": operation } },
            "components": { "schemas": schemas },
        });
        let document = Document::parse(&Source::new("d.json", "d.json", document.to_string())).unwrap();
        document.example(&document.operations()[0])
    }

    fn body(schemas: &Value) -> Value {
        let content = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/A" } } });
        example("/", &json!({ "requestBody": { "content": content } }), schemas).json.unwrap()
    }

    #[test]
    fn required_parameters_are_filled_and_escaped() {
        let parameters = json!([
            { "in": "path", "name": "id", "example": "a/b ${c}" },
            { "in": "query", "name": "n", "required": true, "schema": { "type": "integer", "minimum": 5 } },
            { "in": "query", "name": "optional", "schema": { "type": "string" } },
            { "in": "header", "name": "X-Day", "required": true, "schema": { "type": "string", "format": "date" } },
        ]);
        let made = example("/a b/{id}/{undeclared}:run", &json!({ "parameters": parameters }), &json!({}));
        assert_eq!(made.target, "/v1/a%20b/a%2Fb%20%24%7Bc%7D/1:run?n=5");
        assert_eq!((made.headers["X-Day"].as_str(), made.json), ("2030-01-01", None));
    }

    #[test]
    fn a_body_has_the_required_fields() {
        let properties = json!({
            "id": { "type": "integer", "readOnly": true },
            "code": { "type": "string", "maxLength": 2 },
            "kind": { "enum": ["x", "y"] },
            "tags": { "type": "array", "items": { "anyOf": [{ "type": "null" }, { "type": "boolean" }] } },
            "optional": { "type": "string" },
        });
        let schemas = json!({
            "A": { "allOf": [{ "$ref": "#/components/schemas/B" }], "required": ["id", "code", "kind", "tags"], "properties": properties },
            "B": { "required": ["email"], "properties": { "email": { "type": "string" } } },
        });
        assert_eq!(
            body(&schemas),
            json!({ "email": "tester@example.com", "code": "ex", "kind": "x", "tags": [true] })
        );
    }

    #[test]
    fn a_schema_that_needs_itself_ends() {
        let own = json!({ "$ref": "#/components/schemas/A" });
        let schemas =
            json!({ "A": { "required": ["a", "b", "c"], "properties": { "a": own, "b": own, "c": own } } });
        assert!(body(&schemas).to_string().len() < 10_000);
    }
}
