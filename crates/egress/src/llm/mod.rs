//! `llm` stubs: one text or tool call, in the dialect that it was asked for in.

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

use crate::call::Request;
use crate::web::Canned;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
}

/// What each dialect needs to know to write an answer.
struct Prompt<'a> {
    url: &'a str,
    body: Value,
    reply: &'a LlmReply,
    model: String,
    /// Makes ids differ from those of other answers.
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

    /// The same, if the body agrees. Many other APIs have `/messages` and `/responses`.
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

    pub fn answer(self, request: &Request, reply: &LlmReply, serial: u64) -> Canned {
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
            (Self::OpenAiChat, false) => Canned::json(&openai_chat::whole(&prompt)),
            (Self::OpenAiChat, true) => Canned::events(openai_chat::stream(&prompt)),
            (Self::OpenAiResponses, false) => Canned::json(&openai_responses::whole(&prompt)),
            (Self::OpenAiResponses, true) => Canned::events(named(openai_responses::stream(&prompt))),
            (Self::Anthropic, false) => Canned::json(&anthropic::whole(&prompt)),
            (Self::Anthropic, true) => Canned::events(named(anthropic::stream(&prompt))),
            (Self::Gemini, false) => Canned::json(&gemini::whole(&prompt)),
            (Self::Gemini, true) if wants_events(request) => {
                Canned::events(gemini::stream(&prompt).iter().map(data).collect())
            }
            (Self::Gemini, true) => Canned::json_list(&gemini::stream(&prompt)),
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

    /// The numbers of the alternative answers that `count` asks for.
    fn alternatives(count: &Value) -> Range<u64> {
        const MOST: u64 = 128;
        0..count.as_u64().unwrap_or(1).clamp(1, MOST)
    }

    /// What a model would generate, in the pieces that it is streamed in: words, or bits of the arguments.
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

/// Google's parameter has two names.
fn wants_events(request: &Request) -> bool {
    request.query().iter().any(|(name, value)| ["alt", "$alt"].contains(&name.as_str()) && value == "sse")
}

fn generated(reply: &LlmReply) -> String {
    match reply {
        LlmReply::Text(text) => text.clone(),
        LlmReply::ToolCall { arguments, .. } => arguments.to_string(),
    }
}

/// A rough count, for apps that keep accounts.
fn tokens(text: &str) -> usize {
    text.len().div_ceil(4)
}

fn data(payload: impl std::fmt::Display) -> Bytes {
    format!("data: {payload}\n\n").into()
}

/// Events that are each named after their `type`.
fn named(events: Vec<Value>) -> Vec<Bytes> {
    let named =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    events.into_iter().map(named).map(Bytes::from).collect()
}
