//! Asks a running app for its OpenAPI document, and tries each operation.

use std::time::Duration;

use regex::regex;
use sandtest_runner::HttpResponse;
use sandtest_runner::probe::{self, Limits};
use sandtest_spec::config::Writes;
use sandtest_spec::openapi::{Document, Example};
use sandtest_spec::{Config, Source, limits};
use sandtest_stack::{Plan, Result, Stack};
use sandtest_store::{Progress, Store};
use serde_json::Value;

use crate::first_line;
use crate::first_tests::from_openapi::{self, Outcome, Trial};
use crate::language::groups;

/// The timeout is long, because an app builds its document on the first request for it.
const DOCUMENT_LIMITS: Limits =
    Limits { timeout: Duration::from_secs(60), body_bytes: limits::FILE_BYTES, events: 0 };
const OPERATION_LIMITS: Limits = Limits { timeout: Duration::from_secs(10), ..DOCUMENT_LIMITS };

/// The document's path and the trials of its operations, or why there is no document.
type TrialResults = std::result::Result<(String, Vec<Trial>), String>;

/// `places` are the paths where the document may be.
pub(crate) async fn run(
    plan: Plan,
    places: &[String],
    store: &Store,
    progress: &Progress,
) -> Result<TrialResults> {
    let allows_writes = is_isolated(&plan.config);
    let stack = Stack::start(plan, store, progress).await?;
    let work = async {
        let (place, document) = match find_document(&stack, places).await {
            Ok(found) => found,
            Err(problem) => return Ok(Err(problem)),
        };
        let mut trials = from_openapi::untried(&document);
        for trial in trials.iter_mut().filter(|trial| trial.method == "GET" || allows_writes) {
            // A fresh stack for each of hundreds of operations would take minutes.
            stack.reset(sandtest_stack::Reset::default()).await?;
            let response = send(&stack, &trial.method, &trial.request, OPERATION_LIMITS).await;
            trial.outcome = match stack.exits().await?.as_slice() {
                [] => response.map_or_else(Outcome::Unknown, |response| outcome(&response)),
                [exit, ..] => {
                    Outcome::Unknown(format!("this made-up request ended the service {}", exit.service))
                }
            };
        }
        Ok(Ok((place, trials)))
    };
    let results = work.await;
    stack.close().await;
    results
}

/// Whether a generated request can change nothing real: no other host, and none of the user's files.
fn is_isolated(Config { sandbox, network, secrets, .. }: &Config) -> bool {
    network.allow.is_empty()
        && secrets.is_empty()
        && sandbox.writes != Some(Writes::Shared)
        && sandbox.mounts.iter().all(|mount| mount.read_only)
}

async fn find_document(stack: &Stack, places: &[String]) -> Result<(String, Document), String> {
    let get = async |place: &str| {
        let request = Example { target: place.to_owned(), ..Example::default() };
        let response = send(stack, "GET", &request, DOCUMENT_LIMITS).await.ok()?;
        if response.status == 200 { response.body.map(|body| body.text) } else { None }
    };
    for place in places {
        let Some(mut text) = get(place).await else { continue };
        let mut place = place.clone();
        // A page of Swagger UI names its document.
        if text.trim_start().starts_with('<') {
            let Some(named) = groups(regex!(r#"\burl: ["'](/[^"']*)["']"#), &text).pop() else { continue };
            (text, place) = (get(&named).await.unwrap_or_default(), named);
        }
        return match Document::parse(&Source::new(&place, &place, text)) {
            Ok(document) => Ok((place, document)),
            Err(errors) => Err(format!("the app's {place} was left out: {}", first_line(errors))),
        };
    }
    Err(format!("the app started, and has no OpenAPI document at {}", places.join(" or ")))
}

async fn send(
    stack: &Stack,
    method: &str,
    example: &Example,
    limits: Limits,
) -> Result<HttpResponse, String> {
    let headers = example.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let headers = headers.chain(example.json.as_ref().map(|_| ("content-type", "application/json")));
    let mut request =
        probe::request(stack.info(), method, &example.target, None, headers).map_err(first_line)?;
    request.body = example.json.as_ref().map(Value::to_string).unwrap_or_default().into();
    let exchange = probe::exchange(stack, request, limits).await.map_err(first_line)?;
    match (exchange.response, exchange.incomplete) {
        (Some(response), _) if response.events.is_some() => {
            Err("it is a stream, so list the events to expect".into())
        }
        (Some(response), None) => Ok(response),
        (_, why) => Err(why.unwrap_or_default()),
    }
}

fn outcome(response: &HttpResponse) -> Outcome {
    let json = match response.body.as_ref().and_then(|body| serde_json::from_str(&body.text).ok()) {
        Some(Value::Array(_)) => Some("array"),
        Some(Value::Object(_)) => Some("object"),
        _ => None,
    };
    Outcome::Responded { status: response.status, json }
}
