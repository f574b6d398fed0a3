//! Reading a document's operations.

use http::Method;
use indexmap::IndexSet;
use serde_json::Value;
use url::Url;

use super::files::{Files, Located};
use super::{Header, LazySchema, Media, Operation, Response, Route, check};
use crate::node::Result;
use crate::{Diagnostics, limits};

const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

pub(super) fn operations(files: &Files) -> Result<Vec<Operation>, Diagnostics> {
    let root = files.root();
    check_version(files, &root)?;
    let (mut operations, mut errors) = (Vec::new(), Diagnostics::default());
    for (path, item) in without_extensions(&root, "paths") {
        if !path.starts_with('/') {
            errors.0.push(files.error(&item.place, format!("the path `{path}` does not start with `/`")));
            continue;
        }
        let Some(item) = errors.keep(files.follow(&item)) else { continue };
        let keys = item.value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        for key in keys.filter(|key| METHODS.contains(key)) {
            let method = Method::from_bytes(key.to_uppercase().as_bytes()).ok();
            let read =
                method.zip(item.get(key)).map(|(method, own)| operation(files, method, path, &item, &own));
            operations.extend(read.and_then(|read| errors.keep(read)));
        }
    }
    if operations.is_empty() && errors.0.is_empty() {
        errors.0.push(files.error(&root.place.key("paths"), "the OpenAPI document has no operations"));
    }
    errors.or_ok(operations)
}

/// The document's version, which YAML may have made a number.
pub(super) fn version(files: &Files) -> String {
    let version = &files.root().value[if is_swagger(files) { "swagger" } else { "openapi" }];
    version.as_str().map_or_else(|| version.to_string(), str::to_owned)
}

pub(super) fn is_swagger(files: &Files) -> bool {
    files.root().get("openapi").is_none()
}

fn check_version(files: &Files, root: &Located<'_>) -> Result<()> {
    match (root.get("openapi"), root.get("swagger")) {
        (Some(_), _) if version(files).starts_with("3.") => Ok(()),
        (None, Some(_)) if matches!(&*version(files), "2" | "2.0") => Ok(()),
        (Some(at), _) | (None, Some(at)) => Err(files
            .error(&at.place, "only OpenAPI 3 and Swagger 2.0 can be read")
            .help("have the framework write version 3, or convert the document")),
        (None, None) => {
            Err(files.error(&root.place, "this is not an OpenAPI document: it has no `openapi` key"))
        }
    }
}

fn without_extensions<'a>(holder: &Located<'a>, key: &str) -> Vec<(&'a str, Located<'a>)> {
    holder.entries_of(key).into_iter().filter(|(name, _)| !name.starts_with("x-")).collect()
}

fn operation(
    files: &Files,
    method: Method,
    path: &str,
    item: &Located<'_>,
    own: &Located<'_>,
) -> Result<Operation> {
    let (root, own) = (files.root(), &files.follow(own)?);
    let servers = [own, item, &root].map(|at| at.items_of("servers")).into_iter().find(|it| !it.is_empty());
    let mut bases: IndexSet<_> = servers.iter().flatten().flat_map(|server| bases(server.value)).collect();
    bases.extend(root.value["basePath"].as_str().map(|base| base.trim_end_matches('/').to_owned()));
    let produces = own.get("produces").or_else(|| root.get("produces")).map_or(&Value::Null, |it| it.value);
    let mut routes: Vec<_> = bases.iter().map(|base| Route::new(&format!("{base}{path}"), false)).collect();
    if path == "/" {
        routes.extend(bases.iter().map(|base| Route::new(base, false)));
    }
    routes.push(Route::new(path, !bases.is_empty()));

    let inputs =
        [item, own].into_iter().flat_map(|at| at.items_of("parameters")).chain(own.get("requestBody"));
    let security = own.get("security").or_else(|| root.get("security"));
    let choices = security.and_then(|security| security.value.as_array()).map_or(&[][..], Vec::as_slice);
    let is_anonymous = |choice: &Value| choice.as_object().is_some_and(|schemes| schemes.is_empty());
    let responses = without_extensions(own, "responses").into_iter();
    Ok(Operation {
        method,
        path: path.to_owned(),
        base: bases.first().cloned().unwrap_or_default(),
        needs_input: path.contains('{')
            || inputs.clone().any(|input| !files.follow(&input).is_ok_and(|input| !input.is("required"))),
        needs_credentials: !choices.is_empty() && !choices.iter().any(is_anonymous),
        inputs: inputs.map(|input| input.place).collect(),
        routes,
        responses: responses
            .map(|(status, at)| response(files, status, &at, produces))
            .collect::<Result<_>>()?,
        place: own.place.key("responses"),
    })
}

