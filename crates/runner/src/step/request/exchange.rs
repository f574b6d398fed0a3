//! Sending a request, and checking its response.

use http::header;
use sandtest_http::{Body, Client, Error, Head, Response, Text};
use sandtest_spec::{Diagnostic, headers_value, parse_json, preview};

use super::expect::RequestExpect;
use super::{Request, message};
use crate::step::events::{EventsExpect, OpenStream};
use crate::step::{Attempt, TestContext, golden};
use crate::{BODY_LIMIT, Excerpt, HttpResponse, Items, Observed};

/// How much is kept of a body that no check reads.
const UNCHECKED_BYTES: usize = 1 << 20;

pub(super) async fn run(step: &Request, test: &mut TestContext<'_>, attempt: &mut Attempt) {
    if let Some(response) = send(step, &test.client, attempt).await {
        check_response(step, response, test, attempt).await;
    }
}

pub(super) async fn check_response(
    step: &Request,
    Response { head, body }: Response,
    test: &mut TestContext<'_>,
    attempt: &mut Attempt,
) {
    let expect = &step.expect;
    check_head(expect, &head, attempt);
    let head_is_expected = attempt.passed();

    let wants_events = expect.events.is_some() || step.open.is_some();
    let wants_body =
        expect.body.is_some() || expect.json.is_some() || expect.golden.is_some() || attempt.captures_text();
    let mut response = HttpResponse::new(&head);
    let mut whole_body = None;
    if head.is_event_stream() && !wants_body {
        let mut stream = OpenStream::of_response(&head, body);
        // If the step expects no events, the stream is read to its end like any other body.
        let to_the_end =
            EventsExpect { ends: (!wants_events).then(|| attempt.span()), ..EventsExpect::default() };
        stream.check(expect.events.as_ref().unwrap_or(&to_the_end), attempt).await;
        response.events = Some(Items::last_events(stream.seen()));
        stream.capture(&test.client, attempt);
        if let Some(name) = &step.open
            && attempt.passed()
        {
            test.streams.insert(name.clone(), stream);
        }
    } else {
        if wants_events {
            let found = response.headers.get(header::CONTENT_TYPE.as_str()).map_or("missing", String::as_str);
            attempt.fail(format!("expected a text/event-stream, but the Content-Type is {found}"));
        }
        let is_checked = wants_body
            || expect.refuses_errors.is_some()
            || attempt.captures_json()
            || (test.contract.is_some() && may_be_json(&head));
        let (bytes, dropped, complete) = read_body(body, is_checked, attempt).await;
        let text = head.decode(&bytes);
        let excerpt = Excerpt::of_body(&text.text);
        response.body = Some(Excerpt { omitted_bytes: excerpt.omitted_bytes + dropped, ..excerpt });
        if complete {
            check_body(expect, &head, &text, attempt);
            if let Some(path) = &expect.golden {
                golden::check(path, &bytes, may_be_json(&head), test, attempt).await;
            }
            if attempt.has_captures() {
                let json = attempt.json_to_capture(head.json_text(&text.text).as_bytes());
                attempt.capture_response(&test.client, &head, json.as_ref(), Some(&text.text));
            }
            whole_body = Some(text.text);
        }
    }
    if let Some(contract) = test.contract {
        let violations =
            contract.check(&test.stack.info().routes, &head, whole_body.as_deref(), &attempt.span());
        // An unexpected status has been reported, so saying that the document lacks it too would add nothing.
        if head_is_expected {
            attempt.problems.extend(violations);
        }
    }
    if let Some(problem) = attempt.problems.first_mut() {
        problem.help.extend(test.client.refused_cookies());
    }
    attempt.observed = Some(Observed::Response(response));
}

async fn send(step: &Request, client: &Client, attempt: &mut Attempt) -> Option<Response> {
    let deadline = attempt.deadline;
    let exchange = async { Ok::<_, Diagnostic>(client.send(message::build(step).await?).await) };
    let sent = deadline.limit(exchange).await;
    check_sent(sent, attempt)
}

