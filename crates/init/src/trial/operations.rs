//! Asks a running app for its OpenAPI document, and tries each operation.

use regex::regex;
use sandtest_spec::Source;
use sandtest_spec::openapi::Document;
use sandtest_stack::{Reset, Result, Stack};
use serde_json::Value;

use super::client::{Client, Reply, Request};
use crate::first_line;
use crate::first_tests::from_openapi::{self, Outcome, Trial};
use crate::language::groups;

/// The document at the first of `places` that has one. One that cannot be used adds a warning to `doubts`.
pub(super) async fn find_document(
    stack: &Stack,
    places: &[String],
    doubts: &mut Vec<String>,
) -> Result<Option<(String, Document)>> {
    let client = Client::new(stack).await?;
    for place in places {
        let (mut place, mut reply) = (place.clone(), client.send(&Request::get(place)).await);
        // A page of Swagger UI names its document.
        if reply.body.trim_start().starts_with('<') {
            let Some(named) = groups(regex!(r#"\burl: ["'](/[^"']*)["']"#), &reply.body).pop() else {
                continue;
            };
            (reply, place) = (client.send(&Request::get(&named)).await, named);
        }
        if reply.is_success() {
            let document = Document::parse(&Source::new(&place, &place, reply.body));
            let document = document.map_err(|errors| {
                doubts.push(format!("the app's {place} was left out: {}", first_line(errors)))
            });
            return Ok(document.ok().map(|document| (place, document)));
        }
    }
    Ok(None)
}

/// `is_changed` says whether the data differs from what a test starts with.
pub(super) async fn try_each(
    stack: &Stack,
    document: &Document,
    allows_writes: bool,
    mut is_changed: bool,
) -> Result<Vec<Trial>> {
    let mut trials = from_openapi::untried(document);
    for trial in trials.iter_mut().filter(|trial| trial.method == "GET" || allows_writes) {
        // A fresh stack for each operation would take minutes.
        if is_changed {
            stack.reset(Reset::default()).await?;
        }
        let reply = Client::new(stack).await?.send(&Request::new(&trial.method, trial.request.clone())).await;
        let exits = stack.exits().await?;
        is_changed = !exits.is_empty() || (trial.method != "GET" && !(400..500).contains(&reply.status));
        trial.outcome = match exits.first() {
            None => outcome(reply),
            Some(exit) => {
                Outcome::Unknown(format!("this made-up request ended the service {}", exit.service))
            }
        };
    }
    Ok(trials)
}

fn outcome(reply: Reply) -> Outcome {
    let json = match reply.json() {
        _ if reply.status == 0 => return Outcome::Unknown(reply.body),
        Value::Array(_) => Some("array"),
        Value::Object(_) => Some("object"),
        _ => None,
    };
    Outcome::Responded { status: reply.status, json }
}
