//! The calls that ask about models and prompts, and generate nothing.

use serde_json::{Value, json};

use super::Prompt;
use super::endpoint::Provider;

pub fn token_count(provider: Provider, prompt: &Prompt<'_>) -> Value {
    let count = prompt.usage.input;
    match provider {
        Provider::OpenAi => json!({"object": "response.input_tokens", "input_tokens": count}),
        Provider::Anthropic | Provider::Ollama => json!({"input_tokens": count}),
        Provider::Gemini => json!({"totalTokens": count}),
        Provider::Bedrock => json!({"inputTokens": count}),
    }
}

pub fn models(provider: Provider, prompt: &Prompt<'_>) -> Value {
    let (own, created) = (&prompt.reply.models, prompt.created);
    let names = if own.is_empty() { std::slice::from_ref(&prompt.model) } else { own };
    let each = |model: &dyn Fn(&String) -> Value| Value::from_iter(names.iter().map(model));
    match provider {
        Provider::OpenAi | Provider::Bedrock => json!({
            "object": "list",
            "data": each(&|name| json!({"id": name, "object": "model", "created": created.as_second(), "owned_by": "sandtest"})),
        }),
        Provider::Anthropic => json!({
            "data": each(&|name| json!({"id": name, "type": "model", "display_name": name, "created_at": created, "lifecycle": "active"})),
            "has_more": false,
            "first_id": names.first(),
            "last_id": names.last(),
        }),
        Provider::Gemini => json!({
            "models": each(&|name| json!({
                "name": format!("models/{name}"),
                "displayName": name,
                "supportedGenerationMethods": ["generateContent", "countTokens", "embedContent"],
            })),
        }),
        Provider::Ollama => {
            json!({"models": each(&|name| json!({"name": name, "model": name, "modified_at": created, "size": 0, "details": {}}))})
        }
    }
}
