//! `llm` stubs, which respond with a text or a tool call in the API dialect of the request.

mod anthropic;
mod gemini;
mod openai_chat;
mod openai_responses;
#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::Bytes;
use sandtest_spec::stub::LlmReply;
use serde_json::Value;

use crate::request::Request;
use crate::stub_response::StubResponse;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
}

/// The inputs from which each dialect builds its response.
struct Prompt<'a> {
    url: &'a str,
    body: Value,
    reply: &'a LlmReply,
    model: String,
    /// Makes the ids of this response unique.
    serial: u64,
    created: i64,
    input_tokens: usize,
    output_tokens: usize,
}

impl Dialect {
    /// The dialect that a request's method and path suggest, whatever the host.
    pub fn suggested_by(request: &Request) -> Option<Self> {
        let url = url_of(request);
        let path = url.trim_end_matches('/');
        let dialects = [
            ("/chat/completions", Self::OpenAiChat),
            ("/responses", Self::OpenAiResponses),
            ("/messages", Self::Anthropic),
            (":rawPredict", Self::Anthropic),
            (":streamRawPredict", Self::Anthropic),
            (":generateContent", Self::Gemini),
            (":streamGenerateContent", Self::Gemini),
        ];
        let (_, dialect) = dialects.into_iter().find(|(ending, _)| path.ends_with(ending))?;
        (request.method == "POST").then_some(dialect)
    }

    /// The dialect of a request whose path and body both fit. The path is not enough, because many other APIs
    /// have `/messages` and `/responses`.
    pub fn of(request: &Request) -> Option<Self> {
        let dialect = Self::suggested_by(request)?;
        let body = request.json()?;
        let has = |key: &str| body.get(key).is_some();
        let agrees = match dialect {
            Self::OpenAiChat => has("messages"),
            Self::OpenAiResponses => has("model") || has("input") || has("prompt"),
            Self::Anthropic => has("messages") && (has("model") || has("anthropic_version")),
            Self::Gemini => has("contents"),
        };
        agrees.then_some(dialect)
    }

    pub fn respond(self, request: &Request, reply: &LlmReply, serial: u64) -> StubResponse {
        let body = request.json().unwrap_or_default();
        let url = url_of(request);
        let in_url = url.rsplit_once("/models/").and_then(|(_, rest)| rest.split(':').next());
        let prompt = Prompt {
            url: &url,
            model: body["model"].as_str().or(in_url).unwrap_or("stub").to_owned(),
            reply,
            serial,
            created: jiff::Timestamp::now().as_second(),
            input_tokens: tokens(request.body.as_deref().unwrap_or_default()),
            output_tokens: tokens(&generated(reply)),
            body,
        };
        let streamed = prompt.body["stream"] == true || url.contains(":stream");
        match (self, streamed) {
            (Self::OpenAiChat, false) => StubResponse::json(&openai_chat::whole(&prompt)),
            (Self::OpenAiChat, true) => StubResponse::events(openai_chat::stream(&prompt)),
            (Self::OpenAiResponses, false) => StubResponse::json(&openai_responses::whole(&prompt)),
            (Self::OpenAiResponses, true) => StubResponse::events(named(openai_responses::stream(&prompt))),
            (Self::Anthropic, false) => StubResponse::json(&anthropic::whole(&prompt)),
            (Self::Anthropic, true) => StubResponse::events(named(anthropic::stream(&prompt))),
            (Self::Gemini, false) => StubResponse::json(&gemini::whole(&prompt)),
            (Self::Gemini, true) if wants_events(request) => {
                StubResponse::events(gemini::stream(&prompt).iter().map(data).collect())
            }
            (Self::Gemini, true) => StubResponse::json_list(&gemini::stream(&prompt)),
        }
    }
}

impl Prompt<'_> {
    fn id(&self, prefix: &str) -> String {
        format!("{prefix}sandtest{:06}", self.serial)
    }

    fn total_tokens(&self) -> usize {
        self.input_tokens + self.output_tokens
    }

    /// The indices of the alternative completions that `count` asks for.
    fn alternatives(count: &Value) -> Range<u64> {
        const MAX_ALTERNATIVES: u64 = 128;
        0..count.as_u64().unwrap_or(1).clamp(1, MAX_ALTERNATIVES)
    }

    /// The output, split into the pieces that are streamed: words, or fragments of the arguments.
    fn pieces(&self) -> Vec<String> {
        let ends: &[char] = match self.reply {
            LlmReply::Text(_) => &[' ', '\n', '、', '。'],
            LlmReply::ToolCall { .. } => &[':', ','],
        };
        generated(self.reply).split_inclusive(ends).map(str::to_owned).collect()
    }
}

/// Some of Google's clients escape the colon before the method's name.
fn url_of(request: &Request) -> String {
    request.url_without_query().replace("%3A", ":").replace("%3a", ":")
}

/// Whether a Gemini request asks for server-sent events. The parameter may be `alt` or `$alt`.
fn wants_events(request: &Request) -> bool {
    request.query().iter().any(|(name, value)| ["alt", "$alt"].contains(&name.as_str()) && value == "sse")
}

fn generated(reply: &LlmReply) -> String {
    match reply {
        LlmReply::Text(text) => text.clone(),
        LlmReply::ToolCall { arguments, .. } => arguments.to_string(),
    }
}

/// A rough token count, for apps that track usage.
fn tokens(text: &str) -> usize {
    text.len().div_ceil(4)
}

fn data(payload: impl std::fmt::Display) -> Bytes {
    format!("data: {payload}\n\n").into()
}

/// Encodes server-sent events, each named after its `type` field.
fn named(events: Vec<Value>) -> Vec<Bytes> {
    let named =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    events.into_iter().map(named).map(Bytes::from).collect()
}
