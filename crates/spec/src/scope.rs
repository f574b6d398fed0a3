//! Reading the values of a test file, with variables put in.
//!
//! A step is read twice by the same code: when its file is loaded, to find every mistake that can be found
//! then, and again just before it runs. The first time, some variables have a name but no value yet, and a
//! placeholder takes the place of whatever depends on them.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;

use http::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::limits::{self, Size, measure, too_deep, too_large, too_many_copies};
use crate::node::{Entry, Kind, Node, Result};
use crate::pattern::PatternBudget;
use crate::template::{Reference, Template, refuse_mustache, request_part};
use crate::{Invalid, Pattern, Span, Spanned, Variables, paths, preview};

/// A set of names.
pub type Names = BTreeSet<String>;

/// The variables that a value may use.
pub struct Scope<'a> {
    values: &'a Variables,
    /// Variables that hide those above. The last comes first.
    layers: Vec<&'a Variables>,
    /// `None` when every variable has its value.
    context: Option<LoadContext<'a>>,
    /// Whether the parts of a stub's request count as variables that have no value yet.
    awaits_request: bool,
    /// The total size of the values that variables have inserted so far.
    copied: Cell<Size>,
    patterns: PatternBudget,
}

/// What a scope needs while a file is loaded, when some variables have no value yet.
#[derive(Clone, Copy)]
pub struct LoadContext<'a> {
    /// Names that will have a value by the time this runs.
    pub pending: &'a Names,
    /// Names that this test captures at some point.
    pub captured: &'a Names,
    /// Whether any name is accepted, for a file that relies on the files that include it.
    pub allows_unknown_names: bool,
    /// Collects the files that will be read.
    pub files: &'a RefCell<Vec<Spanned<PathBuf>>>,
    /// The budget for all the patterns of the file.
    pub patterns: &'a PatternBudget,
}

impl<'a> Scope<'a> {
    /// A scope in which every variable has its value.
    pub fn new(values: &'a Variables) -> Self {
        Self {
            values,
            layers: Vec::new(),
            context: None,
            awaits_request: false,
            copied: Cell::default(),
            patterns: PatternBudget::of(limits::PATTERN_MIB),
        }
    }

    /// A scope for checking a file, before all variables have values.
    pub fn at_load_time(values: &'a Variables, context: LoadContext<'a>) -> Self {
        Self { context: Some(context), ..Self::new(values) }
    }

    /// This scope with further variables, which hide any of the same names.
    #[must_use]
    pub fn with(&self, values: &'a Variables) -> Self {
        let layers = self.layers.iter().copied().chain([values]).collect();
        Self { layers, context: self.context, copied: self.copied.clone(), ..Self::new(self.values) }
    }

    /// This scope for reading a stub's response before its request has come.
    pub(crate) fn awaiting_request(&self) -> Self {
        Self {
            layers: self.layers.clone(),
            context: self.context,
            awaits_request: true,
            ..Self::new(self.values)
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Value> {
        self.layers.iter().rev().copied().chain([self.values]).find_map(|values| values.get(name))
    }

    fn is_pending(&self, name: &str) -> bool {
        if request_part(name).is_some() {
            return self.awaits_request;
        }
        let is_hidden = self.layers.iter().any(|layer| layer.contains_key(name));
        self.context.is_some_and(|context| {
            (context.pending.contains(name) && !is_hidden)
                || (context.allows_unknown_names && self.get(name).is_none())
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
        if let Some(value) = self.get(name) {
            return self.count_copy(value).map(|()| Some(value));
        }
        Err(self.unknown(name))
    }

    fn count_copy(&self, value: &Value) -> Result<(), Invalid> {
        // Once the limit is exceeded, further measuring would only waste time.
        if self.copied.get().is_within_limits() {
            self.copied.update(|copied| copied + measure(value).0);
        }
        if self.copied.get().is_within_limits() { Ok(()) } else { Err(too_many_copies()) }
    }

    fn unknown(&self, name: &str) -> Invalid {
        if request_part(name).is_some() {
            return Invalid::new(format!("`{name}` is known only in a stub's `respond`"));
        }
        if self.context.is_some_and(|context| context.captured.contains(name)) {
            return Invalid::new(format!("the variable `{name}` is used before it is captured"));
        }
        let pending = self.context.iter().flat_map(|context| context.pending);
        let known = self
            .values
            .keys()
            .chain(self.layers.iter().flat_map(|it| it.keys()))
            .chain(pending)
            .map(String::as_str);
        let help = match crate::nearest(name, known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "names come from `vars`, the stack's variables and the captures of earlier steps".into(),
        };
        Invalid::new(format!("unknown variable `{name}`")).help(help)
    }

    /// Whether the value depends on a variable that has no value yet.
    pub fn is_unresolved(&self, node: &Node) -> bool {
        match &node.kind {
            _ if self.context.is_none() && !self.awaits_request => false,
            Kind::Text(_) => {
                Template::read(node).is_ok_and(|text| text.variables().any(|name| self.is_pending(name)))
            }
            Kind::List(items) => items.iter().any(|item| self.is_unresolved(item)),
            Kind::Map(entries) => entries
                .iter()
                .any(|entry| self.is_unresolved(&entry.key_node()) || self.is_unresolved(&entry.value)),
            Kind::Null | Kind::Bool(_) | Kind::Number(_) => false,
        }
    }

    /// Whether the value is one variable and nothing else, and that has no value yet.
    pub fn is_unresolved_variable(&self, node: &Node) -> Result<bool> {
        Ok(self.is_unresolved(node) && Template::read(node)?.sole_reference().is_some())
    }

    /// Whether the text needs a capture that a later step of this test makes.
    pub fn awaits_capture(&self, node: &Node) -> bool {
        let is_awaited = |name: &str| {
            self.get(name).is_none()
                && !self.is_pending(name)
                && self.context.is_none_or(|context| context.captured.contains(name))
        };
        Template::read(node).is_ok_and(|text| text.variables().any(is_awaited))
    }

    /// For text in which variables are not expanded: the first known variable that it names, and its span.
    pub fn variable_in<'n>(&self, node: &'n Node) -> Option<(Span, &'n str)> {
        let is_variable = |name: &&str| {
            self.context.is_some_and(|context| context.pending.contains(*name) || self.get(name).is_some())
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

    /// Parses the text, or else `placeholder` while the text is not known.
    pub fn parse<T>(
        &self,
        node: &Node,
        placeholder: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<T> {
        let text = self.text(node)?;
        parse(if self.is_unresolved(node) { placeholder } else { &text })
            .map_err(|invalid| invalid.at(&node.span))
    }

    /// A variable inside a regular expression matches its own text; one that stands alone is the expression.
    pub fn pattern(&self, node: &Node) -> Result<Pattern> {
        let template = Template::read(node)?;
        let compile = |text: &str| {
            self.patterns.spend(|| match self.context {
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
            _ if self.is_unresolved(&node) => Ok(entry.key.to_string()),
            key if is_taken(&key) => Err(entry.error(format!("the key `{key}` is given twice"))),
            key => Ok(key),
        }
    }

    /// JSON of one type, or `placeholder` while it is not known.
    pub fn typed<T>(
        &self,
        node: &Node,
        wanted: &str,
        placeholder: T,
        pick: fn(&Value) -> Option<T>,
    ) -> Result<T> {
        let value = self.json(node)?;
        match pick(&value) {
            Some(picked) => Ok(picked),
            None if value.is_null() && self.is_unresolved(node) => Ok(placeholder),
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
        if let Some(context) = self.context
            && !self.is_unresolved(node)
        {
            context.files.borrow_mut().push(path.clone());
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
