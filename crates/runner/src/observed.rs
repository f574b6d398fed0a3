//! What a step got back, cut down to what a report can show.

use std::collections::BTreeMap;

use http::StatusCode;
use sandtest_sandbox::Output;
use serde::Serialize;
use serde_json::Value;

use sandtest_http::Head;
use sandtest_spec::clip_json;

/// How much of a body or an output is kept, in bytes.
const TEXT_LIMIT: usize = 16 * 1024;
/// How many events, rows, calls or messages are kept.
pub(crate) const ITEM_LIMIT: usize = 20;

/// What a step got back.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Observed {
    /// An HTTP response.
    Response(HttpResponse),
    /// Events of a stream that was left open.
    Events(Items),
    /// Rows of a statement, documents of a cursor, or objects of a listing.
    Rows(Items),
    /// What Valkey or MongoDB replied to a command.
    Reply {
        /// Its long strings and lists are cut.
        value: Value,
    },
    /// What a command did.
    Output {
        /// Its exit code, unless it was still running.
        exit: Option<i32>,
        /// Its standard output.
        stdout: Excerpt,
        /// Its standard error.
        stderr: Excerpt,
    },
    /// Requests that a stub received.
    Calls(Items),
    /// Messages for an address.
    Mail(Items),
    /// What a service or a resource has written.
    Logs {
        /// Its end.
        text: Excerpt,
    },
    /// What a suite reported about a failed case.
    Case {
        /// Its failures, and then what it printed.
        report: Excerpt,
    },
}

impl Observed {
    /// The status, if this is an HTTP response.
    pub(crate) fn status(&self) -> Option<u16> {
        if let Self::Response(response) = self { Some(response.status) } else { None }
    }
}

impl From<&Output> for Observed {
    fn from(output: &Output) -> Self {
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| Excerpt::of_output(&it.text()));
        Self::Output { exit: (!output.timed_out).then(|| output.exit.code()), stdout, stderr }
    }
}

/// An HTTP response.
#[derive(Debug, Clone, Serialize)]
pub struct HttpResponse {
    /// The URL that the response came from.
    pub url: String,
    /// The status.
    pub status: u16,
    /// Headers by their lower-case names. Repeated ones are joined with commas.
    pub headers: BTreeMap<String, String>,
    /// The body, unless it was read as events or left open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Excerpt>,
    /// The events that were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Items>,
}

impl HttpResponse {
    pub(crate) fn new(head: &Head) -> Self {
        let joined = |name| {
            let values =
                head.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            values.collect::<Vec<_>>().join(", ")
        };
        Self {
            url: head.url.to_string(),
            status: head.status.as_u16(),
            headers: head.headers.keys().map(|name| (name.to_string(), joined(name))).collect(),
            body: None,
            events: None,
        }
    }

    /// `404 Not Found`, or only the number if it has no name.
    pub(crate) fn status_line(&self) -> String {
        match StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason()) {
            Some(reason) => format!("{} {reason}", self.status),
            None => self.status.to_string(),
        }
    }
}

/// A piece of some text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Excerpt {
    /// The piece.
    pub text: String,
    /// How many bytes were left out.
    pub omitted_bytes: usize,
}

impl Excerpt {
    /// The first `limit` bytes.
    pub fn first(text: &str, limit: usize) -> Self {
        let end = text.floor_char_boundary(limit);
        Self { text: text[..end].to_owned(), omitted_bytes: text.len() - end }
    }

    /// Keeps the beginning, which is the most useful part of a body.
    pub(crate) fn of_body(text: &str) -> Self {
        Self::first(text, TEXT_LIMIT)
    }

    /// Keeps both ends, because some test runners print the cause first and others last.
    pub(crate) fn of_ends(text: &str) -> Self {
        if text.len() <= TEXT_LIMIT {
            return Self::of_body(text);
        }
        let (end, start) =
            (text.floor_char_boundary(TEXT_LIMIT / 2), text.ceil_char_boundary(text.len() - TEXT_LIMIT / 2));
        Self { text: format!("{}\n…\n{}", &text[..end], &text[start..]), omitted_bytes: start - end }
    }

    /// Keeps the end, which is the most useful part of a command's output.
    pub(crate) fn of_output(text: &str) -> Self {
        let start = text.ceil_char_boundary(text.len().saturating_sub(TEXT_LIMIT));
        Self { text: text[start..].to_owned(), omitted_bytes: start }
    }

    /// The text. Long JSON gets a field on each line, which is easier to read and to cut.
    pub(crate) fn readable(&self) -> String {
        const SHORT_BYTES: usize = 100;
        match serde_json::from_str::<Value>(&self.text) {
            Ok(json) if self.text.len() > SHORT_BYTES => format!("{json:#}"),
            _ => self.text.clone(),
        }
    }
}

/// Part of a list. Long strings in an item are cut and end in `…`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Items {
    /// The items that were kept.
    pub items: Vec<Value>,
    /// How many there were in all.
    pub total: u64,
}

impl Items {
    /// The first items of a list of `total`.
    pub(crate) fn first(items: &[Value], total: u64) -> Self {
        Self { items: items.iter().take(ITEM_LIMIT).map(clip_json).collect(), total }
    }

    /// Keeps the last events, because the end of a stream usually shows what went wrong.
    pub(crate) fn last_events(events: &[Value]) -> Self {
        Self::first(&events[events.len().saturating_sub(ITEM_LIMIT)..], events.len() as u64)
    }
}

/// An event's type, and what it carries.
pub(crate) fn event_text(event: &Value) -> (&str, String) {
    let content = if event.get("data").is_some() { "data" } else { "json" };
    let parts = ["status", "code", content, "base64"].map(|field| event.get(field));
    let parts =
        parts.into_iter().flatten().map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned));
    (event["event"].as_str().unwrap_or_default(), Vec::from_iter(parts).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(Excerpt::first("aé", 2), Excerpt { text: "a".into(), omitted_bytes: 2 });
        let output = Excerpt::of_output(&format!("é{}", "a".repeat(TEXT_LIMIT - 1)));
        assert_eq!((output.omitted_bytes, output.text.len()), (2, TEXT_LIMIT - 1));
    }
}
