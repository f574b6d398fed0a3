//! Comparing a value with a matcher.

use std::cmp::Ordering;
use std::fmt;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::types::{Schema, parse_time};
use super::{Check, Comparison, Matcher, Mismatch, number, preview, unordered};
use crate::text::{nearest, shorten};

pub(super) fn matches(matcher: &Matcher, value: &Value) -> bool {
    Walk { found: None }.check(matcher, value, &Path::Root(""))
}

pub(super) fn mismatches(matcher: &Matcher, root: &str, value: &Value) -> Vec<Mismatch> {
    let mut walk = Walk { found: Some(Vec::new()) };
    walk.check(matcher, value, &Path::Root(root));
    walk.found.unwrap_or_default()
}

/// One comparison. Every `false` result comes from [`Walk::fail`], so a failure always has a mismatch to
/// show.
struct Walk {
    /// `None` when only the verdict is wanted, so that no message is built.
    found: Option<Vec<Mismatch>>,
}

/// A mismatch's message, and its help if there is any.
type Description = (String, Option<String>);

impl Walk {
    fn fail(&mut self, matcher: &Matcher, path: &Path<'_>, describe: impl FnOnce() -> Description) -> bool {
        if let Some(found) = &mut self.found {
            let (message, help) = describe();
            found.push(Mismatch { path: path.to_string(), message, help, span: matcher.span.clone() });
        }
        false
    }

    /// Checks every item, or only up to the first failure when just the verdict is wanted.
    fn all<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut check: impl FnMut(&mut Self, T) -> bool,
    ) -> bool {
        let mut passed = true;
        for item in items {
            passed &= check(self, item);
            if !passed && self.found.is_none() {
                break;
            }
        }
        passed
    }

    fn check(&mut self, matcher: &Matcher, value: &Value, path: &Path<'_>) -> bool {
        let passed = match (&*matcher.check, value) {
            (Check::Object(fields), Value::Object(object)) => return self.fields(fields, object, path),
            (Check::ExactObject(fields), Value::Object(object)) => {
                return self.fields(fields, object, path) & self.no_other_keys(matcher, fields, object, path);
            }
            (Check::Array(expected), Value::Array(items)) => {
                return self.length(matcher, expected, items, path) & self.elements(expected, items, path);
            }
            (Check::Unordered(expected), Value::Array(items)) => {
                return self.length(matcher, expected, items, path) && self.unordered(expected, items, path);
            }
            (Check::Contains(wanted), Value::Array(items)) => {
                return items.iter().any(|item| matches(wanted, item))
                    || self.no_element(wanted, items, path);
            }
            (Check::Each(element), Value::Array(items)) if !items.is_empty() => {
                let check =
                    |walk: &mut Self, (index, item)| walk.check(element, item, &Path::Index(path, index));
                return self.all(items.iter().enumerate(), check);
            }
            (Check::All(all), _) => return self.all(all, |walk, matcher| walk.check(matcher, value, path)),
            (Check::Schema(schema), _) => return self.schema(matcher, schema, value, path),
            (Check::Equal(Value::Number(expected)), Value::Number(actual)) => {
                number::compare(actual, expected).is_eq()
            }
            (Check::Equal(expected), _) => expected == value,
            (Check::Type(types), _) => types.iter().any(|kind| kind.includes(value)),
            (Check::Regex(pattern), Value::String(text)) => pattern.is_match(text),
            (Check::Contains(part), Value::String(text)) => {
                matches!(&*part.check, Check::Equal(Value::String(part)) if text.contains(part))
            }
            (Check::Len(expected), _) => {
                length_of(value).is_some_and(|length| matches(expected, &length.into()))
            }
            (Check::Compare(comparison, bound), Value::Number(actual)) => {
                comparison.holds(number::compare(actual, bound))
            }
            (Check::CompareTime(comparison, bound), Value::String(text)) => {
                parse_time(text).is_some_and(|time| comparison.holds(time.cmp(bound)))
            }
            (Check::In(choices), _) => choices.iter().any(|choice| matches(choice, value)),
            (Check::Not(other), _) => !matches(other, value),
            (Check::Present, _) => true,
            _ => false,
        };
        passed
            || self.fail(matcher, path, || {
                (format!("expected {matcher}, got {}", preview(value)), explain(matcher, value))
            })
    }

    fn fields(
        &mut self,
        fields: &IndexMap<String, Matcher>,
        object: &Map<String, Value>,
        path: &Path<'_>,
    ) -> bool {
        self.all(fields, |walk, (key, matcher)| {
            let path = Path::Key(path, key);
            match object.get(key) {
                Some(value) => walk.check(matcher, value, &path),
                None if matches!(*matcher.check, Check::Absent) => true,
                None => walk.fail(matcher, &path, || {
                    let others =
                        object.keys().filter(|other| !fields.contains_key(*other)).map(String::as_str);
                    let help = nearest(key, others).map(|other| format!("there is a key {other:?}"));
                    (format!("expected {matcher}, but the key is missing"), help)
                }),
            }
        })
    }

    fn no_other_keys(
        &mut self,
        matcher: &Matcher,
        fields: &IndexMap<String, Matcher>,
        object: &Map<String, Value>,
        path: &Path<'_>,
    ) -> bool {
        const SHOWN: usize = 10;
        let others = object.iter().filter(|(key, _)| !fields.contains_key(*key)).take(SHOWN);
        self.all(others, |walk, (key, value)| {
            walk.fail(matcher, &Path::Key(path, key), || {
                (format!("expected no such key, got {}", preview(value)), None)
            })
        })
    }

    fn length(&mut self, matcher: &Matcher, expected: &[Matcher], items: &[Value], path: &Path<'_>) -> bool {
        expected.len() == items.len()
            || self.fail(matcher, path, || {
                let plural = if expected.len() == 1 { "" } else { "s" };
                let help = items
                    .get(expected.len())
                    .map(|extra| format!("element [{}] is {}", expected.len(), preview(extra)));
                (format!("expected {} element{plural}, got {}", expected.len(), items.len()), help)
            })
    }

    fn elements(&mut self, expected: &[Matcher], items: &[Value], path: &Path<'_>) -> bool {
        let pairs = expected.iter().zip(items).enumerate();
        self.all(pairs, |walk, (index, (matcher, item))| walk.check(matcher, item, &Path::Index(path, index)))
    }

    fn unordered(&mut self, expected: &[Matcher], items: &[Value], path: &Path<'_>) -> bool {
        /// How many unpaired elements are explained. Each explanation compares many items.
        const EXPLAINED: usize = 10;
        self.all(unordered::unpaired(expected, items).into_iter().enumerate(), |walk, (rank, index)| {
            let wanted = &expected[index];
            if rank < EXPLAINED {
                walk.no_element(wanted, items, path)
            } else {
                walk.fail(wanted, path, || (format!("no element matches {wanted}"), None))
            }
        })
    }

    fn no_element(&mut self, wanted: &Matcher, items: &[Value], path: &Path<'_>) -> bool {
        const COMPARED: usize = 1000;
        self.fail(wanted, path, || {
            let differences = items.iter().take(COMPARED).enumerate();
            let differences = differences
                .map(|(index, item)| mismatches(wanted, &Path::Index(path, index).to_string(), item));
            let help = match differences.min_by_key(Vec::len).as_deref() {
                None => "the array is empty".into(),
                Some([]) => "each element that would match is needed for another one of the list".into(),
                Some([first, ..]) => format!("the closest differs at {first}"),
            };
            (format!("no element matches {wanted}"), Some(help))
        })
    }

    fn schema(&mut self, matcher: &Matcher, schema: &Schema, value: &Value, path: &Path<'_>) -> bool {
        const SHOWN: usize = 10;
        self.all(schema.validator.iter_errors(value).take(SHOWN), |walk, error| {
            let inner = path_of(&path.to_string(), value, error.instance_path().as_str());
            walk.fail(matcher, &Path::Root(&inner), || (describe_violation(&error), None))
        })
    }
}

