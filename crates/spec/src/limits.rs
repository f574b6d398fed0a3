//! Limits on what is read. They lie well above real use, and keep a mistake from taking all memory.

use crate::{Diagnostic, Span};

/// The size of a configuration, test, stubs or dotenv file.
pub const FILE_BYTES: usize = 16 << 20;
/// How deep lists and maps may nest.
pub const DEPTH: usize = 64;
/// How deep a stub's `when` may nest; a compiled matcher has to fit a JSON parser's own limit.
pub const WHEN_DEPTH: usize = 20;
/// How many values a YAML file may hold, counting each alias as a copy.
pub const VALUES: usize = 2_000_000;
/// How much text a YAML file may hold, counting each alias as a copy.
pub const EXPANDED_BYTES: usize = 64 << 20;
/// How long a value may grow as variables are put into it.
pub const VALUE_BYTES: usize = 16 << 20;
/// How many files one test file may include, directly or not.
pub const INCLUDES: usize = 64;
/// How many files an OpenAPI document may be spread over.
pub const OPENAPI_FILES: usize = 5000;
/// How many URLs the variables of one of its servers may stand for.
pub const OPENAPI_SERVERS: usize = 256;
/// How many of one file's errors are shown.
pub const ERRORS_SHOWN: usize = 20;
/// The longest duration, in days. Adding it to a clock cannot overflow.
pub const DURATION_DAYS: u64 = 365;

pub(crate) fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(format!("values are nested more than {DEPTH} deep"), span)
}

pub(crate) fn too_large(span: Span) -> Diagnostic {
    Diagnostic::new(format!("this value grows past {} MiB", VALUE_BYTES >> 20), span)
}
