//! Compiles a value in a file into a matcher.

use indexmap::IndexMap;
use serde_json::Value;

use super::operators::OPERATORS;
use super::types::{Schema, Type, parse_time};
use super::{Check, Comparison, Matcher, Shape, number, preview};
use crate::node::{Entry, Kind, Node, Result, choose};
use crate::scope::Scope;
use crate::template::Template;
use crate::{Diagnostic, Invalid};

impl Scope<'_> {
    /// Compiles a matcher for values of one `shape`.
    pub fn matcher(&self, node: &Node, shape: Shape) -> Result<Matcher> {
        Reader { scope: self, shape, exact: false }.read(node)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    scope: &'a Scope<'a>,
    shape: Shape,
    /// Under `$exact`, where objects may have no extra keys.
    exact: bool,
}

impl Reader<'_> {
    fn of(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    fn partial(self) -> Self {
        Self { exact: false, ..self }
    }

    fn read(self, node: &Node) -> Result<Matcher> {
        let check = match (&node.kind, self.shape.element()) {
            (Kind::Map(entries), _) => return self.map(node, entries),
            (Kind::List(_), Some(element)) => Check::Array(node.each(|item| self.of(element).read(item))?),
            (Kind::List(_), None) => return Err(node.expected(self.shape.noun())),
            _ => return self.scalar(node),
        };
        Ok(Matcher::new(check, &node.span))
    }

    fn scalar(self, node: &Node) -> Result<Matcher> {
        let is_variable =
            matches!(node.kind, Kind::Text(_)) && Template::read(node)?.sole_reference().is_some();
        let value = self.scope.json(node)?;
        if is_variable && self.scope.is_unresolved(node) {
            return Ok(Matcher::new(Check::Present, &node.span));
        }
        self.example(node, value, is_variable)
    }

    /// A value with no operators in it. What comes from a variable is data, whatever its keys.
    fn example(self, node: &Node, value: Value, is_variable: bool) -> Result<Matcher> {
        let text = |value: &Value| match value {
            Value::String(_) => Ok(value.clone()),
            _ if is_variable => Ok(value.to_string().into()),
            _ => node.scalar().map(Value::from),
        };
        let value = match (self.shape, value) {
            (Shape::Any, value) => value,
            (Shape::Integer, Value::Number(number)) if number::is_integer(&number) => number.into(),
            (Shape::Addresses, value @ Value::String(_)) => Value::Array(vec![value]),
            (
                Shape::Text | Shape::TextOrList,
                value @ (Value::String(_) | Value::Number(_) | Value::Bool(_)),
            ) => text(&value)?,
            (shape, Value::Array(items)) if let Some(element) = shape.element() => {
                let items = items.into_iter().map(|item| self.of(element).example(node, item, true));
                return Ok(Matcher::new(Check::Array(items.collect::<Result<_>>()?), &node.span));
            }
            (Shape::Map(_) | Shape::Headers | Shape::Record(_), Value::Object(object)) => {
                let mut fields = IndexMap::new();
                for (key, value) in object {
                    let (key, shape) = self.field(key).map_err(|invalid| invalid.at(&node.span))?;
                    fields.insert(key, self.of(shape).example(node, value, true)?);
                }
                return Ok(self.object(node, fields));
            }
            (shape, value) if is_variable => {
                return Err(node.error(format!(
                    "expected {}, but this variable is {}",
                    shape.noun(),
                    preview(&value)
                )));
            }
            (Shape::Text | Shape::TextOrList, _) => {
                return Err(node
                    .expected("text")
                    .help("to say that it is not there, write `{ $absent: true }`"));
            }
            (shape, _) => return Err(node.expected(shape.noun())),
        };
        Ok(Matcher::from_value(&value, &node.span, self.exact))
    }

    fn map(self, node: &Node, entries: &[Entry]) -> Result<Matcher> {
        let (operators, plain): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| is_operator(&entry.key));
        if let Some(exact) = operators.iter().find(|entry| &*entry.key == "$exact" && !plain.is_empty()) {
            return Err(exact
                .error("`$exact` takes the whole value")
                .help("move the other keys into it: `$exact: { ... }`"));
        }
        let mut all: Vec<_> =
            operators.into_iter().map(|entry| self.operator(entry)).collect::<Result<_>>()?;
        if all.is_empty() || !plain.is_empty() {
            all.push(self.fields(node, &plain)?);
        }
        Ok(if all.len() == 1 { all.remove(0) } else { Matcher::new(Check::All(all), &node.span) })
    }

    fn fields(self, node: &Node, entries: &[&Entry]) -> Result<Matcher> {
        if !self.shape.can_be_object() {
            let error = node.expected(self.shape.noun());
            let meant = entries
                .iter()
                .map(|entry| format!("${}", entry.key))
                .find(|key| OPERATORS.iter().any(|operator| operator.name == key));
            return Err(match meant {
                Some(meant) => error.help(format!("did you mean `{meant}`?")),
                None => error,
            });
        }
        let mut fields = IndexMap::new();
        for &entry in entries {
            let unescaped =
                entry.key.strip_prefix('$').filter(|rest| rest.starts_with('$') && !rest.starts_with("${"));
            let entry = Entry { key: unescaped.unwrap_or(&entry.key).into(), ..entry.clone() };
            let key = self.scope.key(&entry, |_| false)?;
            let (key, shape) = self.field(key).map_err(|invalid| invalid.at(&entry.key_span))?;
            if fields.insert(key, self.of(shape).value_of_key(&entry.value)?).is_some() {
                return Err(entry.error(format!("the key `{}` is given twice", entry.key)));
            }
        }
        Ok(self.object(node, fields))
    }

    /// A key as it will appear in the matched value, and the shape of the key's value.
    fn field(self, key: String) -> Result<(String, Shape), Invalid> {
        match self.shape {
            Shape::Headers => Ok((key.to_ascii_lowercase(), Shape::Text)),
            Shape::Record(known) => choose("key", &key, known).map(|shape| (key, shape)),
            Shape::Map(shape) => Ok((key, *shape)),
            _ => Ok((key, Shape::Any)),
        }
    }

    fn object(self, node: &Node, fields: IndexMap<String, Matcher>) -> Matcher {
        Matcher::new(if self.exact { Check::ExactObject(fields) } else { Check::Object(fields) }, &node.span)
    }

    /// Like [`Reader::read`], in the one place where `$absent` means something.
    fn value_of_key(self, node: &Node) -> Result<Matcher> {
        match node.entries() {
            Ok([Entry { key, value, .. }]) if &**key == "$absent" => Ok(Matcher::new(
                if self.scope.bool(value)? { Check::Absent } else { Check::Present },
                &node.span,
            )),
            _ => self.read(node),
        }
    }

    fn operator(self, entry: &Entry) -> Result<Matcher> {
        let (node, shape) = (&entry.value, self.shape);
        let misplaced = || {
            entry.error(format!(
                "this `{}` can never match here, where the value is {}",
                entry.key,
                shape.noun()
            ))
        };
        let compare = |comparison| match self.scope.json(node)? {
            Value::Number(bound) if shape.can_be_number() => Ok(Check::Compare(comparison, bound)),
            Value::String(text) if let Some(bound) = parse_time(&text) => {
                if shape.can_be_text() {
                    Ok(Check::CompareTime(comparison, bound))
                } else {
                    Err(misplaced())
                }
            }
            Value::Number(_) => Err(misplaced()),
            _ if self.scope.is_unresolved(node) => Ok(Check::Present),
            other => {
                Err(node.error(format!("expected a number or an RFC 3339 time, found {}", preview(&other))))
            }
        };
        let check = match &*entry.key {
            "$type" => match self.types(node)? {
                types if self.scope.is_unresolved(node) || types.iter().any(|&kind| shape.can_be(kind)) => {
                    Check::Type(types)
                }
                _ => return Err(misplaced()),
            },
            "$regex" if shape.can_be_text() => Check::Regex(self.scope.pattern(node)?),
            "$absent" => return Err(entry.error("`$absent` must stand alone as the value of a key")),
            "$exact" => return Self { exact: true, ..self }.read(node),
            "$contains" => {
                let part = match shape.element() {
                    Some(element) => element,
                    None if shape.can_be_text() => Shape::Text,
                    None => return Err(misplaced()),
                };
                if matches!(shape, Shape::Text) {
                    node.scalar()?;
                }
                Check::Contains(self.partial().of(part).read(node)?)
            }
            "$unordered" if shape.element().is_some() => return self.partial().unordered(node),
            "$len" if !matches!(shape, Shape::Integer) => Check::Len(self.of(Shape::Integer).read(node)?),
            "$each" if let Some(element) = shape.element() => Check::Each(self.of(element).read(node)?),
            "$in" => self.choices(node)?,
            "$gt" => compare(Comparison::Gt)?,
            "$gte" => compare(Comparison::Gte)?,
            "$lt" => compare(Comparison::Lt)?,
            "$lte" => compare(Comparison::Lte)?,
            "$not" => Check::Not(self.read(node)?),
            "$schema" => Check::Schema(self.schema(node)?),
            "$regex" | "$unordered" | "$len" | "$each" => return Err(misplaced()),
            _ => return Err(unknown_operator(entry)),
        };
        Ok(Matcher::new(check, &node.span))
    }

    fn choices(self, node: &Node) -> Result<Check> {
        match (&node.kind, self.scope.json(node)) {
            (Kind::List(items), _) if items.is_empty() => Err(node.error("nothing can match an empty list")),
            (Kind::List(_), _) => node.each(|choice| self.read(choice)).map(Check::In),
            (_, Ok(Value::Array(items))) => items
                .into_iter()
                .map(|item| self.example(node, item, true))
                .collect::<Result<_>>()
                .map(Check::In),
            _ if self.scope.is_unresolved(node) => Ok(Check::Present),
            (_, value) => value.and_then(|_| Err(node.expected("a list"))),
        }
    }

    fn types(self, node: &Node) -> Result<Vec<Type>> {
        let one = |node: &Node| match node.kind {
            Kind::Null => Ok(Type::Null),
            _ => self.scope.parse(node, "string", |name| choose("type", name, Type::NAMES)),
        };
        match node.one_or_more() {
            [] => Err(node.error("name at least one type")),
            names => names.iter().map(one).collect(),
        }
    }

    fn unordered(self, node: &Node) -> Result<Matcher> {
        let list = self.read(node)?;
        match &*list.check {
            Check::Array(items) => Ok(Matcher::new(Check::Unordered(items.clone()), &node.span)),
            Check::Present => Ok(list),
            _ => Err(node.expected("a list")),
        }
    }

    fn schema(self, node: &Node) -> Result<Schema> {
        let json = self.scope.json(node)?;
        if json.is_string() {
            return Err(node
                .expected("a JSON Schema")
                .help("for the literal key `$schema`, write `$$schema`"));
        }
        Schema::try_from(if self.scope.is_unresolved(node) { true.into() } else { json })
            .map_err(|message| node.error(message))
    }
}

/// `$$ref` is an escaped key and `${name}` is a variable.
fn is_operator(key: &str) -> bool {
    key.strip_prefix('$').is_some_and(|rest| !rest.starts_with(['$', '{']))
}

fn unknown_operator(entry: &Entry) -> Diagnostic {
    Invalid::unknown("operator", &entry.key, OPERATORS.iter().map(|operator| operator.name))
        .at(&entry.key_span)
        .help(format!("for the literal key `{0}`, write `${0}`", entry.key))
}
