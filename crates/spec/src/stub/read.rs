//! Reading stubs.

use std::cell::RefCell;
use std::path::PathBuf;

use super::keys::{self, FAULTS};
use super::{
    DynamicResponse, Event, Fault, Oidc, Responder, Response, ResponseBody, Stub, StubTemplate, When, llm,
};
use crate::matcher::Shape;
use crate::node::{Entry, Node, Result, Table, choose, parse_duration};
use crate::pattern::PatternBudget;
use crate::scope::{LoadContext, Names, Scope};
use crate::template::refuse_mustache;
use crate::{Config, Diagnostics, Invalid, Spanned, Variables, limits};

const BODIES: &[&str] = &["json", "body", "file", "events"];

/// Reads the stack's file of stubs, and lists the files that they need.
pub(crate) fn read_file(
    root: &Node,
    config: &Config,
) -> Result<(Vec<StubTemplate>, Vec<Spanned<PathBuf>>), Diagnostics> {
    let list = if root.is_map() { root.table(keys::FILE)?.required("stubs")? } else { root };
    let (values, files, mut errors) = (Variables::new(), RefCell::default(), Diagnostics::default());
    let pending = config.test_variable_names();
    let context = LoadContext {
        pending: &pending,
        captured: &Names::new(),
        allows_unknown_names: false,
        files: &files,
        patterns: &PatternBudget::of(limits::FILE_PATTERN_MIB),
    };
    let stubs = if list.is_null() {
        Vec::new()
    } else {
        read_list(&Scope::at_load_time(&values, context), list, &mut errors)
    };
    errors.or_ok((stubs, files.take()))
}

/// Checks a list of stubs. One with a mistake is still returned, so that its name stays known.
pub fn read_list(scope: &Scope<'_>, list: &Node, errors: &mut Diagnostics) -> Vec<StubTemplate> {
    let (mut stubs, mut names) = (Vec::new(), Names::new());
    for node in errors.keep(list.list()).unwrap_or_default() {
        errors.keep(read(scope, node));
        let Some((place, Ok(name))) = node.get("name").map(|name| (name, name.non_blank_text())) else {
            continue;
        };
        if !names.insert(name.clone()) {
            errors.0.push(place.error(format!("another stub of this list is named `{name}`")));
        }
        stubs.push(StubTemplate { name, node: node.clone() });
    }
    stubs
}

pub(super) fn read(scope: &Scope<'_>, node: &Node) -> Result<Stub> {
    let table = node.table(keys::STUB)?;
    let name = table.required("name")?;
    let Entry { key, value, .. } = table.exactly_one(&["respond", "llm", "oidc", "replay"])?;
    let responder = match &**key {
        "respond" => Responder::Respond(read_sequence(value, |node| response(scope, node))?),
        "llm" => Responder::Llm(read_sequence(value, |node| llm::read(scope, node))?),
        "oidc" => Responder::Oidc(Oidc::read(scope, value)?),
        _ => Responder::Replay(scope.path(value)?),
    };
    let route = |node| refuse_mustache(node).and_then(|()| scope.parse(node, "* *", str::parse));
    let default_route = if let Responder::Oidc(oidc) = &responder { Some(oidc.route()) } else { None };
    Ok(Stub {
        name: name.non_blank_text()?,
        span: name.span.clone(),
        request: table.optional("request", route)?.or(default_route),
        when: table.or_default("when", |node| when(scope, node))?,
        responder,
    })
}

fn read_sequence<T>(node: &Node, read: impl Fn(&Node) -> Result<T>) -> Result<Vec<T>> {
    match node.one_or_more() {
        [] => Err(node.error("a stub needs at least one response")),
        responses => responses.iter().map(read).collect(),
    }
}

