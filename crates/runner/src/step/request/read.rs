//! Reading a `request` step.

use http::Method;
use sandtest_spec::read::{Entry, Node, Result, Scope, Table, refuse_mustache, split_request_line};
use sandtest_spec::schema::{
    Key, any_of, anything, flag, integer, key, list, map, of_type, one_or_more, required, string, table, text,
};
use sandtest_spec::{Diagnostic, Invalid};
use serde_json::Value;
use url::Url;

use super::{Body, Part, Request, RequestExpect, expect};
use crate::step::{Action, Defaults, Input, defaults};

pub(super) const MAIN: Key = required("request", "METHOD PATH, or METHOD URL", string);
pub(super) const HEADERS: Key = key("headers", "Headers; null removes a default", defaults::headers_schema);
pub(super) const QUERY: Key = key("query", "Parameters to add to the URL", || map(one_or_more(text())));
pub(super) const BASIC: Key = key("basic", "[user, password]", || list(text()));
pub(super) const SERVICE: Key = key("service", "Where the path goes", string);
pub(super) const KEYS: &[Key] = &[
    HEADERS,
    QUERY,
    BASIC,
    SERVICE,
    key("follow", "Follow redirects", flag),
    key("open", "Leave the response open under this name", text),
    key("json", "A JSON body", anything),
    key("form", "A URL-encoded body", || map(one_or_more(text()))),
    key("multipart", "A multipart body", || map(one_or_more(any_of([text(), table(UPLOAD)])))),
    key("body", "A body, sent as typed", text),
    key("file", "A file to send as the body", string),
    key("graphql", "A GraphQL operation as the body", || table(GRAPHQL)),
    key("concurrently", "Send it this many times at the same moment", integer),
];
const UPLOAD: &[Key] = &[
    required("file", "The file to upload", string),
    key("type", "Its content type", string),
    key("name", "Its name", text),
];
const BODIES: &[&str] = &["json", "form", "multipart", "body", "file", "graphql"];
const GRAPHQL: &[Key] = &[
    required("query", "The query, as typed", string),
    key("variables", "Its variables", || of_type(["object", "string"])),
    key("operation", "Which of its operations to run", string),
];
const MAX_CONCURRENT: u16 = 256;

pub(super) fn read(input: &Input<'_>) -> Result<Box<dyn Action>> {
    let Input { scope, table, main: line, .. } = *input;
    let (method, address) = request_line(scope, line)?;
    let mut request = Request {
        body: table.at_most_one(BODIES)?.map(|entry| body(scope, entry)).transpose()?,
        follow: table.or_default("follow", |node| scope.bool(node))?,
        concurrently: table.optional("concurrently", |node| scope.parse(node, "2", parse_count))?,
        expect: table.or_default("expect", |node| expect::read(input, node))?,
        ..without_body(input, method, address)?
    };
    if request.concurrently.is_some() {
        input.refuse(&["follow", "open", "capture"], "this step sends several requests")?;
    }
    // A step that says anything of `errors`, or expects another status, has thought of them.
    let expect = table.get("expect");
    let has_errors = expect
        .and_then(|it| it.get("json"))
        .is_some_and(|json| json.get("$exact").unwrap_or(json).get("errors").is_some());
    let is_whole = request.open.is_none() && request.expect.events.is_none();
    request.expect.refuses_errors =
        table.get("graphql").filter(|_| is_whole && !has_errors).map(|node| node.span.clone());
    Ok(Box::new(request))
}

/// What a request and a WebSocket's handshake have in common.
pub(super) fn without_body(input: &Input<'_>, method: Method, address: Option<String>) -> Result<Request> {
    let Input { scope, own_scope, table, main: line, defaults, .. } = *input;
    let mut url = read_url(scope, table, line, address, defaults)?;
    let query = table.or_default("query", |node| pairs(scope, node, |value| scope.text(value)))?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    let basic = table.optional("basic", |node| basic(scope, node))?;
    let (headers, removed_headers) =
        defaults.headers([scope, own_scope], table.get("headers"), basic.is_some())?;
    let (open, expect) = (table.optional("open", Node::non_blank_text)?, RequestExpect::default());
    Ok(Request {
        method,
        url,
        headers,
        removed_headers,
        basic,
        body: None,
        follow: false,
        open,
        concurrently: None,
        expect,
    })
}

fn parse_count(text: &str) -> Result<u16, Invalid> {
    let count = text.parse().ok().filter(|count| (2..=MAX_CONCURRENT).contains(count));
    count.ok_or_else(|| Invalid::new(format!("expected a number from 2 to {MAX_CONCURRENT}")))
}

