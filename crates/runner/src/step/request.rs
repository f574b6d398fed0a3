//! `request` and `stream` steps.

use http::header;
use sandtest_spec::suite::{CaptureInput, EventsExpect, Request, RequestExpect, Stream};
use sandtest_spec::{Diagnostic, headers_value, parse_json};
use serde_json::Value;

use super::events::OpenStream;
use super::{Attempt, Session, message};
use crate::http::{Body, Error, Head, Response, Text};
use crate::{Answer, BODY_LIMIT, Excerpt, Items, Observed};

/// How much is kept of a body that no check reads.
const UNCHECKED_BYTES: usize = 1 << 20;

impl Session<'_> {
    pub(super) async fn request(&mut self, step: &Request, attempt: &mut Attempt) {
        let Some(Response { head, body }) = self.send(step, attempt).await else { return };
        let expect = &step.expect;
        check_head(expect, &head, attempt);
        let is_as_meant = attempt.passed();

        let wants_events = expect.events.is_some() || step.open.is_some();
        let wants_body = expect.body.is_some() || expect.json.is_some() || attempt.captures_text();
        let mut answer = Answer::new(&head);
        let mut whole_body = None;
        if head.is_event_stream() && !wants_body {
            let mut stream = OpenStream::new(&head, body);
            // With nothing to look for, a stream is read to its end, as any other body is.
            let to_the_end =
                EventsExpect { ends: (!wants_events).then(|| attempt.span()), ..EventsExpect::default() };
            stream.check(expect.events.as_ref().unwrap_or(&to_the_end), attempt).await;
            answer.events = Some(Items::last_events(stream.seen()));
            self.capture_events(&mut stream, attempt);
            if let Some(name) = step.open.as_ref().filter(|_| attempt.passed()) {
                self.streams.insert(name.clone(), stream);
            }
        } else {
            if wants_events {
                let found =
                    answer.headers.get(header::CONTENT_TYPE.as_str()).map_or("missing", String::as_str);
                attempt.fail(format!("expected a text/event-stream, but the Content-Type is {found}"));
            }
            let is_checked =
                wants_body || attempt.captures_json() || (self.contract.is_some() && may_be_json(&head));
            let (text, dropped, complete) = read_body(&head, body, is_checked, attempt).await;
            let excerpt = Excerpt::of_body(&text.text);
            answer.body = Some(Excerpt { omitted_bytes: excerpt.omitted_bytes + dropped, ..excerpt });
            if complete {
                check_body(expect, &text, attempt);
                if attempt.has_captures() {
                    let json = json_to_capture(text.text.as_bytes(), attempt);
                    self.capture(&head, json.as_ref(), Some(&text.text), attempt);
                }
                whole_body = Some(text.text);
            }
        }
        if let Some(contract) = self.contract {
            let breaches = contract.check(&head, whole_body.as_deref(), &attempt.span());
            // An unexpected status has been reported, so saying that the document lacks it too would add nothing.
            attempt.problems.extend(breaches.into_iter().filter(|_| is_as_meant));
        }
        if let Some(problem) = attempt.problems.first_mut() {
            problem.help.extend(self.client.refused_cookies());
        }
        attempt.observed = Some(Observed::Response(answer));
    }

    pub(super) async fn stream(&mut self, step: &Stream, attempt: &mut Attempt) {
        let Some((name, mut stream)) = self.streams.remove_entry(&step.name) else {
            return attempt.fail(format!("no request has left a stream open as `{}`", step.name));
        };
        stream.check(&step.expect, attempt).await;
        attempt.observed = Some(Observed::Events(Items::last_events(stream.seen())));
        self.capture_events(&mut stream, attempt);
        self.streams.insert(name, stream);
    }

    async fn send(&mut self, step: &Request, attempt: &mut Attempt) -> Option<Response> {
        let deadline = attempt.deadline;
        let exchange = async { Ok::<_, Diagnostic>(self.client.send(message::build(step).await?).await) };
        match deadline.limit(exchange).await {
            Some(Ok(Ok(response))) => return Some(response),
            Some(Ok(Err(error))) => {
                attempt.hung_up = matches!(error, Error::NoAnswer(_) | Error::Connect { .. });
                attempt.fail(error);
            }
            Some(Err(problem)) => attempt.problems.push(problem),
            None => attempt.fail(format!("no answer came in {deadline}")),
        }
        None
    }

    /// Captures from the events that the step read; if it passed, later steps start after them.
    fn capture_events(&self, stream: &mut OpenStream, attempt: &mut Attempt) {
        if attempt.has_captures() {
            self.capture(&stream.head, Some(&stream.seen().into()), None, attempt);
        }
        if attempt.passed() {
            stream.advance();
        }
    }

    fn capture(&self, head: &Head, json: Option<&Value>, text: Option<&str>, attempt: &mut Attempt) {
        let cookies = &self.client.cookies(head);
        attempt.capture(&CaptureInput { json, text, headers: Some(&head.headers), cookies });
    }
}

