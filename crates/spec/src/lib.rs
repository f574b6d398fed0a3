//! Configuration, stubs and the matcher, as plain data.
//!
//! A [`Loader`] turns TOML and YAML into one tree of values that know their place in the file, and
//! reads that tree into the types of [`config`] and [`stub`]. The runner reads test files from the same
//! tree, through [`read`]. Whatever is wrong comes back as [`Diagnostics`]. The crate does no I/O of its own.

pub mod config;
pub mod limits;
pub mod openapi;
pub mod redact;
pub mod schema;
pub mod stub;
pub mod write;

/// The building blocks for readers of users' files.
pub mod read {
    pub use crate::matcher::{Shape, matcher_schema};
    pub use crate::node::{Entry, Kind, Node, Result, Table, parse_timeout};
    pub use crate::pattern::PatternBudget;
    pub use crate::request_line::split_request_line;
    pub use crate::scope::{LoadContext, Names, Scope};
    pub use crate::template::{parse_name, refuse_mustache, variable_names_in};
    pub use crate::text::{either, shorten};
}

mod decode;
mod diagnostic;
mod json;
mod loader;
mod matcher;
mod node;
mod paths;
mod pattern;
mod request_line;
mod scope;
mod span;
mod stored;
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
pub use self::text::{clip, clip_json, escape_controls, nearest, visible};

/// The values of a test's variables, by name.
pub type Variables = indexmap::IndexMap<String, serde_json::Value>;