fn when(scope: &Scope<'_>, node: &Node) -> Result<When> {
    let table = node.table(keys::WHEN)?;
    if node.depth() > limits::WHEN_DEPTH {
        return Err(node.error(format!("`when` is nested more than {} deep", limits::WHEN_DEPTH)));
    }
    let matcher = |key, shape| table.optional(key, |node| scope.matcher(node, shape));
    Ok(When {
        headers: matcher("headers", Shape::Headers)?,
        query: matcher("query", Shape::QUERY)?,
        json: matcher("json", Shape::Any)?,
        form: matcher("form", Shape::QUERY)?,
        multipart: matcher("multipart", Shape::PARTS)?,
        body: matcher("body", Shape::Text)?,
    })
}

fn response(scope: &Scope<'_>, node: &Node) -> Result<Response> {
    let fixed = fixed_response(&scope.awaiting_request(), node)?;
    Ok(Response { dynamic: DynamicResponse::read(scope, node)?, ..fixed })
}

/// The response with the values that `scope` has now.
pub(super) fn fixed_response(scope: &Scope<'_>, node: &Node) -> Result<Response> {
    let table = node.table(keys::RESPONSE)?;
    let fail =
        table.optional("fail", |node| scope.parse(node, "truncate", |name| choose("fault", name, FAULTS)))?;
    if matches!(fail, Some(Fault::Reset | Fault::Hang)) {
        let unsent = [&["status", "headers"], BODIES].concat();
        table.check_exclusive(
            &["fail"],
            &unsent,
            "nothing is sent; `fail: truncate` sends a part of a response",
        )?;
    }
    let status = table.optional("status", |node| scope.parse(node, "200", parse_status))?.unwrap_or(200);
    if let (204 | 304, Some(body)) = (status, table.at_most_one(BODIES)?) {
        return Err(body.error(format!("a response with status {status} has no body")));
    }
    Ok(Response {
        status,
        headers: table.or_default("headers", |node| headers(scope, node))?,
        body: body(scope, table)?,
        delay: table.or_default("delay", |node| scope.parse(node, "1s", parse_duration))?,
        fail,
        dynamic: None,
    })
}

fn parse_status(text: &str) -> Result<u16, Invalid> {
    let invalid = || Invalid::new(format!("`{text}` is not a status from 200 to 599"));
    text.parse().ok().filter(|status| (200..600).contains(status)).ok_or_else(invalid)
}

fn headers(scope: &Scope<'_>, node: &Node) -> Result<Vec<(String, String)>> {
    let mut headers = Vec::new();
    for entry in node.entries()? {
        scope.header_name(&entry.key_node())?;
        for value in entry.value.one_or_more() {
            scope.header_value(value)?;
            headers.push((scope.text(&entry.key_node())?, scope.text(value)?));
        }
    }
    Ok(headers)
}

fn body(scope: &Scope<'_>, table: Table<'_>) -> Result<ResponseBody> {
    let Some(Entry { key, value, .. }) = table.at_most_one(BODIES)? else { return Ok(ResponseBody::Empty) };
    Ok(match &**key {
        "json" => ResponseBody::Json(scope.json(value)?),
        "body" => ResponseBody::Text(scope.text(value)?),
        "file" => ResponseBody::File(scope.file(value)?),
        _ => ResponseBody::Events(value.each(|node| event(scope, node))?),
    })
}

fn event(scope: &Scope<'_>, node: &Node) -> Result<Event> {
    let table = node.table(keys::EVENT)?;
    let one_line = |node: &Node| match scope.text(node)? {
        text if text.contains(['\r', '\n', '\0']) => Err(node.error("this must be one line of text")),
        text => Ok(text),
    };
    let data = match table.at_most_one(&["data", "json"])? {
        Some(Entry { key, value, .. }) if &**key == "json" => scope.json(value)?.to_string(),
        Some(Entry { value, .. }) => scope.text(value)?,
        None => String::new(),
    };
    Ok(Event { event: table.optional("event", one_line)?, id: table.optional("id", one_line)?, data })
}
