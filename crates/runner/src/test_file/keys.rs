//! The keys of a test file, as the reader and the JSON Schema know them.

use sandtest_spec::config::Reset;
use sandtest_spec::read::matcher_schema;
use sandtest_spec::schema::{
    Key, document, key, list, map, named, of_type, one_or_more, required, string, table, text,
};
use sandtest_spec::stub;
use serde_json::{Value, json};

use crate::step::{self, Defaults};

pub(super) const FILE: &[Key] = &[
    key("tests", "The tests", || list(table(TEST))),
    key("defaults", "What each step starts from", || table(Defaults::KEYS)),
    key("vars", "Values for ${name}", || of_type("object")),
    key("stubs", "Responses for the app's calls to the outside world", || list(named("stub"))),
    key("setup", "Steps that run before each test", || list(named("step"))),
    key("flows", "Lists of steps for `use`, by name", || map(table(FLOW))),
    key("include", "Files whose defaults, vars, stubs, flows and setup come first", || one_or_more(string())),
    Reset::KEY,
];

pub(super) const TEST: &[Key] = &[
    required("name", "What it shows; unique in the file", text),
    required(
        "steps",
        "They run in order, up to the first that fails",
        || json!({ "type": "array", "items": named("step"), "minItems": 1 }),
    ),
    key("stubs", "Stubs that win over the file's", || list(named("stub"))),
    key("each", "Rows of variables; it runs once for each", || list(of_type("object"))),
    key("tags", "Names for `test --tag`", || one_or_more(text())),
    key("skip", "The reason to skip it", || of_type(["string", "number"])),
];

pub(super) const FLOW: &[Key] = &[
    key("params", "The names that `with` must give", || list(string())),
    required("steps", "Its steps", || list(named("step"))),
];

/// The JSON Schema of a test file.
pub fn test_file_schema() -> Value {
    let definitions = json!({ "step": step::schema(), "stub": stub::schema(), "matcher": matcher_schema() });
    document("sandtest test file", FILE, definitions)
}
