//! Reading a `request` step.

use http::Method;
use url::Url;

use super::defaults::Defaults;
use super::{Body, Part, Request, read_expect};
use crate::Invalid;
use crate::node::{Entry, Node, Result, Table};
use crate::scope::{Scope, refuse_mustache};
use crate::template::Template;

const BODIES: &[&str] = &["json", "form", "multipart", "body", "file"];
const METHODS: &[&str] = &["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

pub(super) fn read(scope: &Scope<'_>, table: Table<'_>, line: &Node, defaults: &Defaults) -> Result<Request> {
    let (method, address) = request_line(scope, line)?;
    let mut url = locate(scope, table, line, address, defaults)?;
    let query = table.or_default("query", |node| pairs(scope, node, |value| scope.text(value)))?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    let basic = table.optional("basic", |node| basic(scope, node))?;
    let (headers, removed_headers) = defaults.headers(scope, table.get("headers"), basic.is_some())?;
    if let Some(queries) = table.get("expect").and_then(|expect| expect.get("queries")) {
        read_expect::can_count(queries, &defaults.config)?;
    }
    Ok(Request {
        method,
        url,
        headers,
        removed_headers,
        basic,
        body: table.at_most_one(BODIES)?.map(|entry| body(scope, entry)).transpose()?,
        follow: table.or_default("follow", |node| scope.bool(node))?,
        open: table.optional("open", Node::word)?,
        expect: table
            .or_default("expect", |node| read_expect::request(scope, node, table.get("open").is_some()))?,
    })
}

/// Splits `METHOD ADDRESS`. The method may be in any case, and may be one that we do not know.
pub(crate) fn split_request_line(text: &str) -> Result<(Method, &str), Invalid> {
    let invalid = || {
        Invalid::new(format!("expected a method and an address, found `{text}`"))
            .help("write it like `GET /items`")
    };
    let (method, address) = text.trim().split_once(char::is_whitespace).ok_or_else(invalid)?;
    let method = method.to_ascii_uppercase();
    let is_slip = |known: &&&str| strsim::osa_distance(known, &method) == 1;
    if let Some(meant) = METHODS.iter().find(is_slip).filter(|_| !METHODS.contains(&&*method)) {
        return Err(
            Invalid::new(format!("unknown method `{method}`")).help(format!("did you mean `{meant}`?"))
        );
    }
    Ok((method.parse().map_err(|_| invalid())?, address.trim_start()))
}

/// The method and the address, which is `None` while a variable hides whether it is a path or a URL.
fn request_line(scope: &Scope<'_>, node: &Node) -> Result<(Method, Option<String>)> {
    refuse_mustache(node)?;
    let text = scope.text(node)?;
    let is_open = scope.is_open(node);
    if is_open && Template::read(node)?.sole_reference().is_some() {
        return Ok((Method::GET, None));
    }
    let (method, address) = split_request_line(&text).map_err(|invalid| invalid.at(&node.span))?;
    if is_open && !address.starts_with('/') {
        let typed = node.scalar()?.split_whitespace().nth(1).unwrap_or_default();
        if typed.starts_with("${") || typed.contains("://") {
            return Ok((method, None));
        }
    }
    Ok((method, Some(address.to_owned())))
}

fn locate(
    scope: &Scope<'_>,
    table: Table<'_>,
    line: &Node,
    address: Option<String>,
    defaults: &Defaults,
) -> Result<Url> {
    let address = address.unwrap_or_else(|| "http://localhost/".into());
    check_survives_parsing(&address).map_err(|invalid| invalid.at(&line.span))?;
    let whole = if address.starts_with('/') {
        let port = defaults.port(scope, table.get("service"), line)?;
        format!("http://localhost:{port}{address}")
    } else {
        if let Some(service) = table.entry("service").filter(|_| !scope.is_open(line)) {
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

/// Refuses what a URL parser would drop or fold, since another request would be sent than was written.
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

fn body(scope: &Scope<'_>, Entry { key, value, .. }: &Entry) -> Result<Body> {
    Ok(match &**key {
        "json" => Body::Json(scope.json(value)?),
        "form" => Body::Form(pairs(scope, value, |value| scope.text(value))?),
        "multipart" => Body::Multipart(pairs(scope, value, |value| part(scope, value))?),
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
    let table = node.table(&["file", "type", "name"])?;
    let path = scope.file(table.required("file")?)?;
    let own_name = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Part::File {
        content_type: table
            .optional("type", |node| scope.header_value(node).and_then(|_| scope.text(node)))?,
        name: table.optional("name", |node| scope.text(node))?.unwrap_or_else(own_name),
        path,
    })
}
