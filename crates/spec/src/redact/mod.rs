//! Keeps credentials out of everything that is shown or saved.
//!
//! A value is [registered](register) where it enters the process, and each output passes its text through the
//! [current](Redactor::current) redactor. Nothing that matches or sends a value is given redacted text.

mod classify;
mod fields;
mod pattern;
mod registry;
mod stream;
#[cfg(test)]
mod tests;
mod unescape;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

pub use self::fields::Redact;
use self::pattern::Patterns;
pub use self::registry::{register, register_within, registered, settings};
pub(crate) use self::registry::{
    register_dotenv_line, register_from_file, register_from_host, register_secret,
};
pub use self::stream::RedactedStream;
pub use self::unescape::Unescaped;

/// How often text may have been escaped, as a URL in JSON in a quoted log line is three times.
const MAX_ESCAPES: usize = 4;

/// Finds values in text, however they are escaped, encoded or cut. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Redactor(Option<Arc<Patterns>>);

/// One occurrence of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found<'a> {
    /// The bytes to replace.
    pub range: Range<usize>,
    /// The name of the value.
    pub name: &'a str,
    /// Whether those bytes are part of a run of base64.
    pub is_base64: bool,
}

impl Redactor {
    /// A redactor for these pairs of a name and a value.
    pub fn new(values: &[(String, String)]) -> Self {
        Self(Patterns::new(values, true).map(Arc::new))
    }

    /// Like [`Self::new`], for text that was never truncated, in which a fragment of a value is not redacted.
    pub fn exact(values: &[(String, String)]) -> Self {
        Self(Patterns::new(values, false).map(Arc::new))
    }

    /// `text` with `[NAME]` in the place of each value.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.text_with(text, label)
    }

    /// Like [`Self::text`], for a text that may have been cut at either end without an ellipsis.
    pub fn excerpt(&self, text: &str) -> String {
        let marked = format!("…{text}…");
        let redacted = self.text(&marked);
        let redacted = redacted.strip_prefix('…').unwrap_or(&redacted);
        redacted.strip_suffix('…').unwrap_or(redacted).to_owned()
    }

    /// `text` with what `replacement` gives in the place of each value.
    pub fn text_with<'a>(&self, text: &'a str, replacement: impl Fn(&Found<'_>) -> String) -> Cow<'a, str> {
        match self.bytes_with(text.as_bytes(), replacement) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }
    }

    /// Like [`Self::text`], for bytes.
    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.bytes_with(bytes, label)
    }

    /// Like [`Self::text_with`], for bytes.
    pub fn bytes_with<'a>(
        &self,
        bytes: &'a [u8],
        replacement: impl Fn(&Found<'_>) -> String,
    ) -> Cow<'a, [u8]> {
        let (mut redacted, mut copied) = (Vec::new(), 0);
        for found in self.find(bytes) {
            redacted.extend_from_slice(&bytes[copied..found.range.start]);
            redacted.extend_from_slice(replacement(&found).as_bytes());
            copied = found.range.end;
        }
        if copied == 0 {
            return bytes.into();
        }
        redacted.extend_from_slice(&bytes[copied..]);
        redacted.into()
    }

    /// Redacts `text` in place, and returns whether that changed it.
    pub fn string(&self, text: &mut String) -> bool {
        let Cow::Owned(redacted) = self.text(text) else { return false };
        *text = redacted;
        true
    }

    /// Redacts every string, key and number in `value`, and returns whether that changed it.
    pub fn json(&self, value: &mut Value) -> bool {
        if self.0.is_none() {
            return false;
        }
        let mut changed = false;
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => {
                if let Cow::Owned(text) = self.text(&number.to_string()) {
                    (*value, changed) = (text.into(), true);
                }
            }
            Value::String(text) => changed = self.string(text),
            Value::Array(items) => items.iter_mut().for_each(|item| changed |= self.json(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    changed |= self.string(&mut key) | self.json(&mut field);
                    fields.insert(key, field);
                }
            }
        }
        changed
    }

    /// A redacted line of source, and where the `marked` part of it now is.
    pub(crate) fn snippet(&self, line: &str, mut marked: Range<usize>) -> (String, Range<usize>) {
        for Found { range, .. } in self.find(line.as_bytes()) {
            if range.start < marked.end.max(marked.start + 1) && marked.start < range.end {
                marked = marked.start.min(range.start)..marked.end.max(range.end);
            }
        }
        let (start, end) = (line.floor_char_boundary(marked.start), line.ceil_char_boundary(marked.end));
        let parts = [&line[..start], &line[start..end], &line[end..]].map(|part| self.text(part));
        (parts.concat(), parts[0].len()..parts[0].len() + parts[1].len())
    }

    /// All occurrences of values, in order. Overlapping ones are merged, and named after the first and
    /// longest.
    fn find(&self, text: &[u8]) -> Vec<Found<'_>> {
        let Some(patterns) = &self.0 else { return Vec::new() };
        let mut all = search(patterns, text, MAX_ESCAPES);
        all.sort_by_key(|found| (found.range.start, std::cmp::Reverse(found.range.end)));
        all.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        all
    }
}

/// Encoders differ in which characters they escape, so the text is decoded rather than the values encoded.
fn search<'a>(patterns: &'a Patterns, text: &[u8], escapes: usize) -> Vec<Found<'a>> {
    let mut all = patterns.find(text);
    if escapes > 0
        && let Some(unescaped) = Unescaped::of(text)
    {
        let inner = search(patterns, &unescaped.text, escapes - 1).into_iter();
        all.extend(inner.map(|found| Found { range: unescaped.origin(&found.range), ..found }));
    }
    all
}

fn label(found: &Found<'_>) -> String {
    format!("[{}]", found.name)
}
