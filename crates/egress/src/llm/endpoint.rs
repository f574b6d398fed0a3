//! Which call of which provider's API a request is.

use serde_json::Value;

use crate::request::Request;

/// The formats in which a model's reply can be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
    GeminiInteractions,
    BedrockConverse,
    /// Anthropic's messages through Bedrock's `InvokeModel`.
    BedrockAnthropic,
    OllamaChat,
    OllamaGenerate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
    Bedrock,
    Ollama,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Reply(Dialect),
    Embeddings(Provider),
    TokenCount(Provider),
    Models(Provider),
}

/// An endpoint with the endings of its paths, and the fields of which its body has at least one.
type Row = (Endpoint, &'static [&'static str], &'static [&'static str]);

const POSTS: &[Row] = {
    use Endpoint::{Embeddings, Reply, TokenCount};
    const INVOKE: &[&str] = &["/invoke", "/invoke-with-response-stream"];
    &[
        (Reply(Dialect::OpenAiChat), &["/chat/completions"], &["messages"]),
        (Reply(Dialect::OpenAiResponses), &["/responses"], &["model", "input", "prompt"]),
        (Reply(Dialect::Anthropic), &["/messages", ":rawPredict", ":streamRawPredict"], &["messages"]),
        (Reply(Dialect::Gemini), &[":generateContent", ":streamGenerateContent"], &["contents"]),
        (Reply(Dialect::GeminiInteractions), &["/interactions"], &["input"]),
        (
            Reply(Dialect::BedrockConverse),
            &["/converse", "/converse-stream"],
            &["messages", "promptVariables"],
        ),
        (Reply(Dialect::BedrockAnthropic), INVOKE, &["anthropic_version"]),
        (Reply(Dialect::OllamaChat), &["/api/chat"], &["messages"]),
        (Reply(Dialect::OllamaGenerate), &["/api/generate"], &["prompt"]),
        (Embeddings(Provider::Ollama), &["/api/embed"], &["input"]),
        (Embeddings(Provider::Ollama), &["/api/embeddings"], &["prompt"]),
        (Embeddings(Provider::OpenAi), &["/embeddings"], &["input"]),
        (Embeddings(Provider::Gemini), &[":embedContent", ":batchEmbedContents"], &["content", "requests"]),
        (Embeddings(Provider::Bedrock), &["/invoke"], &["inputText"]),
        (TokenCount(Provider::OpenAi), &["/responses/input_tokens"], &["input"]),
        (TokenCount(Provider::Anthropic), &["/messages/count_tokens"], &["messages"]),
        (TokenCount(Provider::Gemini), &[":countTokens"], &["contents", "generateContentRequest"]),
        (TokenCount(Provider::Bedrock), &["/count-tokens"], &["input"]),
    ]
};

impl Endpoint {
    /// The endpoint that a request's method and path suggest, whatever the host.
    pub fn suggested_by(request: &Request) -> Option<Self> {
        list_of_models(request).or_else(|| rows_for(request).next().map(|(endpoint, ..)| *endpoint))
    }

    /// The endpoint of a request whose path and body both fit. The path is not enough, because many other APIs
    /// have `/messages` and `/responses`.
    pub fn of(request: &Request) -> Option<Self> {
        list_of_models(request).or_else(|| {
            let body = request.json()?;
            let fits =
                |(endpoint, _, fields): &&Row| has_any(&body, fields) && endpoint.names_its_model(&body);
            rows_for(request).find(fits).map(|(endpoint, ..)| *endpoint)
        })
    }

    /// Whether a call uses up one of the stub's replies.
    pub fn takes_reply(self) -> bool {
        matches!(self, Self::Reply(_))
    }

    /// Where the path is a common one, the body must also name a model.
    fn names_its_model(self, body: &Value) -> bool {
        match self {
            Self::Reply(Dialect::Anthropic) => has_any(body, &["model", "anthropic_version"]),
            Self::Reply(Dialect::GeminiInteractions) => has_any(body, &["model", "agent"]),
            Self::Reply(Dialect::OllamaChat | Dialect::OllamaGenerate) => has_any(body, &["model"]),
            _ => true,
        }
    }
}

/// Some of Google's clients escape the colon before the method's name.
pub(super) fn url_of(request: &Request) -> String {
    request.url_without_query().trim_end_matches('/').replace("%3A", ":").replace("%3a", ":")
}

fn rows_for(request: &Request) -> impl Iterator<Item = &'static Row> {
    let (url, rows) = (url_of(request), if request.method == "POST" { POSTS } else { &[] });
    rows.iter().filter(move |(_, endings, _)| endings.iter().any(|ending| url.ends_with(ending)))
}

fn list_of_models(request: &Request) -> Option<Endpoint> {
    let ends_with =
        |endings: &[&str]| request.method == "GET" && endings.iter().any(|it| url_of(request).ends_with(it));
    let provider = if ends_with(&["/api/tags"]) && request.url.contains(&format!(":{}/", super::OLLAMA_PORT))
    {
        Provider::Ollama
    } else if !ends_with(&["/v1/models", "/v1beta/models", "/openai/models"]) {
        return None;
    } else if request.headers.contains_key("anthropic-version") {
        Provider::Anthropic
    } else if request.headers.contains_key("x-goog-api-key") || request.query().get("key").is_some() {
        Provider::Gemini
    } else {
        Provider::OpenAi
    };
    Some(Endpoint::Models(provider))
}

fn has_any(body: &Value, fields: &[&str]) -> bool {
    fields.iter().any(|field| body.get(field).is_some())
}