/// The body or output as JSON, if a capture needs that and it is.
pub(super) fn json_to_capture(text: &[u8], attempt: &mut Attempt) -> Option<Value> {
    if !attempt.captures_json() || !attempt.passed() {
        return None;
    }
    let parsed = parse_json(text);
    if let Err(error) = &parsed
        && error.is_data()
    {
        attempt.fail(format!("there is too much to capture from: {error}"));
    }
    parsed.ok()
}

fn check_head(expect: &RequestExpect, head: &Head, attempt: &mut Attempt) {
    let status = head.status.as_u16();
    if expect.status.is_none() && !head.status.is_success() {
        let help = match status {
            300..400 => format!("add `follow: true`, or `expect: {{ status: {status} }}`"),
            _ => format!("if that is right, add `expect: {{ status: {status} }}`"),
        };
        attempt.fail_with_help(format!("status: expected 2xx, got {status}"), help);
    }
    attempt.check(expect.status.as_ref(), "status", &status.into());
    if expect.headers.is_some() {
        attempt.check(expect.headers.as_ref(), "headers", &headers_value(&head.headers));
    }
}

/// An OpenAPI document has rules for no other kind of body.
fn may_be_json(head: &Head) -> bool {
    let content_type = head.headers.get(header::CONTENT_TYPE);
    content_type
        .is_some_and(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains("json"))
}

/// What was kept of the body, how many more bytes came, and whether it came to a proper end.
///
/// Of one that nothing checks, only a beginning is kept to show, so it may have any size.
async fn read_body(
    head: &Head,
    mut body: Body,
    is_checked: bool,
    attempt: &mut Attempt,
) -> (Text, usize, bool) {
    let (mut bytes, mut dropped) = (Vec::new(), 0);
    let read = async {
        match is_checked {
            true => body.read_into(&mut bytes, BODY_LIMIT).await,
            false => body.skim(&mut bytes, UNCHECKED_BYTES, &mut dropped).await,
        }
    };
    let result = attempt.deadline.limit(read).await;
    match &result {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            attempt.hung_up = matches!(error, Error::Cut(_));
            attempt.fail(error);
        }
        None => attempt.fail(format!("the body did not end in {}", attempt.deadline)),
    }
    (head.decode(&bytes), dropped, matches!(result, Some(Ok(()))))
}

fn check_body(expect: &RequestExpect, body: &Text, attempt: &mut Attempt) {
    if let (Some(charset), Some(matcher)) = (body.malformed, expect.body.as_ref().or(expect.json.as_ref())) {
        let problem = Diagnostic::new(format!("the body is not valid {charset}"), matcher.span().clone());
        return attempt
            .problems
            .push(problem.help("the Content-Type names the charset; without one, it is UTF-8"));
    }
    if let Some(matcher) = &expect.body {
        attempt.note(matcher.check_as("body", &body.text.as_str().into()));
    }
    if let Some(matcher) = &expect.json {
        attempt.note(matcher.check_json(body.text.as_bytes()));
    }
}
