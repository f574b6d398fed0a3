//! YAML into nodes.
//!
//! This builds on the parser's events rather than on serde, which loses positions and rounds numbers.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_saphyr::granit_parser::{self as granit, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{common_hint, line_of, yaml_scalar};
use crate::limits::Size;
use crate::node::{Entry, Kind, Node, Result};
use crate::text::shorten;
use crate::{Diagnostic, Invalid, Source, Span, limits};

/// Parses the only document of a file; an empty file is null.
pub(crate) fn parse(source: &Arc<Source>) -> Result<Node> {
    parse_as(source, true)
}

/// Like [`parse`], for a file that was written for other tools. It accepts what sandtest's own files refuse
/// as a likely mistake.
pub(crate) fn parse_foreign(source: &Arc<Source>) -> Result<Node> {
    parse_as(source, false)
}

fn parse_as(source: &Arc<Source>, is_strict: bool) -> Result<Node> {
    let events = Parser::new_from_str(source.text());
    let mut builder = Builder { source, events, is_strict, anchors: HashMap::new(), size: Size::default() };
    let mut root = Node { kind: Kind::Null, span: source.span(0..0) };
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (event, span) if event.is_node() => match builder.node(event, span, 0)? {
                document if document.is_null() => {}
                document if root.is_null() => root = document,
                document => {
                    let error = document.error("a file holds only one YAML document");
                    return Err(error.help("remove the `---` above, or make this another file"));
                }
            },
            _ => {}
        }
    }
}

