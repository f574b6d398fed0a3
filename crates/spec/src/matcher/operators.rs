//! The matcher's operators, as the reader and the JSON Schema know them.

use serde_json::{Value, json};

use super::types::Type;
use crate::schema::{
    Key, any_of, flag, key, keyword, matched, named, of_type, one_of, one_or_more, table, text, variable,
};

pub(super) const OPERATORS: &[Key] = &[
    key("$type", "A value of this type", || {
        one_or_more(any_of([one_of(Type::NAMES), of_type("null"), variable()]))
    }),
    key("$regex", "Text in which this expression is found", text),
    key("$absent", "The key is missing", flag),
    matched("$exact", "This value, with no extra keys at any depth"),
    matched("$contains", "A substring, or one element"),
    matched("$unordered", "These elements in any order"),
    matched("$each", "An array of one or more elements that all match this"),
    matched("$in", "A value that matches one of this list"),
    matched("$len", "How many characters, elements or keys"),
    key("$gt", "A number above this, or a time after it", bound),
    key("$gte", "This number or time, or above", bound),
    key("$lt", "A number below this, or a time before it", bound),
    key("$lte", "This number or time, or below", bound),
    matched("$not", "Any value that does not match this"),
    key("$schema", "A value that fits this JSON Schema", || {
        any_of([of_type(["object", "boolean"]), variable()])
    }),
];

fn bound() -> Value {
    of_type(["number", "string"])
}

/// The definition `matcher` of a JSON Schema: any JSON, with the operators offered wherever there is an object.
pub fn matcher_schema() -> Value {
    let mut schema = table(OPERATORS);
    schema["type"] = json!(["object", "array", "string", "number", "boolean", "null"]);
    schema["patternProperties"] = keyword(r"^([^$]|$|\$[${])", named("matcher"));
    schema["items"] = named("matcher");
    schema
}