/// The paths that a server's URL can have, without a final slash. The path with the variables' defaults comes
/// first.
fn bases(server: &Value) -> Vec<String> {
    let mut urls = Vec::from_iter(server["url"].as_str().map(str::to_owned));
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        let values =
            [&variable["default"]].into_iter().chain(variable["enum"].as_array().into_iter().flatten());
        let values: IndexSet<_> =
            values.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).collect();
        let name = &format!("{{{name}}}");
        let filled = urls.iter().flat_map(|url| values.iter().map(move |value| url.replace(name, value)));
        urls = filled.take(limits::OPENAPI_SERVERS).collect();
    }
    let path = |url: &String| {
        // The host is of no interest, and is often a placeholder that would not parse.
        let path = match url.split_once("//") {
            Some((_, rest)) => rest.find('/').map_or("", |start| &rest[start..]),
            None => url,
        };
        let resolved = Url::parse("http://localhost/").and_then(|top| top.join(path)).ok()?;
        Some(resolved.path().trim_end_matches('/').to_owned())
    };
    urls.iter().filter_map(path).collect()
}

/// `produces` is Swagger's list of media types, which share the response's one schema.
fn response(files: &Files, status: &str, at: &Located<'_>, produces: &Value) -> Result<Response> {
    let status = match status.to_uppercase().as_bytes() {
        [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] | [b'1'..=b'5', b'X', b'X'] => status.to_uppercase(),
        _ if status == "default" => status.to_owned(),
        _ => {
            let error = files.error(&at.place, format!("`{status}` is not a status"));
            return Err(error.help("write a code such as `200`, a range such as `4XX`, or `default`"));
        }
    };
    let at = files.follow(at)?;
    let schema = |holder: &Located<'_>| holder.get("schema").map(|schema| LazySchema::new(schema.place));
    let header = |(name, at): (&str, Located<'_>)| {
        let at = files.follow(&at)?;
        let required = at.is("required").then(|| at.place.key("required"));
        Ok(Header {
            name: name.to_lowercase(),
            required,
            schema: if is_swagger(files) { Some(LazySchema::new(at.place)) } else { schema(&at) },
        })
    };
    let media = |(range, at): (&str, Located<'_>)| {
        Ok(Media { range: check::essence(range), schema: schema(&files.follow(&at)?) })
    };
    // The specification ignores a `Content-Type` header here, because `content` describes it.
    let headers =
        at.entries_of("headers").into_iter().filter(|(it, _)| !it.eq_ignore_ascii_case("content-type"));
    let mut content: Vec<_> = at.entries_of("content").into_iter().map(media).collect::<Result<_>>()?;
    if is_swagger(files) && at.get("schema").is_some() {
        let ranges = produces.as_array().into_iter().flatten().filter_map(Value::as_str);
        let ranges = ranges.chain(produces.get(0).is_none().then_some("*/*"));
        content.extend(ranges.map(|range| Media { range: check::essence(range), schema: schema(&at) }));
    }
    Ok(Response {
        status,
        headers: headers.map(header).collect::<Result<_>>()?,
        content,
        place: at.place.key("content"),
    })
}
