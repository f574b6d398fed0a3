//! Places in a user's files.

use std::fmt;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::limits;

/// The text of a file, or one line of it.
pub struct Source {
    path: PathBuf,
    name: String,
    text: String,
    first_line: usize,
    line_starts: Vec<usize>,
}

impl Source {
    /// The decoded `text` of the file at `path`, which messages call `name`.
    pub fn new(path: impl Into<PathBuf>, name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Self::from_line(1, path.into(), name.into(), text.into())
    }

    fn from_line(first_line: usize, path: PathBuf, name: String, text: String) -> Arc<Self> {
        let later_starts = text.match_indices('\n').map(|(end, _)| end + 1);
        let line_starts = std::iter::once(0).chain(later_starts).collect();
        Arc::new(Self { path, name, text, first_line, line_starts })
    }

    /// The decoded text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The place of a range of bytes, which is clamped to the text.
    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.ceil_char_boundary(range.end).max(start);
        Span { source: Some(Arc::clone(self)), start, end }
    }

    fn line_index(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset) - 1
    }
}

/// A place in a file. It carries its own text, so it can be shown anywhere, in another process too.
///
/// All spans are equal, so that comparing two values compares only what they mean.
#[derive(Clone, Default)]
pub struct Span {
    source: Option<Arc<Source>>,
    start: usize,
    end: usize,
}

impl Span {
    /// The span of a value that was made in code, not read from a file.
    pub const NONE: Self = Self { source: None, start: 0, end: 0 };

    /// The file's path.
    pub fn path(&self) -> Option<&Path> {
        self.source.as_ref().map(|source| source.path.as_path())
    }

    /// The file's name, as messages show it.
    pub fn file(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.name.as_str())
    }

    /// The line where it starts, counted from 1; 0 for [`Span::NONE`].
    pub fn line(&self) -> usize {
        self.line_at(self.start)
    }

    /// The character where it starts, counted from 1; 0 for [`Span::NONE`].
    pub fn column(&self) -> usize {
        self.source.as_ref().map_or(0, |source| {
            let line_start = source.line_starts[source.line_index(self.start)];
            source.text[line_start..self.start].chars().count() + 1
        })
    }

    /// What is written there.
    pub fn text(&self) -> &str {
        self.source.as_ref().map_or("", |source| &source.text[self.start..self.end])
    }

    pub(crate) fn source(&self) -> Option<&Arc<Source>> {
        self.source.as_ref()
    }

    /// The rest of the file.
    pub(crate) fn following(&self) -> &str {
        self.source.as_ref().map_or("", |source| &source.text[self.end..])
    }

    /// The line where it ends, counted from 1.
    pub fn last_line(&self) -> usize {
        self.line_at(self.start + self.text().trim_end().len())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.source.as_ref().map_or(0, |source| source.first_line.saturating_add(source.line_index(offset)))
    }

    /// The folder that relative paths written here start from.
    pub(crate) fn folder(&self) -> &Path {
        self.path().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    /// The span of the first occurrence of `part` in this one, or all of this one if there is none.
    pub fn narrow(&self, part: &str) -> Self {
        let Some(offset) = self.text().find(part) else { return self.clone() };
        let start = self.start + offset;
        Self { source: self.source.clone(), start, end: start + part.len() }
    }

    /// From the start of this place to the end of a later one.
    pub(crate) fn through(&self, last: &Self) -> Self {
        Self { end: self.end.max(last.end), ..self.clone() }
    }

    pub(crate) fn excerpt(&self) -> Option<Excerpt> {
        /// How many bytes are kept before the span, and half of how many from its start on. Pasted JSON can
        /// make a line of megabytes.
        const CONTEXT: usize = 200;
        let source = self.source.as_ref()?;
        let text = &source.text;
        let index = source.line_index(self.start);
        let line_start = source.line_starts[index];
        let line_end = source.line_starts.get(index + 1).map_or(text.len(), |next| next - 1);
        let from = text.floor_char_boundary(self.start.saturating_sub(CONTEXT)).max(line_start);
        let to = text.floor_char_boundary(self.start + 2 * CONTEXT).min(line_end);
        Some(Excerpt {
            path: source.path.to_string_lossy().into_owned(),
            file: source.name.clone(),
            line: self.line(),
            skipped: text[line_start..from].chars().count(),
            text: text[from..to].to_owned(),
            range: self.start - from..self.end.min(to) - from,
        })
    }
}

/// The first line of a span, or the part of it nearby: enough to show it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Excerpt {
    path: String,
    pub(crate) file: String,
    pub(crate) line: usize,
    /// How many characters of the line come before `text`.
    skipped: usize,
    text: String,
    range: Range<usize>,
}

impl Excerpt {
    /// The line, with blanks in place of the skipped characters so that columns stay right, and the span's
    /// range in it.
    pub(crate) fn padded(&self) -> (String, Range<usize>) {
        let blanks = self.skipped.min(limits::FILE_BYTES);
        let range = self.range.start.saturating_add(blanks)..self.range.end.saturating_add(blanks);
        (" ".repeat(blanks) + &self.text, range)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.excerpt().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(excerpt) = Option::<Excerpt>::deserialize(deserializer)? else { return Ok(Self::NONE) };
        let (text, range) = excerpt.padded();
        Ok(Source::from_line(excerpt.line, excerpt.path.into(), excerpt.file, text).span(range))
    }
}

impl PartialEq for Span {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Span {}

/// `file:line:column`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file() {
            Some(file) => write!(f, "{file}:{}:{}", self.line(), self.column()),
            None => f.write_str("(no file)"),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A value and where it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spanned<T> {
    /// The value.
    pub value: T,
    /// Its place.
    pub span: Span,
}

impl<T> From<T> for Spanned<T> {
    fn from(value: T) -> Self {
        Self { value, span: Span::NONE }
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_in_a_long_line_survives_json_and_stays_small() {
        let text = format!("first\n{}here{}\n", "ü".repeat(5000), "x".repeat(5000));
        let span = Source::new("/p/a.yaml", "a.yaml", &text).span(0..text.len()).narrow("here");
        let json = serde_json::to_string(&span).unwrap();
        let copy: Span = serde_json::from_str(&json).unwrap();
        assert!(json.len() < 1000);
        for span in [span, copy] {
            assert_eq!((span.to_string().as_str(), span.text()), ("a.yaml:2:5001", "here"));
        }
    }
}
