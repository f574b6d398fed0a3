//! Configuration, test files and the matcher, as plain data.
//!
//! A [`Loader`] turns TOML and YAML into one tree of values that know their place in the file, and
//! reads that tree into the types of [`config`], [`suite`] and [`stub`]. Whatever is wrong comes
//! back as [`Diagnostics`]. The crate does no I/O of its own.

pub mod config;
pub mod limits;
pub mod openapi;
pub mod redact;
pub mod schema;
pub mod stub;
pub mod suite;

mod decode;
mod diagnostic;
mod json;
mod loader;
mod matcher;
mod node;
mod paths;
mod pattern;
mod scope;
mod span;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod text;

pub use self::config::Config;
pub use self::decode::{Decoded, Flaw, decode_text};
pub use self::diagnostic::{Diagnostic, Diagnostics, Invalid};
pub use self::json::{parse_json, parse_json_as};
pub use self::loader::Loader;
pub use self::matcher::{Matcher, Mismatch, headers_value, preview};
pub use self::node::parse_duration;
pub use self::pattern::Pattern;
pub use self::redact::Redactor;
pub use self::span::{Source, Span, Spanned};
pub use self::stub::{Stub, StubTemplate};
pub use self::suite::{Capture, Step, StepTemplate, Test, TestFile};
pub use self::text::{escape_controls, nearest, visible};

/// The values of a test's variables, by name.
pub type Variables = indexmap::IndexMap<String, serde_json::Value>;
