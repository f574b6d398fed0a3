//! The tree that TOML and YAML both become, and the readers of its plain values.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::schema::Key;
use crate::text::{either, shorten};
use crate::{Diagnostic, Invalid, Span, limits, paths};

/// The result of reading a part of a file.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// A value and its place. Cloning is cheap, which keeps YAML aliases cheap.
#[derive(Clone, Debug)]
pub struct Node {
    /// The value.
    pub kind: Kind,
    /// Where it is written.
    pub span: Span,
}

/// The kinds of value.
#[derive(Clone, Debug)]
pub enum Kind {
    /// No value.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// In JSON's syntax, with every digit that was typed.
    Number(Arc<str>),
    /// A string.
    Text(Arc<str>),
    /// A list.
    List(Arc<[Node]>),
    /// A table.
    Map(Arc<[Entry]>),
}

/// A key and its value. No two entries of a map have the same key.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The key.
    pub key: Arc<str>,
    /// Where the key is written.
    pub key_span: Span,
    /// The value.
    pub value: Node,
}

impl Entry {
    /// The key as a value, for the readers of values.
    pub fn key_node(&self) -> Node {
        Node { kind: Kind::Text(Arc::clone(&self.key)), span: self.key_span.clone() }
    }

    /// A mistake at the key.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message, self.key_span.clone())
    }
}

impl Node {
    /// A mistake at this value.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message, self.span.clone())
    }

    /// The mistake of finding this value in place of `wanted`.
    pub fn expected(&self, wanted: &str) -> Diagnostic {
        let found = match &self.kind {
            Kind::Null => "nothing".into(),
            Kind::Bool(value) => format!("`{value}`"),
            Kind::Number(digits) => format!("the number {}", shorten(digits, 40)),
            Kind::Text(text) => format!("the text {:?}", shorten(text, 40)),
            Kind::List(_) => "a list".into(),
            Kind::Map(_) => "a table".into(),
        };
        self.error(format!("expected {wanted}, found {found}"))
    }

    /// Whether there is no value.
    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    /// Whether this is a table.
    pub fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(_))
    }

    pub(crate) fn depth(&self) -> usize {
        match &self.kind {
            Kind::List(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Kind::Map(entries) => 1 + entries.iter().map(|entry| entry.value.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// The value as typed, with no variables put in.
    pub fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Null => Value::Null,
            Kind::Bool(value) => (*value).into(),
            Kind::Number(digits) => digits.parse().map_or_else(|_| (**digits).into(), Value::Number),
            Kind::Text(text) => (**text).into(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Map(entries) => entries.iter().map(|entry| (&*entry.key, entry.value.to_json())).collect(),
        }
    }

    /// The value of a key, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        Some(&self.entries().ok()?.iter().find(|entry| *entry.key == *key)?.value)
    }

    /// Text; a number or a boolean counts, as it was typed.
    pub fn scalar(&self) -> Result<&str> {
        match &self.kind {
            Kind::Text(text) | Kind::Number(text) => Ok(text),
            Kind::Bool(_) => Ok(self.span.text()),
            _ => Err(self.expected("text")),
        }
    }

    /// Text that is not blank and has no zero character.
    pub fn non_blank_text(&self) -> Result<String> {
        match self.scalar()? {
            text if text.trim().is_empty() => Err(self.error("this must not be empty")),
            text if text.contains('\0') => Err(self.error("this must not hold a zero character")),
            text => Ok(text.to_owned()),
        }
    }

    /// Parses the text, and points an error at it.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T> {
        parse(self.scalar()?).map_err(|invalid| invalid.at(&self.span))
    }

    /// `true` or `false`.
    pub fn bool(&self) -> Result<bool> {
        match self.kind {
            Kind::Bool(value) => Ok(value),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    /// A path, which starts from the folder of the file that it is written in.
    pub fn path(&self) -> Result<PathBuf> {
        Ok(paths::join(self.span.folder(), self.parse(paths::parse)?))
    }

    /// One of `choices`, by its name. An error calls it a `what`.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        self.parse(|word| choose(what, word, choices))
    }

    /// The items of a list.
    pub fn list(&self) -> Result<&[Self]> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => Err(self.expected("a list")),
        }
    }

    /// Reads each item of a list.
    pub fn each<T>(&self, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.list()?.iter().map(read).collect()
    }

    /// The items of a list, or else the value itself.
    pub fn one_or_more(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The entries of a table.
    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.kind {
            Kind::Map(entries) => Ok(entries),
            _ => Err(self.expected("a table of keys and values")),
        }
    }

    /// A map that has only these keys.
    pub fn table(&self, keys: &[Key]) -> Result<Table<'_>> {
        let (entries, names) = (self.entries()?, || keys.iter().map(|key| key.name));
        match entries.iter().find(|entry| names().all(|name| *name != *entry.key)) {
            Some(entry) => Err(Invalid::unknown("key", &entry.key, names()).at(&entry.key_span)),
            None => Ok(Table { node: self, entries }),
        }
    }
}