/// Fails the attempt unless a request was built, and got its response in time.
pub(super) fn check_sent<T>(
    sent: Option<Result<Result<T, Error>, Diagnostic>>,
    attempt: &mut Attempt,
) -> Option<T> {
    let deadline = attempt.deadline;
    match sent {
        Some(Ok(Ok(response))) => return Some(response),
        Some(Ok(Err(error))) => {
            attempt.connection_closed = matches!(error, Error::NoResponse(_) | Error::Connect { .. });
            attempt.fail(error);
        }
        Some(Err(problem)) => attempt.problems.push(problem),
        None => attempt.fail(format!("no response came in {deadline}")),
    }
    None
}

pub(super) fn check_head(expect: &RequestExpect, head: &Head, attempt: &mut Attempt) {
    let status = head.status.as_u16();
    if expect.status.is_none() && expect.statuses.is_none() && !head.status.is_success() {
        let help = match status {
            300..400 => Some(format!("add `follow: true`, or `expect: {{ status: {status} }}`")),
            429 => {
                Some("the app limits its rate of requests; raise that limit for tests, as under [env]".into())
            }
            // The trace has yet to show the error.
            500.. => None,
            _ => Some(format!("if that is right, add `expect: {{ status: {status} }}`")),
        };
        let mut problem = Diagnostic::new(format!("status: expected 2xx, got {status}"), attempt.span());
        problem.help.extend(help);
        attempt.problems.push(problem);
    }
    attempt.check(expect.status.as_ref(), "status", &status.into());
    if expect.headers.is_some() {
        attempt.check(expect.headers.as_ref(), "headers", &headers_value(&head.headers));
    }
    if expect.cookies.is_some() {
        attempt.check(expect.cookies.as_ref(), "cookies", &head.cookies());
    }
}

/// Whether the body may be JSON. No other kind of body is checked against the OpenAPI document.
fn may_be_json(head: &Head) -> bool {
    let content_type = head.headers.get(header::CONTENT_TYPE);
    content_type
        .is_some_and(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains("json"))
}

/// Reads the body. Returns the bytes that were kept, how many more bytes came, and whether it ended properly.
///
/// If nothing checks the body, only its beginning is kept for reports, so it may have any size.
async fn read_body(mut body: Body, is_checked: bool, attempt: &mut Attempt) -> (Vec<u8>, usize, bool) {
    let (mut bytes, mut dropped) = (Vec::new(), 0);
    let read = async {
        if is_checked {
            body.read_into(&mut bytes, BODY_LIMIT).await
        } else {
            body.skim(&mut bytes, UNCHECKED_BYTES, &mut dropped).await
        }
    };
    let result = attempt.deadline.limit(read).await;
    match &result {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            attempt.connection_closed = matches!(error, Error::Cut(_));
            attempt.fail(error);
        }
        None => attempt.fail(format!("the body did not end in {}", attempt.deadline)),
    }
    (bytes, dropped, matches!(result, Some(Ok(()))))
}

pub(super) fn check_body(expect: &RequestExpect, head: &Head, body: &Text, attempt: &mut Attempt) {
    if let (Some(charset), Some(matcher)) = (body.malformed, expect.body.as_ref().or(expect.json.as_ref())) {
        let problem = Diagnostic::new(format!("the body is not valid {charset}"), matcher.span().clone());
        return attempt
            .problems
            .push(problem.help("the Content-Type names the charset; without one, it is UTF-8"));
    }
    if let Some(matcher) = &expect.body {
        attempt.add_mismatches(matcher.check_as("body", &body.text.as_str().into()));
    }
    if let Some(matcher) = &expect.json {
        attempt.add_mismatches(matcher.check_json(head.json_text(&body.text).as_bytes()));
    }
    if let Some(span) = expect.refuses_errors.as_ref().filter(|_| head.status.is_success()) {
        let json = parse_json(body.text.as_bytes()).unwrap_or_default();
        let message = match json["errors"].get(0) {
            Some(first) => {
                format!("GraphQL gave an error: {}", preview(first.get("message").unwrap_or(first)))
            }
            None if json["data"].is_object() => return,
            None => "the response is not GraphQL's: it has no `data`".to_owned(),
        };
        attempt.problems.insert(
            0,
            Diagnostic::new(message, span.clone())
                .help("to expect errors, match `errors` under `expect.json`"),
        );
    }
}