/// What a JSON Schema found wrong, on one line however large the value is.
pub(crate) fn describe_violation(error: &jsonschema::ValidationError<'_>) -> String {
    shorten(&error.masked_with(preview(error.instance())).to_string(), 400).into_owned()
}

/// The path that a JSON Pointer leads to in `value`, which messages call `root`.
pub(crate) fn path_of(root: &str, value: &Value, pointer: &str) -> String {
    follow(&Path::Root(root), value, &mut pointer.split('/').skip(1))
}

fn follow<'a>(path: &Path<'_>, value: &Value, parts: &mut impl Iterator<Item = &'a str>) -> String {
    let Some(part) = parts.next() else { return path.to_string() };
    let key = part.replace("~1", "/").replace("~0", "~");
    match key.parse() {
        Ok(index) if value.is_array() => follow(&Path::Index(path, index), &value[index], parts),
        _ => follow(&Path::Key(path, &key), &value[&key], parts),
    }
}

fn length_of(value: &Value) -> Option<usize> {
    match value {
        Value::String(text) => Some(text.chars().count()),
        Value::Array(items) => Some(items.len()),
        Value::Object(object) => Some(object.len()),
        _ => None,
    }
}

/// A hint at a difference that the expected and actual values do not make obvious.
fn explain(matcher: &Matcher, value: &Value) -> Option<String> {
    const TYPES: &str = "one is a string and the other is not; types are never coerced";
    let parses_as = |text: &str, other: &Value| text.parse::<Value>().is_ok_and(|parsed| parsed == *other);
    match (&*matcher.check, value) {
        (Check::Equal(Value::String(expected)), Value::String(actual)) => explain_text(expected, actual),
        (Check::Equal(Value::String(text)), other) | (Check::Equal(other), Value::String(text)) => {
            parses_as(text, other).then(|| TYPES.into())
        }
        (Check::Compare(..), Value::String(_)) => Some(TYPES.into()),
        (Check::Contains(_), Value::Object(_)) => {
            Some("`$contains` is for strings and arrays; an object may have extra keys anyway".into())
        }
        (Check::Len(_), _) => length_of(value).map(|length| format!("its length is {length}")),
        _ => None,
    }
}

fn explain_text(expected: &str, actual: &str) -> Option<String> {
    const EASY_TO_SEE: usize = 40;
    if expected.trim() == actual.trim() {
        return Some("they differ only in white space at the ends".into());
    }
    let same = expected.chars().zip(actual.chars()).take_while(|(left, right)| left == right).count();
    let from_there = |text: &str| text.chars().skip(same).take(EASY_TO_SEE).collect::<String>();
    (same > EASY_TO_SEE).then(|| {
        format!("after {same} characters, expected {:?}, got {:?}", from_there(expected), from_there(actual))
    })
}

impl Comparison {
    fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Gt => ordering.is_gt(),
            Self::Gte => ordering.is_ge(),
            Self::Lt => ordering.is_lt(),
            Self::Lte => ordering.is_le(),
        }
    }
}

/// A place in a value. It lives on the stack and is only written out for a mismatch.
enum Path<'a> {
    Root(&'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |key: &str| {
            key.starts_with(|c: char| !c.is_ascii_digit())
                && key.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        match self {
            Self::Root(root) => f.write_str(root),
            Self::Key(parent, key) if is_plain(key) => write!(f, "{parent}.{}", shorten(key, 120)),
            Self::Key(parent, key) => write!(f, "{parent}[{}]", preview(&(*key).into())),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
