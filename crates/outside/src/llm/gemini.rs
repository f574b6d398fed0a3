//! Google's Gemini API.

use sandtest_spec::stub::LlmReply;
use serde_json::{Value, json};

use super::Prompt;

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let part = match prompt.reply {
        LlmReply::Text(text) => json!({"text": text}),
        LlmReply::ToolCall { name, arguments } => json!({"functionCall": {"name": name, "args": arguments}}),
    };
    finished(prompt, &part)
}

/// A function call comes in one piece.
pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    match (prompt.reply, prompt.pieces().split_last()) {
        (LlmReply::Text(_), Some((last, pieces))) => {
            let pieces = pieces.iter().map(|piece| chunk(prompt, &json!({"text": piece})));
            pieces.chain([finished(prompt, &json!({"text": last}))]).collect()
        }
        _ => vec![whole(prompt)],
    }
}

fn chunk(prompt: &Prompt<'_>, part: &Value) -> Value {
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}],
        "modelVersion": prompt.model,
        "responseId": prompt.id(""),
    })
}

fn finished(prompt: &Prompt<'_>, part: &Value) -> Value {
    let mut last = chunk(prompt, part);
    last["candidates"][0]["finishReason"] = "STOP".into();
    last["usageMetadata"] = json!({
        "promptTokenCount": prompt.input_tokens,
        "candidatesTokenCount": prompt.output_tokens,
        "totalTokenCount": prompt.total_tokens(),
    });
    last
}
