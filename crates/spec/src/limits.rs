//! Limits on what is read. They lie well above real use, and keep a mistake from taking all memory.

use std::ops::{Add, Sub};

use serde_json::Value;

pub use crate::json::{JsonBudget, OverBudget};
use crate::{Diagnostic, Invalid, Span};

/// The size of a `sandtest.toml`.
pub const CONFIG_BYTES: usize = 1 << 20;
/// How many services a configuration may have.
pub const SERVICES: usize = 1000;
/// The size of a test, stubs, dotenv or OpenAPI file.
pub const FILE_BYTES: usize = 16 << 20;
/// How deep lists and maps may nest.
pub const DEPTH: usize = 64;
/// How deep a stub's `when` may nest; a compiled matcher has to fit a JSON parser's own limit.
pub const WHEN_DEPTH: usize = 20;
/// How many values a YAML file may hold, counting each alias as a copy; and how many its variables
/// may put into one step.
pub const VALUES: usize = 2_000_000;
/// Like [`VALUES`], for bytes of text.
pub const EXPANDED_BYTES: usize = 64 << 20;
/// How many values and keys JSON may hold.
pub const JSON_VALUES: usize = 8_000_000;
/// How many mebibytes of memory a body may take, with its text. The rest of a run then fits in 1 GiB too.
pub const JSON_BODY_MIB: usize = 850;
/// Like [`JSON_BODY_MIB`], for a step's events, rows or calls. It leaves room for one more that is being
/// parsed, or for a copy.
pub const JSON_LIST_MIB: usize = 384;
/// How long a value may grow as variables are put into it.
pub const VALUE_BYTES: usize = 16 << 20;
/// How many mebibytes the regular expressions that are in use together may compile to.
pub const PATTERN_MIB: usize = 256;
/// Like [`PATTERN_MIB`], for all the regular expressions of a test file, which are compiled one step at a
/// time.
pub const FILE_PATTERN_MIB: usize = 2048;
/// How many files one test file may include, directly or not.
pub const INCLUDES: usize = 64;
/// The steps of one test file, counting each row of `each` and each use of a flow.
pub const STEPS: usize = 200_000;
/// Flows within flows.
pub const FLOW_DEPTH: usize = 16;
/// How many files an OpenAPI document may be spread over.
pub const OPENAPI_FILES: usize = 5000;
/// How many schemas one OpenAPI schema may be made of through `allOf`.
pub const OPENAPI_PARTS: usize = 1000;
/// How many references in a row may apply to one value, through `anyOf`, `not` and their like.
pub const OPENAPI_CHAIN: usize = 128;
/// How many URLs the variables of one OpenAPI server may stand for.
pub const OPENAPI_SERVERS: usize = 256;
/// How many of one file's errors are shown.
pub const ERRORS_SHOWN: usize = 20;
/// The longest duration, in days. Adding it to a clock cannot overflow.
pub const DURATION_DAYS: u64 = 365;

/// The size of a value once aliases or variables have been replaced by copies.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub(crate) values: usize,
    pub(crate) bytes: usize,
}

impl Size {
    pub(crate) fn is_within_limits(self) -> bool {
        self.values <= VALUES && self.bytes <= EXPANDED_BYTES
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { values: self.values + other.values, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { values: self.values - other.values, bytes: self.bytes - other.bytes }
    }
}

/// About how large a value is as JSON, and how deep it nests.
pub(crate) fn measure(value: &Value) -> (Size, usize) {
    let one = |bytes| Size { values: 1, bytes };
    let add = |(size, depth): (Size, usize), (key, item): (usize, &Value)| {
        let (inner, inner_depth) = measure(item);
        (size + inner + Size { values: 0, bytes: key + 1 }, depth.max(inner_depth + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(|item| (0, item)).fold((one(2), 1), add),
        Value::Object(fields) => {
            fields.iter().map(|(key, item)| (key.len() + 3, item)).fold((one(2), 1), add)
        }
        Value::String(text) => (one(text.len() + 2), 0),
        Value::Number(number) => (one(number.as_str().len()), 0),
        Value::Null | Value::Bool(_) => (one(4), 0),
    }
}

pub(crate) fn too_many_copies() -> Invalid {
    let mebibytes = EXPANDED_BYTES >> 20;
    Invalid::new(format!("by here, variables have put in more than {VALUES} values or {mebibytes} MiB"))
}

pub(crate) fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(format!("values are nested more than {DEPTH} deep"), span)
}

pub(crate) fn too_large(span: Span) -> Diagnostic {
    Diagnostic::new(format!("this value grows past {} MiB", VALUE_BYTES >> 20), span)
}
