//! Google's Gemini API.

use serde_json::{Value, json};

use super::{Part, Prompt, Usage};

pub fn whole(prompt: &Prompt<'_>) -> Value {
    finished(prompt, &prompt.parts().map(encode).collect())
}

/// Text is streamed in pieces, and then all function calls come in one chunk.
pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    let (mut contents, mut calls) = (Vec::new(), Vec::new());
    for part in prompt.parts() {
        match part {
            Part::Reasoning(_) => {
                contents.extend(part.pieces().iter().map(|it| json!([encode(Part::Reasoning(it))])))
            }
            Part::Text(_) => contents.extend(part.pieces().iter().map(|it| json!([encode(Part::Text(it))]))),
            Part::ToolCall(..) => calls.push(encode(part)),
        }
    }
    let last = if calls.is_empty() { contents.pop() } else { Some(calls.into()) };
    let last = last.map_or_else(|| whole(prompt), |parts| finished(prompt, &parts));
    contents.iter().map(|parts| chunk(prompt, parts)).chain([last]).collect()
}

fn encode(part: Part<'_>) -> Value {
    match part {
        Part::Reasoning(text) => json!({"text": text, "thought": true}),
        Part::Text(text) => json!({"text": text}),
        Part::ToolCall(_, call) => json!({"functionCall": {"name": call.name, "args": call.arguments}}),
    }
}

fn chunk(prompt: &Prompt<'_>, parts: &Value) -> Value {
    let candidate = |index| json!({"content": {"role": "model", "parts": parts}, "index": index});
    let asked = Prompt::alternatives(&prompt.body["generationConfig"]["candidateCount"]);
    json!({
        "candidates": Vec::from_iter(asked.map(candidate)),
        "modelVersion": prompt.model,
        "responseId": prompt.id(""),
    })
}

fn finished(prompt: &Prompt<'_>, parts: &Value) -> Value {
    let (mut last, Usage { input, cached, output, reasoning }) = (chunk(prompt, parts), prompt.usage);
    for candidate in last["candidates"].as_array_mut().into_iter().flatten() {
        candidate["finishReason"] = "STOP".into();
    }
    last["usageMetadata"] = json!({
        "promptTokenCount": input,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": output - reasoning,
        "thoughtsTokenCount": reasoning,
        "totalTokenCount": prompt.usage.total(),
    });
    last
}
