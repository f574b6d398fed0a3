//! `llm` stubs, which respond as a model would, in the API dialect of the request.

mod anthropic;
mod bedrock;
mod catalog;
mod embeddings;
mod endpoint;
mod gemini;
mod gemini_interactions;
mod ollama;
mod openai_chat;
mod openai_responses;
#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use sandtest_spec::stub::{LlmReply, ToolCall};
use serde_json::Value;

pub use self::endpoint::Endpoint;
use self::endpoint::{Dialect, url_of};
use crate::request::Request;
use crate::stub_response::StubResponse;

/// Where Ollama's clients look for it on the loopback.
pub const OLLAMA_PORT: u16 = 11434;
/// Providers sign a model's reasoning, and clients only pass the signature back. This is `sandtest` in base64.
const SIGNATURE: &str = "c2FuZHRlc3Q=";

/// The inputs from which each dialect builds its response.
struct Prompt<'a> {
    url: String,
    body: Value,
    reply: &'a LlmReply,
    model: String,
    /// Makes the ids of this response unique.
    serial: u64,
    created: Timestamp,
    usage: Usage,
}

/// Counts of tokens. `input` includes `cached`, and `output` includes `reasoning`.
#[derive(Clone, Copy)]
struct Usage {
    input: u64,
    cached: u64,
    output: u64,
    reasoning: u64,
}

/// One part of a reply.
#[derive(Clone, Copy)]
enum Part<'a> {
    Reasoning(&'a str),
    Text(&'a str),
    /// With its number among the reply's calls.
    ToolCall(usize, &'a ToolCall),
}

impl Endpoint {
    /// The error says which limit the request is past.
    pub fn respond(
        self,
        request: &Request,
        reply: &LlmReply,
        serial: u64,
        now: Timestamp,
    ) -> Result<StubResponse, String> {
        let (body, url) = (request.json().unwrap_or_default(), url_of(request));
        let in_url = url.rsplit_once("/models/").or_else(|| url.rsplit_once("/model/"));
        let in_url =
            in_url.and_then(|(_, rest)| rest.split(if url.contains("/models/") { ':' } else { '/' }).next());
        let model = body["model"].as_str().or(in_url).unwrap_or("stub").to_owned();
        let prompt =
            Prompt { usage: Usage::of(request, reply), url, body, reply, model, serial, created: now };
        Ok(StubResponse::json(&match self {
            Self::Reply(dialect) if prompt.is_streamed(dialect) => {
                return Ok(dialect.stream(&prompt, request));
            }
            Self::Reply(dialect) => dialect.whole(&prompt),
            Self::Embeddings(provider) => embeddings::respond(provider, &prompt)?,
            Self::TokenCount(provider) => catalog::token_count(provider, &prompt),
            Self::Models(provider) => catalog::models(provider, &prompt),
        }))
    }
}

impl Dialect {
    fn whole(self, prompt: &Prompt<'_>) -> Value {
        match self {
            Self::OpenAiChat => openai_chat::whole(prompt),
            Self::OpenAiResponses => openai_responses::whole(prompt),
            Self::Anthropic | Self::BedrockAnthropic => anthropic::whole(prompt),
            Self::Gemini => gemini::whole(prompt),
            Self::GeminiInteractions => gemini_interactions::whole(prompt),
            Self::BedrockConverse => bedrock::whole(prompt),
            Self::OllamaChat | Self::OllamaGenerate => ollama::whole(prompt, self),
        }
    }

    fn stream(self, prompt: &Prompt<'_>, request: &Request) -> StubResponse {
        // Gemini's parameter may be `alt` or `$alt`.
        let wants_events = || ["alt", "$alt"].iter().any(|name| request.query()[name] == "sse");
        match self {
            Self::OpenAiChat => StubResponse::events(openai_chat::stream(prompt)),
            Self::OpenAiResponses => named(openai_responses::stream(prompt), "type"),
            Self::Anthropic => named(anthropic::stream(prompt), "type"),
            Self::Gemini if wants_events() => {
                StubResponse::events(gemini::stream(prompt).iter().map(data).collect())
            }
            Self::Gemini => StubResponse::json_list(&gemini::stream(prompt)),
            Self::GeminiInteractions => named(gemini_interactions::stream(prompt), "event_type"),
            Self::BedrockConverse => bedrock::stream(prompt),
            Self::BedrockAnthropic => bedrock::wrap(&anthropic::stream(prompt)),
            Self::OllamaChat | Self::OllamaGenerate => ollama::stream(prompt, self),
        }
    }
}

impl Prompt<'_> {
    fn is_streamed(&self, dialect: Dialect) -> bool {
        let is_default = matches!(dialect, Dialect::OllamaChat | Dialect::OllamaGenerate);
        self.body["stream"].as_bool().unwrap_or(is_default)
            || self.url.contains(":stream")
            || self.url.ends_with("-stream")
    }

    fn id(&self, prefix: &str) -> String {
        format!("{prefix}sandtest{:06}", self.serial)
    }

    /// The id of the reply's tool call with this number.
    fn call_id(&self, prefix: &str, number: usize) -> String {
        format!("{}_{number}", self.id(prefix))
    }

    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        parts_of(self.reply)
    }

    fn calls_tools(&self) -> bool {
        !self.reply.tool_calls.is_empty()
    }

    /// The indices of the alternative completions that `count` asks for.
    fn alternatives(count: &Value) -> Range<u64> {
        const MAX_ALTERNATIVES: u64 = 128;
        0..count.as_u64().unwrap_or(1).clamp(1, MAX_ALTERNATIVES)
    }
}

