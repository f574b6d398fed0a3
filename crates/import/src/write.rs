//! Writes a collection as a test file.

use std::collections::HashSet;

use indexmap::IndexMap;
use regex::regex;
use sandtest_spec::write::{flow, flow_with_variables, quote};
use sandtest_spec::{clip, parse_json};
use serde_json::{Map, Value, json};

use crate::variables::Variables;
use crate::{Body, Collection, Imported, Pairs, Request, Test};

const TO_FILL_IN: &str = "fill-in";
const NAME_BYTES: usize = 150;
const HEADING: &str = "# Written by `sandtest import`. Each test starts on a fresh stack, so give it the steps that make its data.\n";

pub(crate) fn file(collection: &Collection, check: &dyn Fn(&str) -> Option<String>) -> Imported {
    let mut variables = Variables::new(collection.variables.as_ref());
    // The server that gets the most requests is taken for the app.
    let mut counts = IndexMap::<_, usize>::new();
    for request in collection.tests.iter().flat_map(|test| &test.requests) {
        *counts.entry(split(&variables.expand_start(&request.url)).0).or_default() += 1;
    }
    let app = counts.into_iter().rev().max_by_key(|(_, count)| *count).unwrap_or_default().0;

    let (mut tests, mut names, mut skipped) = (Vec::new(), HashSet::new(), 0);
    for test in &collection.tests {
        let (mut steps, mut skip) = steps(test, &app, &mut variables);
        let first = steps.iter().find_map(|step| step["request"].as_str()).unwrap_or_default();
        let title = clip(if test.name.trim().is_empty() { first } else { test.name.trim() }, NAME_BYTES);
        let numbered = (2..=u32::MAX).map(|number| format!("{title} ({number})"));
        let name = [title.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| names.insert(name.clone()))
            .unwrap_or_default();
        let text = render(&name, None, &steps);
        let used = variables.used.iter().filter(|(name, _)| text.contains(&format!("${{{name}}}")));
        if let Some(problem) = check(&format!("{}tests:\n{text}", render_variables(used))) {
            (steps, skip) =
                (vec![json!({ "run": "false" })], Some(format!("it could not be carried over: {problem}")));
        }
        skipped += usize::from(skip.is_some());
        tests.push(render(&name, skip.as_deref(), &steps));
    }
    Imported {
        yaml: format!("{HEADING}{}tests:\n{}", render_variables(variables.used.iter()), tests.join("\n")),
        tests: tests.len(),
        skipped,
        to_fill_in: variables
            .used
            .into_iter()
            .filter(|(_, value)| value.is_none())
            .map(|(name, _)| name)
            .collect(),
    }
}

/// Also gives the reason to skip the test, if there is one.
fn steps(test: &Test, app: &str, variables: &mut Variables<'_>) -> (Vec<Value>, Option<String>) {
    let (mut steps, mut skip) = (Vec::new(), test.skip.clone());
    for request in &test.requests {
        let (server, path) = split(&variables.expand_start(&request.url));
        if server == app {
            steps.push(step(request, &path, variables));
        } else if test.requests.len() == 1 {
            skip.get_or_insert(format!(
                "it goes to another server, {server}; name its `service`, or remove it"
            ));
            steps.push(step(request, &path, variables));
        }
    }
    if !variables.computed.is_empty() {
        steps.insert(0, json!({ "let": std::mem::take(&mut variables.computed) }));
    }
    let unknown = std::mem::take(&mut variables.unknown).into_iter().next();
    (
        steps,
        skip.or(unknown.map(|name| format!("it uses {{{{{name}}}}}; write a `let` or a `capture` for that"))),
    )
}

