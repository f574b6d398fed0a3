//! The keys of a stub, as the reader and the JSON Schema know them.

use serde_json::Value;

use super::{Fault, llm, oidc};
use crate::schema::{
    Key, any_of, anything, duration, integer, key, list, map, matched, one_of, one_or_more, required, string,
    table, text, variable,
};

pub(super) const FAULTS: &[(&str, Fault)] =
    &[("reset", Fault::Reset), ("hang", Fault::Hang), ("truncate", Fault::Truncate)];

pub(super) const FILE: &[Key] =
    &[required("stubs", "Responses for the app's outbound calls", || list(schema()))];

pub(super) const STUB: &[Key] = &[
    required("name", "The name that calls steps use", text),
    key("request", "METHOD URL; * is a wildcard, and a bare path matches on any host", string),
    key("when", "Further conditions on the call", || table(WHEN)),
    key("respond", "A response, or responses to give in turn", || one_or_more(table(RESPONSE))),
    key("llm", "A model's reply in the dialect of the call, or replies to give in turn", || {
        one_or_more(table(llm::KEYS))
    }),
    key("oidc", "An OpenID Connect provider", || table(oidc::KEYS)),
    key("replay", "A recording that test --record saved", string),
];

pub(super) const WHEN: &[Key] = &[
    matched("headers", "Headers, in any case"),
    matched("query", "Parameters of the URL"),
    matched("json", "The body as JSON"),
    matched("form", "The fields of a URL-encoded body"),
    matched("multipart", "The fields and files of a multipart body"),
    matched("body", "The body as text"),
];

pub(super) const RESPONSE: &[Key] = &[
    key("status", "The status; 200 by default", integer),
    key("headers", "Headers", || map(one_or_more(text()))),
    key("json", "A JSON body", anything),
    key("body", "A body, sent as typed", text),
    key("file", "A file to send as the body", string),
    key("events", "Server-sent events", || list(table(EVENT))),
    key("delay", "How long to wait first", duration),
    key("fail", "A fault in place of a whole response", || any_of([one_of(FAULTS), variable()])),
];

pub(super) const EVENT: &[Key] = &[
    key("event", "Its type", text),
    key("id", "Its id", text),
    key("data", "Its data", text),
    key("json", "Its data, as JSON", anything),
];

/// The JSON Schema of one stub. It refers to the definition `matcher`.
pub fn schema() -> Value {
    table(STUB)
}
