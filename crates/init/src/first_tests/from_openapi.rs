//! A test for each operation of an OpenAPI document.

use sandtest_spec::openapi::{Document, Example, Operation};
use serde_json::Value;

use super::{Test, file, flow, in_quotes, literal, quote};

/// First tests are there to be read.
const MAX_OPERATIONS: usize = 40;

/// A made-up request for an operation, and what came of it.
pub(crate) struct Trial {
    /// Such as `GET /notes/{id}`.
    pub operation: String,
    pub method: String,
    pub request: Example,
    pub outcome: Outcome,
}

pub(crate) enum Outcome {
    /// The app answered, with a body that is this kind of JSON if it is one.
    Answered { status: u16, json: Option<&'static str> },
    /// The document says that it needs credentials.
    Guarded,
    /// The document says that it needs nothing, and answers with this status.
    Promised(u16),
    /// Why nothing is known.
    Unknown(String),
}

/// What the document alone says. Operations that need no input come first.
pub(crate) fn untried(document: &Document) -> Vec<Trial> {
    let mut operations: Vec<_> = document.operations().iter().collect();
    operations.sort_by_key(|operation| operation.needs_input);
    let trial = |operation: &Operation| {
        let success = operation
            .statuses()
            .filter_map(|status| status.parse().ok())
            .find(|status| (200..400).contains(status));
        let outcome = match success {
            _ if operation.needs_credentials && !operation.needs_input => Outcome::Guarded,
            Some(status) if operation.method == "GET" && !operation.needs_input => Outcome::Promised(status),
            _ => Outcome::Unknown("the request is made up, and was not tried".into()),
        };
        let (method, request) = (operation.method.to_string(), document.example(operation));
        Trial { operation: operation.to_string(), method, request, outcome }
    };
    operations.into_iter().take(MAX_OPERATIONS).map(trial).collect()
}

/// `place` is where the document is.
pub(crate) fn render(place: &str, trials: &[Trial]) -> String {
    let was_tried = trials.iter().any(|trial| matches!(trial.outcome, Outcome::Answered { .. }));
    let source = if was_tried { "what the app returned then" } else { "what the document promises" };
    let cut = format!("Only the first {MAX_OPERATIONS} operations are here.");
    let heading = [
        &format!(
            "Written by `sandtest init` from {place}. The tests expect {source}: check that it is right."
        ),
        "A skipped test is a draft. Give it what it needs, such as a login or rows, and remove `skip`.",
        &format!(
            "To check every response against the document, put openapi = {} under [tests].",
            in_quotes(place)
        ),
        &cut,
    ];
    let lines = heading.len() - usize::from(trials.len() < MAX_OPERATIONS);
    file(&heading[..lines], &Vec::from_iter(trials.iter().map(test)))
}

fn test(Trial { operation, method, request, outcome }: &Trial) -> Test {
    const REFUSES: &str = "refuses a caller without credentials";
    let status = |status: &u16| format!("{{ status: {status} }}");
    let (claim, expect) = match outcome {
        Outcome::Answered { status: status @ ..=399, json: Some(kind) } => {
            ("responds", Ok(format!("{{ status: {status}, json: {{ $type: {kind} }} }}")))
        }
        Outcome::Answered { status: code @ ..=399, .. } | Outcome::Promised(code) => {
            ("responds", Ok(status(code)))
        }
        Outcome::Answered { status: code @ (401 | 403), .. } => (REFUSES, Ok(status(code))),
        Outcome::Answered { status: code @ 404, .. } if operation.contains('{') => {
            ("finds nothing for a made-up key", Ok(status(code)))
        }
        // Above all, a server error must not become what is expected.
        Outcome::Answered { status, .. } => ("responds", Err(format!("this made-up request got {status}"))),
        Outcome::Guarded => (REFUSES, Ok("{ status: { $gte: 401, $lte: 403 } }".into())),
        Outcome::Unknown(reason) => ("responds", Err(reason.clone())),
    };
    let headers: Value =
        request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let step = [
        ("request", Some(quote(&format!("{method} {}", request.target)))),
        ("headers", (!request.headers.is_empty()).then(|| flow(&headers))),
        ("json", request.json.as_ref().map(flow)),
        ("expect", expect.clone().ok()),
    ];
    Test {
        name: format!("{} {claim}", literal(operation)),
        skip: expect.err(),
        step: step.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
    }
}