fn step(request: &Request, path: &str, variables: &mut Variables<'_>) -> Value {
    let mut step = json!({ "request": format!("{} {}", request.method.to_uppercase(), variables.text(path).replace(' ', "%20")) });
    let content_type = request.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let content_type = content_type.map(|(_, value)| value.to_lowercase()).unwrap_or_default();
    let body = match &request.body {
        Body::Text(text) if !text.is_empty() => {
            let text = variables.text(text);
            match parse_json(text.as_bytes()) {
                Ok(json) if content_type.contains("json") => Some(("json", json)),
                _ => Some(("body", text.into())),
            }
        }
        Body::Form(fields) if !fields.is_empty() => Some(("form", table(fields, variables))),
        Body::Multipart(fields) if !fields.is_empty() => Some(("multipart", table(fields, variables))),
        Body::Graphql { query, variables: given } => {
            let given = parse_json(variables.text(given).as_bytes()).unwrap_or_else(|_| json!({}));
            Some(("graphql", json!({ "query": query, "variables": given })))
        }
        _ => None,
    };
    // The client sets these itself, and a boundary or a length from elsewhere would be wrong.
    let is_implied = |(name, value): &&(String, String)| {
        let has_own_type = body
            .as_ref()
            .is_some_and(|(key, _)| *key != "body" && (*key != "json" || value == "application/json"));
        regex!("(?i)^(content-length|connection|host)$").is_match(name)
            || (has_own_type && name.eq_ignore_ascii_case("content-type"))
    };
    let headers: Pairs = request.headers.iter().filter(|header| !is_implied(header)).cloned().collect();
    let keys = [
        (!headers.is_empty()).then(|| ("headers", table(&headers, variables))),
        request.basic.as_ref().map(|(user, password)| {
            ("basic", json!([variables.text(user), variables.field("password", password)]))
        }),
        body,
        request.follow.then(|| ("follow", true.into())),
        request.status.map(|status| ("expect", json!({ "status": status }))),
    ];
    keys.into_iter().flatten().for_each(|(key, value)| step[key] = value);
    step
}

/// A name that comes several times has a list.
fn table(pairs: &Pairs, variables: &mut Variables<'_>) -> Value {
    let mut lists = IndexMap::<_, Vec<_>>::new();
    for (name, value) in pairs {
        lists.entry(variables.text(name)).or_default().push(variables.field(name, value));
    }
    lists
        .into_iter()
        .map(|(name, mut values)| {
            (name, if values.len() == 1 { values.remove(0).into() } else { Value::from(values) })
        })
        .collect()
}

/// The server of `url`, without any password, and its path with the query.
fn split(url: &str) -> (String, String) {
    let rest = regex!(r"^[^/?]*://").replace(url, "");
    let (server, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let path = path.split('#').next().unwrap_or_default().trim_start_matches('/');
    (server.rsplit('@').next().unwrap_or_default().to_owned(), format!("/{path}"))
}

fn render(name: &str, skip: Option<&str>, steps: &[Value]) -> String {
    let line = |(key, value): (&String, &Value)| match value.as_str() {
        Some(line) if key == "request" => format!("{key}: {}\n", quote(line)),
        _ => format!("{key}: {}\n", flow_with_variables(value)),
    };
    let step =
        |step: &Map<_, _>| format!("      - {}", Vec::from_iter(step.iter().map(line)).join("        "));
    let skip = skip.map(|reason| format!("    skip: {}\n", quote(reason))).unwrap_or_default();
    format!(
        "  - name: {}\n{skip}    steps:\n{}",
        quote(name),
        String::from_iter(steps.iter().filter_map(Value::as_object).map(step))
    )
}

fn render_variables<'a>(variables: impl Iterator<Item = (&'a String, &'a Option<String>)>) -> String {
    let line = |(name, value): (&String, &Option<String>)| {
        format!("  {}: {}\n", flow(&json!(name)), flow(&value.as_deref().unwrap_or(TO_FILL_IN).into()))
    };
    let lines: String = variables.map(line).collect();
    if lines.is_empty() { lines } else { format!("vars:\n{lines}\n") }
}
