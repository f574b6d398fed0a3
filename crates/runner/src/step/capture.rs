//! Captures: parts of a step's result that are kept for later steps.

use sandtest_spec::limits::{JsonBudget, OverBudget};
use sandtest_spec::read::{Entry, Node, Result, Scope, parse_name};
use sandtest_spec::schema::{Key, any_of, key, map, string, table};
use sandtest_spec::{Diagnostic, Invalid, Pattern, Span, headers_value, preview};
use serde_json::Value;
use serde_json_path::JsonPath;

use super::Action;

const KEYS: &[Key] = &[
    key("path", "A JSONPath that selects one value", string),
    key("header", "A header of the response", string),
    key("cookie", "A cookie", string),
    key("regex", "Takes its first group from that value", string),
];

/// One entry of `capture`.
#[derive(Clone, Debug)]
pub(crate) struct Capture {
    /// The variable that it sets.
    pub name: String,
    /// Where the value comes from.
    pub source: CaptureSource,
    /// A regex whose first group is taken from that value.
    pub regex: Option<Pattern>,
    /// Where it is written.
    pub span: Span,
}

/// Where a captured value comes from.
#[derive(Clone, Debug)]
pub(crate) enum CaptureSource {
    /// The one node that a JSONPath selects.
    Path(JsonPath),
    /// A header of the response.
    Header(http::HeaderName),
    /// A cookie.
    Cookie(String),
    /// The body, or a command's standard output, as text.
    Text,
}

/// What a step has to capture from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CaptureInput<'a> {
    /// The JSON body or output, or the array of events, rows, calls or messages; `None` if not JSON.
    pub json: Option<&'a Value>,
    /// The body or output as text.
    pub text: Option<&'a str>,
    /// The response's headers.
    pub headers: Option<&'a http::HeaderMap>,
    /// The names and values of the cookies; the first of a name counts.
    pub cookies: &'a [(String, String)],
}

impl Capture {
    /// The value to keep.
    pub fn take(&self, input: &CaptureInput<'_>) -> Result<Value, Diagnostic> {
        let failed =
            |why| Diagnostic::new(format!("cannot capture `{}`: {why}", self.name), self.span.clone());
        let value = self.source.take(input).map_err(failed)?;
        let Some(regex) = &self.regex else { return Ok(value) };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        regex
            .first_group(&text)
            .map(Value::from)
            .ok_or_else(|| failed(format!("`{regex}` does not match {}", preview(&value))))
    }
}

impl CaptureSource {
    /// For a step whose result is only JSON: why this source cannot be used, if it cannot.
    pub fn refuse_all_but_json(&self) -> Option<&'static str> {
        match self {
            Self::Path(_) => None,
            Self::Header(_) | Self::Cookie(_) => {
                Some("only a `request` step has headers and cookies to capture")
            }
            Self::Text => Some("this step has no text to capture from, so give a `path`"),
        }
    }

    fn take(&self, input: &CaptureInput<'_>) -> Result<Value, String> {
        match self {
            Self::Path(path) => {
                let json = input.json.ok_or("the response is not JSON")?;
                match path.query(json).all()[..] {
                    [one] => copy(one, json).map_err(|error| format!("with its copies, {error}")),
                    [] => Err(format!("the path selects nothing in {}", preview(json))),
                    ref many => Err(format!("the path selects {} values, not one", many.len())),
                }
            }
            Self::Header(name) => {
                let value =
                    input.headers.and_then(|headers| headers_value(headers).get(name.as_str()).cloned());
                value.ok_or_else(|| format!("the response has no header `{name}`"))
            }
            Self::Cookie(name) => {
                let cookie = input.cookies.iter().find(|(other, _)| other == name);
                cookie
                    .map(|(_, value)| value.as_str().into())
                    .ok_or_else(|| format!("there is no cookie `{name}`"))
            }
            Self::Text => Ok(input.text.ok_or("the response has no text")?.into()),
        }
    }
}

/// A copy of `part`, if the JSON budget has room for its copies as well as for `whole`.
fn copy(part: &Value, whole: &Value) -> Result<Value, OverBudget> {
    // A captured value is held as a variable, in the step's result, and by a step that uses it.
    const COPIES: usize = 4;
    if part.is_array() || part.is_object() {
        let budget = JsonBudget::for_body(0);
        [part; COPIES].into_iter().chain([whole]).try_for_each(|value| budget.add(value))?;
    }
    Ok(part.clone())
}

pub(super) fn schema() -> Value {
    map(any_of([string(), table(KEYS)]))
}

pub(super) fn read_all(scope: &Scope<'_>, node: &Node, action: &dyn Action) -> Result<Vec<Capture>> {
    node.entries()?.iter().map(|entry| read(scope, entry, action)).collect()
}

fn read(scope: &Scope<'_>, entry: &Entry, action: &dyn Action) -> Result<Capture> {
    let (name, node) = (entry.key_node().parse(parse_name)?, &entry.value);
    let path = |node| scope.parse(node, "$", parse_path).map(CaptureSource::Path);
    let (source, regex) = if node.is_map() {
        let table = node.table(KEYS)?;
        let source = match table.at_most_one(&["path", "header", "cookie"])? {
            Some(Entry { key, value, .. }) if &**key == "path" => path(value)?,
            Some(Entry { key, value, .. }) if &**key == "header" => {
                CaptureSource::Header(scope.header_name(value)?)
            }
            Some(Entry { value, .. }) => CaptureSource::Cookie(scope.text(value)?),
            None => CaptureSource::Text,
        };
        (source, table.optional("regex", |node| regex(scope, node))?)
    } else {
        (path(node)?, None)
    };
    match action.refuse_capture(&source) {
        Some(why) => Err(node.error(why)),
        None => Ok(Capture { name, source, regex, span: node.span.clone() }),
    }
}

fn parse_path(text: &str) -> Result<JsonPath, Invalid> {
    // The parser recurses on filters and parentheses, with no limit of its own.
    const MAX_FILTERS: usize = 8;
    // Each `..` multiplies the number of selected nodes by the depth of the JSON.
    const MAX_DESCENTS: usize = 4;
    if text.matches('?').count() > MAX_FILTERS || text.matches('(').count() > MAX_FILTERS {
        return Err(Invalid::new(format!(
            "a path may have at most {MAX_FILTERS} filters and {MAX_FILTERS} parentheses"
        )));
    }
    if text.matches("..").count() > MAX_DESCENTS {
        return Err(Invalid::new(format!("a path may have `..` at most {MAX_DESCENTS} times")));
    }
    JsonPath::parse(text).map_err(|error| {
        Invalid::new(format!("not a JSONPath, from character {} on", error.position() + 1))
            .help("write it like `$.id`, `$.items[0].id` or `$['x-id']`")
    })
}

fn regex(scope: &Scope<'_>, node: &Node) -> Result<Pattern> {
    match scope.pattern(node)? {
        pattern if pattern.has_group() || scope.is_unresolved(node) => Ok(pattern),
        _ => Err(node.error("this has no group to capture").help("put `( )` around the part to keep")),
    }
}
