//! The test in which a new user signs up and logs in.

use super::{Test, flow, in_quotes};
use crate::trial::login::Step;

pub(super) fn test(steps: &[Step]) -> Test {
    let name = match steps.len() {
        1 => "a user signs up",
        2 => "a user signs up and logs in",
        3 => "a user signs up, logs in and is known",
        _ => "a user signs up, logs in, and creates and reads back one thing",
    };
    let step = |Step { request, status, capture, expected, has_token }: &Step| {
        let (mut headers, body) = (request.example.headers.clone(), request.example.json.as_ref());
        headers.extend(has_token.then(|| ("Authorization".into(), "Bearer ${token}".into())));
        let headers = Vec::from_iter(
            headers.iter().map(|(name, value)| format!("{}: {}", in_quotes(name), in_quotes(value))),
        );
        // The expected value is the one place where `${` starts a variable.
        let json = expected.as_ref().map(|json| format!(", json: {}", flow(json).replace("$${id}", "${id}")));
        let keys = [
            ("request", Some(super::quote(&format!("{} {}", request.method, request.example.target)))),
            ("headers", (!headers.is_empty()).then(|| format!("{{ {} }}", headers.join(", ")))),
            (if request.is_form { "form" } else { "json" }, body.map(flow)),
            ("expect", Some(format!("{{ status: {status}{} }}", json.unwrap_or_default()))),
            ("capture", capture.as_ref().map(|(name, path)| format!("{{ {name}: {path} }}"))),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    };
    Test { name: name.into(), skip: None, steps: steps.iter().map(step).collect() }
}
