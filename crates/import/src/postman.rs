//! Postman collections, in versions 2.0 and 2.1.

use regex::regex;
use serde_json::Value;

use crate::{Body, Collection, Pairs, Request, Test};

pub(crate) fn read(root: &Value) -> Collection {
    let mut collection =
        Collection { variables: Some(pairs(&root["variable"]).into_iter().collect()), tests: Vec::new() };
    read_folder(&[root], &mut collection.tests);
    collection
}

/// `path` goes from the collection to the folder. JSON's parser limits its depth.
fn read_folder(path: &[&Value], tests: &mut Vec<Test>) {
    for item in path.last().and_then(|folder| folder["item"].as_array()).into_iter().flatten() {
        let path = [path, &[item]].concat();
        if item.get("request").is_some() {
            tests.push(test(item, &path));
        } else {
            read_folder(&path, tests);
        }
    }
}

fn test(item: &Value, path: &[&Value]) -> Test {
    let name = Vec::from_iter(path[1..].iter().map(|part| text(&part["name"]))).join(" / ");
    let (mut test, source) = (Test { name, ..Test::default() }, &item["request"]);
    let mut request = Request {
        method: source["method"].as_str().unwrap_or("GET").into(),
        url: url(source.get("url").unwrap_or(source)),
        headers: pairs(&source["header"]),
        follow: item["protocolProfileBehavior"]["followRedirects"] != false,
        ..Request::default()
    };
    if source["header"].as_str().is_some_and(|headers| !headers.is_empty()) {
        test.skip("its headers are in an old form");
    }
    let auths = [source].into_iter().chain(path.iter().rev().copied()).map(|part| &part["auth"]);
    if let Some(auth) = auths.into_iter().find(|auth| auth["type"].as_str().is_some_and(|it| it != "inherit"))
    {
        add_auth(auth, &mut request, &mut test);
    }
    add_body(&source["body"], &mut request, &mut test);
    for event in path.iter().filter_map(|part| part["event"].as_array()).flatten() {
        add_script(event, &mut request, &mut test);
    }
    test.requests.push(request);
    test
}

fn url(url: &Value) -> String {
    let joined = |part: &Value, separator| {
        part.as_array().map_or_else(|| text(part), |it| Vec::from_iter(it.iter().map(text)).join(separator))
    };
    let mut raw = url.as_str().or(url["raw"].as_str()).map(str::to_owned).unwrap_or_else(|| {
        let query =
            Vec::from_iter(pairs(&url["query"]).iter().map(|(name, value)| format!("{name}={value}")))
                .join("&");
        format!(
            "{}/{}{}{query}",
            joined(&url["host"], "."),
            joined(&url["path"], "/"),
            if query.is_empty() { "" } else { "?" }
        )
    });
    let variables = pairs(&url["variable"]);
    raw = regex!(r"/:([A-Za-z_][\w-]*)")
        .replace_all(&raw, |found: &regex::Captures<'_>| {
            let value = variables.iter().find(|(name, value)| *name == found[1] && !value.is_empty());
            value.map_or_else(|| format!("/{{{{{}}}}}", &found[1]), |(_, value)| format!("/{value}"))
        })
        .into_owned();
    raw
}

fn add_auth(auth: &Value, request: &mut Request, test: &mut Test) {
    let kind = text(&auth["type"]);
    // Version 2.0 has an object where 2.1 has a list.
    let listed = pairs(&auth[&kind]);
    let get = |key: &str| {
        listed.iter().find(|(name, _)| name == key).map_or_else(|| text(&auth[&kind][key]), |it| it.1.clone())
    };
    match &*kind {
        "noauth" => {}
        "basic" => request.basic = Some((get("username"), get("password"))),
        "bearer" | "oauth2" => {
            let token = [get("token"), get("accessToken")].into_iter().find(|token| !token.is_empty());
            request.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
            request.headers.push((
                "Authorization".into(),
                format!("Bearer {}", token.as_deref().unwrap_or("{{token}}")),
            ));
        }
        "apikey" => {
            // Its name need not show that it is a credential.
            let value = Some(get("value"))
                .filter(|value| value.starts_with("{{"))
                .unwrap_or_else(|| "{{api_key}}".into());
            if get("in") == "query" {
                request.url = format!(
                    "{}{}{}={value}",
                    request.url,
                    if request.url.contains('?') { '&' } else { '?' },
                    get("key")
                );
            } else {
                request.headers.push((get("key"), value));
            }
        }
        _ => test.skip(format!("it signs in with {kind}")),
    }
}

fn add_body(body: &Value, request: &mut Request, test: &mut Test) {
    request.body = match body["mode"].as_str().filter(|_| body["disabled"] != true) {
        None => Body::None,
        Some("raw") => {
            let has_type = request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type"));
            if !has_type && body["options"]["raw"]["language"] == "json" {
                request.headers.push(("Content-Type".into(), "application/json".into()));
            }
            Body::Text(text(&body["raw"]))
        }
        Some("urlencoded") => Body::Form(pairs(&body["urlencoded"])),
        Some("graphql") => Body::Graphql {
            query: text(&body["graphql"]["query"]),
            variables: text(&body["graphql"]["variables"]),
        },
        Some(mode) => {
            if mode != "formdata" || enabled(&body["formdata"]).any(|part| part["type"] == "file") {
                test.skip("it sends a file, which the collection does not hold");
            }
            Body::Multipart(pairs(&body["formdata"]))
        }
    };
}

/// A script is carried over only if all that it does is to check the status.
fn add_script(event: &Value, request: &mut Request, test: &mut Test) {
    let lines = &event["script"]["exec"];
    let script =
        lines.as_array().map_or_else(|| text(lines), |it| Vec::from_iter(it.iter().map(text)).join("\n"));
    let script = regex!(r"(?m)^\s*//.*").replace_all(&script, "");
    let check = regex!(
        r"pm\.response\.to\.have\.status\((\d{3})\)|pm\.expect\(pm\.response\.code\)\.to\.(?:eql|equal)\((\d{3})\)"
    );
    let wrapping = regex!(r#"pm\.test\(\s*("[^"]*"|'[^']*')\s*,\s*(function\s*\(\)|\(\)\s*=>)|[\s;{})]"#);
    if event["disabled"] == true {
        return;
    }
    request.status =
        check.captures(&script).and_then(|found| found.extract::<1>().1[0].parse().ok()).or(request.status);
    if !wrapping.replace_all(&check.replace_all(&script, ""), "").is_empty() {
        test.skip(format!("its {} script was not carried over", text(&event["listen"])));
    }
}

fn enabled(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten().filter(|item| item["disabled"] != true)
}

fn pairs(list: &Value) -> Pairs {
    let pair = |item: &Value| (text(item.get("key").unwrap_or(&item["id"])), text(&item["value"]));
    enabled(list).map(pair).filter(|(name, _)| !name.is_empty()).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
