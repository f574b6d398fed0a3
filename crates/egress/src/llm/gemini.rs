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

/// Text is streamed in pieces, but a function call is sent as one chunk.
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
    let candidate = |index| json!({"content": {"role": "model", "parts": [part]}, "index": index});
    let asked = Prompt::alternatives(&prompt.body["generationConfig"]["candidateCount"]);
    json!({
        "candidates": Vec::from_iter(asked.map(candidate)),
        "modelVersion": prompt.model,
        "responseId": prompt.id(""),
    })
}

fn finished(prompt: &Prompt<'_>, part: &Value) -> Value {
    let mut last = chunk(prompt, part);
    for candidate in last["candidates"].as_array_mut().into_iter().flatten() {
        candidate["finishReason"] = "STOP".into();
    }
    last["usageMetadata"] = json!({
        "promptTokenCount": prompt.input_tokens,
        "candidatesTokenCount": prompt.output_tokens,
        "totalTokenCount": prompt.total_tokens(),
    });
    last
}