struct Builder<'a> {
    source: &'a Arc<Source>,
    events: Parser<'a, StrInput<'a>>,
    is_strict: bool,
    anchors: HashMap<usize, (Node, Size)>,
    /// The size of everything read so far, counting each alias as a copy.
    size: Size,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span)> {
        let is_comment = |event: &Result<_, _>| matches!(event, Ok((Event::Comment { .. }, _)));
        match self.events.find(|event| !is_comment(event)) {
            Some(Ok((event, span))) => Ok((event, self.span(&span))),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Err(Diagnostic::new("the file ends too soon", self.source.span(usize::MAX..usize::MAX))),
        }
    }

    fn span(&self, span: &granit::Span) -> Span {
        self.source.span(span.byte_range().unwrap_or_default())
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node> {
        if depth > limits::DEPTH {
            return Err(limits::too_deep(span));
        }
        let (before, anchor) = (self.size, event.anchor_id());
        let is_text =
            is_tagged_text(event.tag(), &span).or_else(|error| self.error_if_strict(error, false))?;
        self.grow(Size { values: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()) }, &span)?;
        let node = match event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } if !is_text => {
                let guess =
                    |invalid: Invalid| self.error_if_strict(invalid.at(&span), yaml_scalar::guess(&value));
                Node { kind: yaml_scalar::resolve(&value).or_else(guess)?, span }
            }
            Event::Scalar { value, .. } => Node { kind: Kind::Text(value.into()), span },
            Event::SequenceStart { .. } => self.list(&span, depth)?,
            Event::MappingStart { .. } => self.map(&span, depth)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span, depth)?,
            _ => return Err(Diagnostic::new("expected a value", span)),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), self.size - before));
        }
        Ok(node)
    }

    fn error_if_strict<T>(&self, error: Diagnostic, fallback: T) -> Result<T> {
        if self.is_strict { Err(error) } else { Ok(fallback) }
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node> {
        let Some((node, size)) = self.anchors.get(&anchor).cloned() else {
            return Err(Diagnostic::new("an alias cannot be used inside the value that it names", span));
        };
        self.grow(size, &span)?;
        if depth + node.depth() > limits::DEPTH {
            return Err(limits::too_deep(span));
        }
        Ok(node)
    }

    fn grow(&mut self, by: Size, span: &Span) -> Result<()> {
        self.size = self.size + by;
        if self.size.is_within_limits() {
            return Ok(());
        }
        let (values, mebibytes) = (limits::VALUES, limits::EXPANDED_BYTES >> 20);
        let message =
            format!("the file holds more than {values} values or {mebibytes} MiB, counting aliases");
        Err(Diagnostic::new(message, span.clone()).help("split it, or send large bodies with `file`"))
    }

    fn list(&mut self, start: &Span, depth: usize) -> Result<Node> {
        let (mut items, mut whole) = (Vec::new(), start.clone());
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(Node { kind: Kind::List(items.into()), span: close(whole, &span, "]") });
            }
            whole = whole.through(&span);
            let item = self.node(event, span, depth + 1)?;
            whole = whole.through(&item.span);
            items.push(item);
        }
    }

    fn map(&mut self, start: &Span, depth: usize) -> Result<Node> {
        let (mut entries, mut merged, mut whole) = (IndexMap::new(), Vec::new(), start.clone());
        loop {
            let (event, key_span) = self.next()?;
            let (key, style): (Arc<str>, _) = match event.scalar() {
                Some((key, style)) => (key.into(), style),
                None if matches!(event, Event::MappingEnd { .. }) => {
                    whole = close(whole, &key_span, "}");
                    break;
                }
                None => return Err(self.hinted("a key must be plain text".into(), key_span)),
            };
            self.grow(Size { values: 0, bytes: key.len() }, &key_span)?;
            let (event, span) = self.next()?;
            // A value that is left out has no place of its own.
            let is_left_out = matches!(event.scalar(), Some((_, ScalarStyle::Plain { implicit: true, .. })));
            if self.is_strict && is_left_out && !key_span.following().trim_start().starts_with(':') {
                return Err(no_colon(&key, key_span));
            }
            let span = if is_left_out { key_span.clone() } else { span };
            whole = whole.through(&span);
            let value = self.node(event, span, depth + 1)?;
            whole = whole.through(&value.span);
            if &*key == "<<" && matches!(style, ScalarStyle::Plain { .. }) {
                for map in value.one_or_more() {
                    merged.extend_from_slice(map.entries()?);
                }
            } else if let Some(first) = entries.get(&key) {
                return Err(given_twice(first, key_span));
            } else {
                entries.insert(Arc::clone(&key), Entry { key, key_span, value });
            }
        }
        for entry in merged {
            entries.entry(Arc::clone(&entry.key)).or_insert(entry);
        }
        Ok(Node { kind: Kind::Map(entries.into_values().collect()), span: whole })
    }

    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        let offset = error.marker().byte_offset().unwrap_or_default();
        // The parser may report a no-break space after a `:` only on the next line.
        let separator = self.source.span(0..usize::MAX).narrow(yaml_scalar::NBSP_SEPARATOR);
        if separator.text() == yaml_scalar::NBSP_SEPARATOR
            && separator.line().abs_diff(error.marker().line()) <= 1
        {
            return yaml_scalar::nbsp_error().at(&separator);
        }
        // An error at the very end is shown on the last line that has text.
        let offset = offset.min(self.source.text().trim_end().len());
        self.hinted(format!("not valid YAML: {}", error.info()), self.source.span(offset..offset))
    }

    /// An error with advice on the most likely mistake in its line.
    fn hinted(&self, message: String, span: Span) -> Diagnostic {
        let line = line_of(self.source, &span);
        let indentation = &line[..line.len() - line.trim_start().len()];
        let hint = if let Some(name) = crate::template::mustache(line) {
            Some(format!("a variable is written `${{{name}}}`, in quotes when inside `{{ }}` or `[ ]`"))
        } else if indentation.contains('\t') {
            Some("indent with spaces, not tabs".into())
        } else if let Some(hint) = common_hint(&message, line) {
            Some(hint.into())
        } else if message.contains("mapping values are not allowed") {
            Some("quote text that holds `: `, and check this line's indentation".into())
        } else if line.contains("${") {
            Some("inside `{ }` or `[ ]`, quote text that holds a variable: \"${name}\"".into())
        } else if line.contains("$[") || (line.contains("$.") && line.contains('[')) {
            Some("inside `{ }` or `[ ]`, quote a path that holds brackets: \"$[0].id\"".into())
        } else {
            None
        };
        Diagnostic { message, span, help: hint.into_iter().collect() }
    }
}

/// Extends `whole` over a closing bracket. An indented block is not extended, because its end event lies at
/// whatever comes next.
fn close(whole: Span, end: &Span, bracket: &str) -> Span {
    if end.text() == bracket { whole.through(end) } else { whole }
}

/// YAML reads `{ text: Hello, world }` as two keys, and `{a:1}` as one key with no value.
fn no_colon(key: &str, span: Span) -> Diagnostic {
    let help = if key.contains(':') {
        "put a space after the `:`"
    } else {
        "inside `{ }`, quote text that holds a comma"
    };
    Diagnostic::new(format!("`{}` is read as a key with no value", shorten(key, 80)), span).help(help)
}

fn given_twice(first: &Entry, second: Span) -> Diagnostic {
    Diagnostic::new(format!("the key `{}` is given twice", first.key), second)
        .help(format!("it is also on line {}", first.key_span.line()))
}

fn is_tagged_text(tag: Option<&Tag>, span: &Span) -> Result<bool> {
    match tag {
        None => Ok(false),
        Some(tag) if tag.is_yaml_core_schema_tag("str") => Ok(true),
        Some(tag) => {
            Err(Diagnostic::new(format!("the tag `{}` has no meaning here", tag.original()), span.clone())
                .help("quote text that starts with `!`"))
        }
    }
}
