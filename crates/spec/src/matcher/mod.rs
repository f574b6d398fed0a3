//! The matcher, which both `expect` and a stub's `when` use.

mod candidates;
mod growth;
mod number;
mod operators;
mod read;
mod shape;
mod types;
mod unordered;
mod values;
mod walk;

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

pub use self::operators::matcher_schema;
pub use self::shape::Shape;
use self::types::{Schema, Type};
pub(crate) use self::values::{fields_value, query_value};
pub use self::values::{headers_value, preview};
pub(crate) use self::walk::{describe_violation, path_of};
use crate::text::shorten;
use crate::{Diagnostic, Pattern, Span, parse_json};

/// An example of a value, compiled. Cloning is cheap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matcher {
    check: Arc<Check>,
    span: Span,
}

#[derive(Debug, Serialize, Deserialize)]
enum Check {
    /// Null, a boolean, a number or a string.
    Equal(Value),
    Array(Vec<Matcher>),
    /// An object with at least these keys.
    Object(IndexMap<String, Matcher>),
    /// An object with no other keys.
    ExactObject(IndexMap<String, Matcher>),
    All(Vec<Matcher>),
    Type(Vec<Type>),
    Regex(Pattern),
    /// Only as a key's value: the key is missing.
    Absent,
    /// Only as a key's value: the key is there.
    Present,
    Contains(Matcher),
    Unordered(Vec<Matcher>),
    Len(Matcher),
    Compare(Comparison, Number),
    CompareTime(Comparison, jiff::Timestamp),
    /// An array of at least one element, all of which match.
    Each(Matcher),
    In(Vec<Matcher>),
    Not(Matcher),
    Schema(Schema),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Comparison {
    Gt,
    Gte,
    Lt,
    Lte,
}

impl Matcher {
    fn new(check: Check, span: &Span) -> Self {
        Self { check: Arc::new(check), span: span.clone() }
    }

    /// Matches like `example` written in a file, except that no key is an operator.
    pub fn like(example: &Value, span: &Span) -> Self {
        Self::from_value(example, span, false)
    }

    fn from_value(example: &Value, span: &Span, exact: bool) -> Self {
        let like = |value| Self::from_value(value, span, exact);
        let check = match example {
            Value::Array(items) => Check::Array(items.iter().map(like).collect()),
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, value)| (key.clone(), like(value))).collect();
                if exact { Check::ExactObject(fields) } else { Check::Object(fields) }
            }
            scalar => Check::Equal(scalar.clone()),
        };
        Self::new(check, span)
    }

    /// Where it is written.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Whether `value` matches. This is quicker than [`Matcher::check`].
    pub fn matches(&self, value: &Value) -> bool {
        walk::matches(self, value)
    }

    /// Every way in which `value` differs, with paths that start from `$`; empty if it matches.
    pub fn check(&self, value: &Value) -> Vec<Mismatch> {
        self.check_as("$", value)
    }

    /// Like [`Matcher::check`], with paths that start from `root`, such as `status` or `rows`.
    pub fn check_as(&self, root: &str, value: &Value) -> Vec<Mismatch> {
        walk::mismatches(self, root, value)
    }

    /// Like [`Matcher::check`] for a body, which fails if it is not JSON.
    pub fn check_json(&self, body: &[u8]) -> Vec<Mismatch> {
        match parse_json(body) {
            Ok(value) => self.check(&value),
            Err(error) if error.is_data() => {
                let message = format!("the JSON is too large to check: {error}");
                let help = Some("ask for less, or check it in a `run` step with a tool such as `jq`".into());
                vec![Mismatch { path: "$".into(), message, help, span: self.span.clone() }]
            }
            Err(error) => {
                let start = String::from_utf8_lossy(&body[..body.len().min(1024)]);
                let (found, help) = match body {
                    [] => ("nothing".into(), None),
                    _ => (preview(&start.into()), Some(format!("the JSON parser says: {error}"))),
                };
                let message = format!("expected JSON, got {found}");
                vec![Mismatch { path: "$".into(), message, help, span: self.span.clone() }]
            }
        }
    }
}

/// What it expects, in a few words: `a uuid`, `{"id": 7}`, `at least 1`.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        fn list(mut items: impl Iterator<Item = String>) -> String {
            let mut shown: Vec<_> = items.by_ref().take(SHOWN).collect();
            shown.extend(items.next().map(|_| "…".into()));
            shorten(&shown.join(", "), 160).into_owned()
        }
        let each = |items: &[Self]| list(items.iter().map(Self::to_string));
        let keyed = |fields: &IndexMap<String, Self>| {
            list(fields.iter().map(|(key, value)| format!("{key:?}: {value}")))
        };
        match &*self.check {
            Check::Equal(value) => f.write_str(&preview(value)),
            Check::Array(items) => write!(f, "[{}]", each(items)),
            Check::Object(fields) => write!(f, "{{{}}}", keyed(fields)),
            Check::ExactObject(fields) => write!(f, "exactly {{{}}}", keyed(fields)),
            Check::All(all) => {
                f.write_str(&all.iter().map(Self::to_string).collect::<Vec<_>>().join(" and "))
            }
            Check::Type(types) => {
                f.write_str(&types.iter().map(|kind| kind.noun()).collect::<Vec<_>>().join(" or "))
            }
            Check::Regex(pattern) => write!(f, "text that matches `{}`", shorten(pattern.as_str(), 120)),
            Check::Absent => f.write_str("no such key"),
            Check::Present => f.write_str("any value"),
            Check::Contains(part) => write!(f, "something that contains {part}"),
            Check::Unordered(items) => write!(f, "[{}] in any order", each(items)),
            Check::Len(length) => write!(f, "a length of {length}"),
            Check::Compare(Comparison::Gt, bound) => write!(f, "more than {bound}"),
            Check::Compare(Comparison::Gte, bound) => write!(f, "at least {bound}"),
            Check::Compare(Comparison::Lt, bound) => write!(f, "less than {bound}"),
            Check::Compare(Comparison::Lte, bound) => write!(f, "at most {bound}"),
            Check::CompareTime(Comparison::Gt, bound) => write!(f, "a time after {bound}"),
            Check::CompareTime(Comparison::Gte, bound) => write!(f, "a time from {bound} on"),
            Check::CompareTime(Comparison::Lt, bound) => write!(f, "a time before {bound}"),
            Check::CompareTime(Comparison::Lte, bound) => write!(f, "a time up to {bound}"),
            Check::Each(element) => write!(f, "one or more elements, each {element}"),
            Check::In(choices) => write!(f, "one of {}", each(choices)),
            Check::Not(other) => write!(f, "anything but {other}"),
            Check::Schema(_) => f.write_str("a value that fits the schema"),
        }
    }
}

/// One way in which a value differs from what was expected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    /// Where in the value: `$.items[0].id`.
    pub path: String,
    /// What differs: `expected a uuid, got 17`.
    pub message: String,
    /// What may explain it.
    pub help: Option<String>,
    /// Where the expectation is written.
    pub span: Span,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

impl From<Mismatch> for Diagnostic {
    fn from(mismatch: Mismatch) -> Self {
        Self { message: mismatch.to_string(), span: mismatch.span, help: mismatch.help.into_iter().collect() }
    }
}
