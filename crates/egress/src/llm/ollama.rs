//! Ollama's own API, for chats and for completions.

use serde_json::{Value, json};

use super::{Dialect, Part, Prompt};
use crate::stub_response::StubResponse;

pub fn whole(prompt: &Prompt<'_>, dialect: Dialect) -> Value {
    finished(prompt, chunk(prompt, dialect, prompt.parts()))
}

/// One object on each line. Text is streamed in pieces, but a tool call is sent whole.
pub fn stream(prompt: &Prompt<'_>, dialect: Dialect) -> StubResponse {
    let of_part = |part: Part<'_>| match part {
        Part::Reasoning(_) => {
            part.pieces().iter().map(|it| chunk(prompt, dialect, [Part::Reasoning(it)])).collect()
        }
        Part::Text(_) => part.pieces().iter().map(|it| chunk(prompt, dialect, [Part::Text(it)])).collect(),
        Part::ToolCall(..) => vec![chunk(prompt, dialect, [part])],
    };
    let chunks = prompt.parts().flat_map(of_part).chain([finished(prompt, chunk(prompt, dialect, []))]);
    StubResponse::stream("application/x-ndjson", chunks.map(|chunk| format!("{chunk}\n").into()).collect())
}

fn chunk<'a>(prompt: &Prompt<'_>, dialect: Dialect, parts: impl IntoIterator<Item = Part<'a>>) -> Value {
    let is_chat = dialect == Dialect::OllamaChat;
    let (text_key, mut calls) = (if is_chat { "content" } else { "response" }, Vec::new());
    let mut message = json!({text_key: ""});
    for part in parts {
        match part {
            Part::Reasoning(text) => message["thinking"] = text.into(),
            Part::Text(text) => message[text_key] = text.into(),
            Part::ToolCall(number, call) => calls.push(json!({
                "id": prompt.call_id("call_", number),
                "function": {"index": number, "name": call.name, "arguments": call.arguments},
            })),
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    if is_chat {
        message["role"] = "assistant".into();
        message = json!({"message": message});
    }
    (message["model"], message["created_at"]) =
        (prompt.model.as_str().into(), prompt.created.to_string().into());
    message["done"] = false.into();
    message
}

fn finished(prompt: &Prompt<'_>, mut chunk: Value) -> Value {
    const MILLISECOND: u64 = 1_000_000;
    (chunk["done"], chunk["done_reason"]) = (true.into(), "stop".into());
    (chunk["prompt_eval_count"], chunk["eval_count"]) =
        (prompt.usage.input.into(), prompt.usage.output.into());
    // Apps divide the counts by these.
    for (name, share) in
        [("total_duration", 3), ("load_duration", 1), ("prompt_eval_duration", 1), ("eval_duration", 1)]
    {
        chunk[name] = (share * MILLISECOND).into();
    }
    chunk
}
