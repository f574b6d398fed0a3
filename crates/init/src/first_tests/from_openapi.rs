//! A test for each operation of an OpenAPI document.

use sandtest_spec::openapi::{Document, Example, Operation};
use serde_json::Value;

use super::{Test, file, flow, in_quotes, literal, quote};

/// How many operations get a test. The user is meant to read these tests, so there are few.
const MAX_OPERATIONS: usize = 40;
/// How many of those only check a refusal without credentials, which says little after the first few.
const MAX_REFUSALS: usize = 6;

const REFUSES: &str = "refuses a caller without credentials";

/// A generated request for an operation, and its outcome.
pub(crate) struct Trial {
    /// Such as `GET /notes/{id}`.
    pub operation: String,
    pub method: String,
    pub request: Example,
    pub outcome: Outcome,
}

pub(crate) enum Outcome {
    /// The app responded. `json` is the type of its body, if that is a JSON array or object.
    Responded { status: u16, json: Option<&'static str> },
    /// The document says that the operation needs credentials.
    NeedsCredentials,
    /// The document says that the operation needs no input, and responds with this status.
    Documented(u16),
    /// Why nothing is known.
    Unknown(String),
}

/// The trials as far as the document alone predicts them. Operations that need no input come first.
pub(crate) fn untried(document: &Document) -> Vec<Trial> {
    let mut operations: Vec<_> = document.operations().iter().collect();
    operations.sort_by_key(|operation| operation.needs_input);
    let trial = |operation: &Operation| {
        let success = operation
            .statuses()
            .filter_map(|status| status.parse().ok())
            .find(|status| (200..400).contains(status));
        let outcome = match success {
            _ if operation.needs_credentials && !operation.needs_input => Outcome::NeedsCredentials,
            Some(status) if operation.method == "GET" && !operation.needs_input => {
                Outcome::Documented(status)
            }
            _ => Outcome::Unknown("the request is made up, and was not tried".into()),
        };
        let (method, request) = (operation.method.to_string(), document.example(operation));
        Trial { operation: operation.to_string(), method, request, outcome }
    };
    operations.into_iter().take(MAX_OPERATIONS).map(trial).collect()
}

/// The test file for `trials`. `place` is where the document is.
pub(crate) fn render(place: &str, trials: &[Trial]) -> String {
    let was_tried = trials.iter().any(|trial| matches!(trial.outcome, Outcome::Responded { .. }));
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
    let mut refusals = 0;
    let is_wanted = |test: &Test| {
        refusals += usize::from(test.name.ends_with(REFUSES));
        refusals <= MAX_REFUSALS || !test.name.ends_with(REFUSES)
    };
    file(&heading[..lines], &Vec::from_iter(trials.iter().map(test).filter(is_wanted)))
}

fn test(Trial { operation, method, request, outcome }: &Trial) -> Test {
    let status = |status: &u16| format!("{{ status: {status} }}");
    let (claim, expect) = match outcome {
        Outcome::Responded { status: status @ ..=399, json: Some(kind) } => {
            ("responds", Ok(format!("{{ status: {status}, json: {{ $type: {kind} }} }}")))
        }
        Outcome::Responded { status: code @ ..=399, .. } | Outcome::Documented(code) => {
            ("responds", Ok(status(code)))
        }
        Outcome::Responded { status: code @ (401 | 403), .. } => (REFUSES, Ok(status(code))),
        Outcome::Responded { status: code @ 404, .. } if operation.contains('{') => {
            ("finds nothing for a made-up key", Ok(status(code)))
        }
        // Any other status makes a skipped test. In particular, a server error must never become the expected
        // result.
        Outcome::Responded { status, .. } => ("responds", Err(format!("this made-up request got {status}"))),
        Outcome::NeedsCredentials => (REFUSES, Ok("{ status: { $gte: 401, $lte: 403 } }".into())),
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
        steps: vec![step.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()],
    }
}
