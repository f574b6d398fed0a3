//! Messages about a user's files.

use std::collections::HashSet;
use std::error::Error;
use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use crate::text::{either, escape_controls, nearest, shorten};
use crate::{Redactor, Span, limits};

/// What is wrong with a value, wherever it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

impl Invalid {
    /// A mistake with no hint.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None }
    }

    /// Adds a hint on what to do.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// "unknown `what` `word`", with the nearest of the `known` words or else all of them.
    pub fn unknown<'a>(what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const MAX_LISTED: usize = 24;
        let known: Vec<_> = known.into_iter().collect();
        let help = match nearest(word, known.iter().copied()) {
            Some(meant) => Some(format!("did you mean `{meant}`?")),
            None if (1..=MAX_LISTED).contains(&known.len()) => Some(format!("expected {}", either(known))),
            None => None,
        };
        Self { message: format!("unknown {what} `{}`", shorten(word, 80).escape_debug()), help }
    }

    /// Makes a diagnostic that points at `span`.
    pub fn at(self, span: &Span) -> Diagnostic {
        Diagnostic { message: self.message, span: span.clone(), help: self.help.into_iter().collect() }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl Error for Invalid {}

/// An error at a place in a file. `Display` renders it with its snippet, starting with `error: `.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// Where.
    pub span: Span,
    /// What to do about it.
    pub help: Vec<String>,
}

impl Diagnostic {
    /// An error with no help yet.
    pub fn new(message: impl Into<String>, span: Span) -> Self {
        Self { message: message.into(), span, help: Vec::new() }
    }

    /// Adds a line of help.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    /// The message with its snippet, redacted and with control characters escaped.
    pub fn render(&self, color: bool) -> String {
        let redactor = Redactor::current();
        let sanitize = |text: &str| escape_controls(&redactor.text(text)).into_owned();
        let mut group = Group::with_title(Level::ERROR.primary_title(sanitize(&self.message)));
        if let Some(excerpt) = self.span.excerpt() {
            let (line, range) = excerpt.padded();
            let (line, range) = redactor.snippet(&line, range);
            // Escaping changes lengths, so the marked part is measured again.
            let parts = [&line[..range.start], &line[range.clone()], &line[range.end..]].map(escape_controls);
            let range = parts[0].len()..parts[0].len() + parts[1].len();
            let snippet = Snippet::source(parts.concat())
                .path(escape_controls(&excerpt.file).into_owned())
                .line_start(excerpt.line)
                .annotation(AnnotationKind::Primary.span(range));
            group = group.element(snippet);
        }
        group = group.elements(self.help.iter().map(|help| Level::HELP.message(sanitize(help))));
        if color { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl Error for Diagnostic {}

/// Everything found wrong with some files. `Display` renders each, starting with `error: `.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Collects the error of `result`, if any, so that checking can go on.
    pub fn keep<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        result.map_err(|errors| self.0.extend(errors.into().0)).ok()
    }

    /// `value` if no error was collected; else the errors, each once, in the order of their files.
    pub fn or_ok<T>(mut self, value: T) -> Result<T, Self> {
        let mut seen = HashSet::new();
        self.0.retain(|error| seen.insert((error.message.clone(), error.span.to_string())));
        self.0.sort_by_cached_key(|Diagnostic { span, .. }| {
            (span.file().map(str::to_owned), span.line(), span.column())
        });
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(error: Diagnostic) -> Self {
        Self(vec![error])
    }
}

/// The first errors with their snippets, and how many more there are.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown: Vec<_> = self.0.iter().take(limits::ERRORS_SHOWN).map(Diagnostic::to_string).collect();
        if self.0.len() > shown.len() {
            shown.push(format!("and {} more", self.0.len() - shown.len()));
        }
        f.write_str(&shown.join("\n\n"))
    }
}

impl Error for Diagnostics {}
