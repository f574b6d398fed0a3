//! Reading the values of a test file, with variables put in.
//!
//! A step is read twice by the same code: when its file is loaded, to find every mistake that can be
//! found then, and again just before it runs. The first time, some variables have a name but no value
//! yet, and a stand-in takes the place of whatever depends on them.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;

use http::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::limits::{self, Size, measure, too_deep, too_large, too_many_copies};
use crate::node::{Entry, Kind, Node, Result};
use crate::pattern::Budget;
use crate::template::{Reference, Template, mustache};
use crate::{Invalid, Pattern, Span, Spanned, Variables, paths, preview};

/// A set of names.
pub type Names = BTreeSet<String>;

/// The variables that a value may use.
pub struct Scope<'a> {
    values: &'a Variables,
    /// `None` when every value is there.
    preview: Option<Preview<'a>>,
    /// All that variables have put in so far.
    copied: Cell<Size>,
    patterns: Budget,
}

/// What is known at load time about the variables that have no value yet.
#[derive(Clone, Copy)]
pub struct Preview<'a> {
    /// Names that will have a value by the time this runs.
    pub pending: &'a Names,
    /// Names that this test captures at some point.
    pub captured: &'a Names,
    /// Takes any name on trust, for a file that counts on those that include it.
    pub trusting: bool,
    /// Collects the files that will be read.
    pub files: &'a RefCell<Vec<Spanned<PathBuf>>>,
    /// For the whole file.
    pub patterns: &'a Budget,
}

impl<'a> Scope<'a> {
    /// A scope in which every variable has its value.
    pub fn new(values: &'a Variables) -> Self {
        Self { values, preview: None, copied: Cell::default(), patterns: Budget::of(limits::PATTERN_MIB) }
    }

    /// A scope for checking a file, before all variables have values.
    pub fn previewing(values: &'a Variables, preview: Preview<'a>) -> Self {
        Self { preview: Some(preview), ..Self::new(values) }
    }

    fn is_pending(&self, name: &str) -> bool {
        self.preview.is_some_and(|preview| {
            preview.pending.contains(name) || (preview.trusting && !self.values.contains_key(name))
        })
    }