/// A map whose keys are all known.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    node: &'a Node,
    entries: &'a [Entry],
}

impl<'a> Table<'a> {
    /// The entry of `key`, if it is there.
    pub fn entry(self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| *entry.key == *key)
    }

    /// The value of `key`, if it is there.
    pub fn get(self, key: &str) -> Option<&'a Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// Reads the value of `key`, if it is there.
    pub fn optional<T>(self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads the value of `key`, or gives the type's default.
    pub fn or_default<T: Default>(self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<T> {
        Ok(self.optional(key, read)?.unwrap_or_default())
    }

    /// The value of `key`, which must be there.
    pub fn required(self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| self.node.error(format!("the key `{key}` is missing")))
    }

    /// The entry of whichever of `keys` is there. Two are an error.
    pub fn at_most_one(self, keys: &[&str]) -> Result<Option<&'a Entry>> {
        let mut found = self.entries.iter().filter(|entry| keys.contains(&&*entry.key));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                Err(clash(first, second).help(format!("give only one of {}", either(keys.iter().copied()))))
            }
            (first, _) => Ok(first),
        }
    }

    /// Like [`Self::at_most_one`], but one must be there.
    pub fn exactly_one(self, keys: &[&str]) -> Result<&'a Entry> {
        let missing = || self.node.error(format!("one of {} is missing", either(keys.iter().copied())));
        self.at_most_one(keys)?.ok_or_else(missing)
    }

    /// Fails if the table has one of `keys` together with one of `others`.
    pub fn check_exclusive(self, keys: &[&str], others: &[&str], why: &str) -> Result<()> {
        let any_of = |keys: &[&str]| keys.iter().find_map(|key| self.entry(key));
        match (any_of(keys), any_of(others)) {
            (Some(first), Some(second)) => Err(clash(first, second).help(why)),
            _ => Ok(()),
        }
    }
}

fn clash(first: &Entry, second: &Entry) -> Diagnostic {
    second.error(format!("`{}` cannot be used together with `{}`", second.key, first.key))
}

pub(crate) fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let found = choices.iter().find(|(name, _)| *name == word).map(|&(_, value)| value);
    found.ok_or_else(|| Invalid::unknown(what, word, choices.iter().map(|&(name, _)| name)))
}

/// Reads a duration such as `500ms` or `2m`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= Duration::from_hours(24 * limits::DURATION_DAYS) => Ok(duration),
        Ok(_) => Err(Invalid::new(format!("`{text}` is longer than {} days", limits::DURATION_DAYS))),
        Err(_) => Err(Invalid::new(format!("`{text}` is not a duration"))
            .help("write a number and a unit, such as `500ms`, `30s` or `2m`")),
    }
}

/// Reads a timeout: a duration above zero.
pub fn parse_timeout(text: &str) -> Result<Duration, Invalid> {
    let duration = parse_duration(text)?;
    if duration.is_zero() {
        return Err(Invalid::new("nothing can finish in no time").help("write a duration above zero"));
    }
    Ok(duration)
}