impl Usage {
    fn of(request: &Request, reply: &LlmReply) -> Self {
        let given = reply.usage;
        let (cached, estimate) =
            (given.cached.map_or(0, u64::from), tokens(request.body.as_deref().unwrap_or_default()));
        let reasoning =
            given.reasoning.map_or_else(|| reply.reasoning.as_deref().map_or(0, tokens), u64::from);
        let visible = parts_of(reply).filter(|part| !matches!(part, Part::Reasoning(_)));
        let output = given
            .output
            .map_or_else(|| reasoning + visible.map(|part| tokens(&part.content())).sum::<u64>(), u64::from);
        Self {
            input: given.input.map_or(estimate.max(cached), u64::from),
            cached,
            output,
            reasoning: reasoning.min(output),
        }
    }

    fn total(self) -> u64 {
        self.input + self.output
    }
}

impl Part<'_> {
    /// Its text, or its arguments as JSON.
    fn content(self) -> String {
        match self {
            Self::Reasoning(text) | Self::Text(text) => text.to_owned(),
            Self::ToolCall(_, call) => call.arguments.to_string(),
        }
    }

    /// Its content, split into the pieces that are streamed: words, or fragments of the arguments.
    fn pieces(self) -> Vec<String> {
        let ends: &[char] =
            if matches!(self, Self::ToolCall(..)) { &[':', ','] } else { &[' ', '\n', '、', '。'] };
        self.content().split_inclusive(ends).map(str::to_owned).collect()
    }
}

fn parts_of(LlmReply { reasoning, text, tool_calls, .. }: &LlmReply) -> impl Iterator<Item = Part<'_>> {
    let texts = [reasoning.as_deref().map(Part::Reasoning), text.as_deref().map(Part::Text)];
    texts
        .into_iter()
        .flatten()
        .chain(tool_calls.iter().enumerate().map(|(number, call)| Part::ToolCall(number, call)))
}

/// A rough token count, for apps that track usage.
fn tokens(text: &str) -> u64 {
    text.len().div_ceil(4) as u64
}

fn data(payload: impl std::fmt::Display) -> Bytes {
    format!("data: {payload}\n\n").into()
}

/// Server-sent events, each named after its `field`.
fn named(events: Vec<Value>, field: &str) -> StubResponse {
    let named =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event[field].as_str().unwrap_or_default());
    StubResponse::events(events.into_iter().map(named).map(Bytes::from).collect())
}