    /// The value of a reference; `None` if it has none yet.
    fn lookup(&self, reference: &Reference) -> Result<Option<&'a Value>, Invalid> {
        let Reference::Variable(name) = reference else {
            return Err(Invalid::new("only sandtest.toml can read the caller's variables")
                .help("give it a name under `[env]` there, and use that name here"));
        };
        if self.is_pending(name) {
            return Ok(None);
        }
        if let Some(value) = self.values.get(name) {
            return self.count_copy(value).map(|()| Some(value));
        }
        Err(self.unknown(name))
    }

    fn count_copy(&self, value: &Value) -> Result<(), Invalid> {
        // Once it is over, measuring would only take time.
        if self.copied.get().is_within_limits() {
            self.copied.update(|copied| copied + measure(value).0);
        }
        if self.copied.get().is_within_limits() { Ok(()) } else { Err(too_many_copies()) }
    }

    fn unknown(&self, name: &str) -> Invalid {
        if self.preview.is_some_and(|preview| preview.captured.contains(name)) {
            return Invalid::new(format!("the variable `{name}` is used before it is captured"));
        }
        let pending = self.preview.iter().flat_map(|preview| preview.pending);
        let known = self.values.keys().chain(pending).map(String::as_str);
        let help = match crate::nearest(name, known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "names come from `vars`, the stack's variables and the captures of earlier steps".into(),
        };
        Invalid::new(format!("unknown variable `{name}`")).help(help)
    }

    /// Whether the value depends on a variable that has no value yet.
    pub fn is_open(&self, node: &Node) -> bool {
        match &node.kind {
            _ if self.preview.is_none() => false,
            Kind::Text(_) => {
                Template::read(node).is_ok_and(|text| text.variables().any(|name| self.is_pending(name)))
            }
            Kind::List(items) => items.iter().any(|item| self.is_open(item)),
            Kind::Map(entries) => {
                entries.iter().any(|entry| self.is_open(&entry.key_node()) || self.is_open(&entry.value))
            }
            Kind::Null | Kind::Bool(_) | Kind::Number(_) => false,
        }
    }

    /// Whether the value is one variable and nothing else, and that has no value yet.
    pub fn is_open_variable(&self, node: &Node) -> Result<bool> {
        Ok(self.is_open(node) && Template::read(node)?.sole_reference().is_some())
    }

    /// Whether the text needs a capture that a later step of this test makes.
    pub fn awaits_capture(&self, node: &Node) -> bool {
        let is_awaited = |name: &str| {
            !self.values.contains_key(name)
                && !self.is_pending(name)
                && self.preview.is_none_or(|preview| preview.captured.contains(name))
        };
        Template::read(node).is_ok_and(|text| text.variables().any(is_awaited))
    }

    /// The first variable that is named in text that takes none, and its place.
    pub fn variable_in<'n>(&self, node: &'n Node) -> Option<(Span, &'n str)> {
        let is_variable = |name: &&str| {
            self.preview
                .is_some_and(|preview| preview.pending.contains(*name) || self.values.contains_key(*name))
        };
        let name = crate::template::variable_names_in(node.scalar().ok()?).find(is_variable)?;
        Some((node.span.narrow(&format!("${{{name}}}")), name))
    }

    fn render(&self, template: &Template, escape: fn(Cow<'a, str>) -> Cow<'a, str>) -> Result<String> {
        template.render(|reference| match self.lookup(reference)? {
            None => Ok("0".into()),
            Some(Value::String(text)) => Ok(escape(text.into())),
            Some(Value::Null) => Err(Invalid::new("this variable is null, which has no text")),
            Some(other) => Ok(escape(other.to_string().into())),
        })
    }

    /// Text with its variables put in.
    pub fn text(&self, node: &Node) -> Result<String> {
        self.render(&Template::read(node)?, |text| text)
    }

    /// Parses the text, or else `stand_in` while the text is not known.
    pub fn parse<T>(
        &self,
        node: &Node,
        stand_in: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<T> {
        let text = self.text(node)?;
        parse(if self.is_open(node) { stand_in } else { &text }).map_err(|invalid| invalid.at(&node.span))
    }

    /// A variable inside a regular expression matches its own text; one that stands alone is the expression.
    pub fn pattern(&self, node: &Node) -> Result<Pattern> {
        let template = Template::read(node)?;
        let compile = |text: &str| {
            self.patterns.spend(|| match self.preview {
                Some(file) => file.patterns.spend(|| text.parse()),
                None => text.parse(),
            })
        };
        if template.sole_reference().is_some() {
            return self.parse(node, "", compile);
        }
        compile(&self.render(&template, |text| regex::escape(&text).into())?)
            .map_err(|invalid| invalid.at(&node.span))
    }

    /// Any JSON. Text that is only a variable has that variable's type, and is null until it is known.
    pub fn json(&self, node: &Node) -> Result<Value> {
        Ok(match &node.kind {
            Kind::Null => Value::Null,
            Kind::Bool(value) => Value::Bool(*value),
            Kind::Number(digits) => {
                Value::Number(digits.parse().map_err(|_| node.expected("a JSON number"))?)
            }
            Kind::Text(_) => {
                let template = Template::read(node)?;
                match template.sole_reference().map(|reference| self.lookup(reference)) {
                    Some(Ok(value)) => value.cloned().unwrap_or_default(),
                    _ => Value::String(self.render(&template, |text| text)?),
                }
            }
            Kind::List(_) => Value::Array(node.each(|item| self.json(item))?),
            Kind::Map(entries) => {
                let mut object = Map::new();
                for entry in entries.iter() {
                    let key = self.key(entry, |key| object.contains_key(key))?;
                    object.insert(key, self.json(&entry.value)?);
                }
                Value::Object(object)
            }
        })
    }

    /// The value of an entry of `vars`. These can copy each other, so they are held to the limits again.
    /// `copied` is the count that all the entries share.
    pub fn variable(&self, node: &Node, copied: &mut Size) -> Result<Value> {
        self.copied.set(*copied);
        let value = self.json(node);
        *copied = self.copied.get();
        let value = value?;
        match measure(&value) {
            (_, depth) if depth > limits::DEPTH => Err(too_deep(node.span.clone())),
            (size, _) if size.bytes > limits::VALUE_BYTES => Err(too_large(node.span.clone())),
            _ => Ok(value),
        }
    }

    /// A key with its variables put in, which must not make it equal to another.
    pub fn key(&self, entry: &Entry, is_taken: impl Fn(&str) -> bool) -> Result<String> {
        let node = entry.key_node();
        match self.text(&node)? {
            _ if self.is_open(&node) => Ok(entry.key.to_string()),
            key if is_taken(&key) => Err(entry.error(format!("the key `{key}` is given twice"))),
            key => Ok(key),
        }
    }

    /// JSON of one type, or `stand_in` while it is not known.
    pub fn typed<T>(
        &self,
        node: &Node,
        wanted: &str,
        stand_in: T,
        pick: fn(&Value) -> Option<T>,
    ) -> Result<T> {
        let value = self.json(node)?;
        match pick(&value) {
            Some(picked) => Ok(picked),
            None if value.is_null() && self.is_open(node) => Ok(stand_in),
            None => Err(node.error(format!("expected {wanted}, found {}", preview(&value)))),
        }
    }

    /// A boolean, or a variable that holds one.
    pub fn bool(&self, node: &Node) -> Result<bool> {
        self.typed(node, "`true` or `false`", true, Value::as_bool)
    }

    /// A table, or a variable that holds one.
    pub fn object(&self, node: &Node) -> Result<Value> {
        self.typed(node, "an object", Value::Null, |value| value.is_object().then(|| value.clone()))
    }

    /// A path, which starts from the folder of the file that it is written in.
    pub fn path(&self, node: &Node) -> Result<Spanned<PathBuf>> {
        let value = paths::join(node.span.folder(), self.parse(node, "file", paths::parse)?);
        Ok(Spanned { value, span: node.span.clone() })
    }

    /// The path of a file that has to exist.
    pub fn file(&self, node: &Node) -> Result<Spanned<PathBuf>> {
        let path = self.path(node)?;
        if let Some(preview) = self.preview.filter(|_| !self.is_open(node)) {
            preview.files.borrow_mut().push(path.clone());
        }
        Ok(path)
    }

    /// The name of an HTTP header.
    pub fn header_name(&self, node: &Node) -> Result<HeaderName> {
        self.parse(node, "name", |name| {
            name.parse().map_err(|_| Invalid::new(format!("`{name}` is not a header's name")))
        })
    }

    /// The value of an HTTP header.
    pub fn header_value(&self, node: &Node) -> Result<HeaderValue> {
        refuse_mustache(node)?;
        HeaderValue::try_from(self.text(node)?)
            .map_err(|_| node.error("a header's value cannot hold a line break or another control character"))
    }
}

/// Catches `{{name}}` in the places where it is never meant as text.
pub fn refuse_mustache(node: &Node) -> Result<()> {
    mustache(node.scalar()?).map_or(Ok(()), |name| {
        Err(node.error(format!("`{{{{{name}}}}}` is not a variable")).help(format!("write `${{{name}}}`")))
    })
}