fn graphql(scope: &Scope<'_>, node: &Node) -> Result<Value> {
    let table = node.table(GRAPHQL)?;
    let query = table.required("query")?;
    if let Some((span, name)) = scope.variable_in(query) {
        let help = format!("write `${name}` there, and `variables: {{ {name}: \"${{{name}}}\" }}`");
        return Err(Diagnostic::new("variables are not put into a query", span).help(help));
    }
    let fields = [
        ("query", Some(query.non_blank_text()?.into())),
        ("variables", table.optional("variables", |node| scope.object(node))?),
        ("operationName", table.optional("operation", |node| scope.text(node))?.map(Value::from)),
    ];
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

/// The method and the address, which is `None` while a variable hides whether it is a path or a URL.
fn request_line(scope: &Scope<'_>, node: &Node) -> Result<(Method, Option<String>)> {
    refuse_mustache(node)?;
    let text = scope.text(node)?;
    let is_unresolved = scope.is_unresolved(node);
    if scope.is_unresolved_variable(node)? {
        return Ok((Method::GET, None));
    }
    let (method, address) = split_request_line(&text).map_err(|invalid| invalid.at(&node.span))?;
    if is_unresolved && !address.starts_with('/') {
        let typed = node.scalar()?.split_whitespace().nth(1).unwrap_or_default();
        if typed.starts_with("${") || typed.contains("://") {
            return Ok((method, None));
        }
    }
    Ok((method, Some(address.to_owned())))
}

fn read_url(
    scope: &Scope<'_>,
    table: Table<'_>,
    line: &Node,
    address: Option<String>,
    defaults: &Defaults,
) -> Result<Url> {
    let address = address.unwrap_or_else(|| "http://localhost/".into());
    check_survives_parsing(&address).map_err(|invalid| invalid.at(&line.span))?;
    let whole = if address.starts_with('/') {
        defaults.origin(scope, table.get("service"), line)? + &address
    } else {
        if let Some(service) = table.entry("service")
            && !scope.is_unresolved(line)
        {
            return Err(service.error("`service` is for a request with only a path"));
        }
        address.clone()
    };
    match Url::parse(&whole) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(line.error("a URL cannot hold a user or a password").help("write `basic: [user, password]`"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(line
            .error(format!("`{address}` is neither a path nor an HTTP URL"))
            .help("a path starts with `/`")),
    }
}

/// Refuses what a URL parser would drop or normalise, because the request sent would differ from the one
/// written.
fn check_survives_parsing(address: &str) -> Result<(), Invalid> {
    let path = address.split(['?', '#']).next().unwrap_or_default();
    let is_dots = |segment: &str| matches!(&*segment.to_ascii_lowercase().replace("%2e", "."), "." | "..");
    if address.contains(['\t', '\r', '\n']) {
        Err(Invalid::new("an address cannot hold a tab or a line break"))
    } else if path.contains('\\') {
        Err(Invalid::new("a `\\` in a path would be sent as `/`").help("write `%5C`"))
    } else if path.split('/').any(is_dots) {
        Err(Invalid::new("`.` and `..` in a path would be folded away before it is sent")
            .help("write `..%2F`, or use `curl --path-as-is` in a `run` step"))
    } else {
        Ok(())
    }
}

fn basic(scope: &Scope<'_>, node: &Node) -> Result<(String, String)> {
    let Ok([user, password]) = node.list() else { return Err(node.expected("`[user, password]`")) };
    match scope.text(user)? {
        name if name.contains(':') => Err(user.error("Basic authentication allows no `:` in a user's name")),
        name => Ok((name, scope.text(password)?)),
    }
}

/// Names and values, where a list gives its name several times.
fn pairs<T>(scope: &Scope<'_>, node: &Node, read: impl Fn(&Node) -> Result<T>) -> Result<Vec<(String, T)>> {
    let mut pairs = Vec::new();
    for entry in node.entries()? {
        for value in entry.value.one_or_more() {
            pairs.push((scope.text(&entry.key_node())?, read(value)?));
        }
    }
    Ok(pairs)
}

pub(in crate::step) fn body(scope: &Scope<'_>, Entry { key, value, .. }: &Entry) -> Result<Body> {
    Ok(match &**key {
        "json" => Body::Json(scope.json(value)?),
        "form" => Body::Form(pairs(scope, value, |value| scope.text(value))?),
        "multipart" => Body::Multipart(pairs(scope, value, |value| part(scope, value))?),
        "graphql" => Body::Json(graphql(scope, value)?),
        "file" => Body::File(scope.file(value)?),
        _ => {
            value.scalar().map_err(|error| error.help("`body` is sent as typed; for JSON, write `json`"))?;
            Body::Text(scope.text(value)?)
        }
    })
}

fn part(scope: &Scope<'_>, node: &Node) -> Result<Part> {
    if !node.is_map() {
        return scope.text(node).map(Part::Text);
    }
    let table = node.table(UPLOAD)?;
    let path = scope.file(table.required("file")?)?;
    let own_name = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Part::File {
        content_type: table
            .optional("type", |node| scope.header_value(node).and_then(|_| scope.text(node)))?,
        name: table.optional("name", |node| scope.text(node))?.unwrap_or_else(own_name),
        path,
    })
}
