//! The three file formats.

pub(crate) mod dotenv;
pub(crate) mod toml;
pub(crate) mod yaml;
mod yaml_scalar;

use crate::{Source, Span};

/// The line that `span` starts on.
fn line_of<'a>(source: &'a Source, span: &Span) -> &'a str {
    source.text().lines().nth(span.line() - 1).unwrap_or_default()
}

/// Advice for a syntax error that both TOML and YAML can have, mostly from copying a web page.
fn common_hint(message: &str, line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("remove this Markdown fence")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        Some("this line has a no-break or other special space; use plain spaces")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("this line has curly quotes; use straight ones")
    } else if message.contains("escape") {
        Some("put text with backslashes in single quotes")
    } else {
        None
    }
}
