//! OpenAI's Responses API.

use sandtest_spec::stub::LlmReply;
use serde_json::{Value, json};

use super::{Prompt, generated};

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let mut response = started(prompt);
    response["status"] = "completed".into();
    response["output"] = json!([item(prompt, true)]);
    response["usage"] = json!({
        "input_tokens": prompt.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": prompt.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt.total_tokens(),
    });
    response
}

pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    let mut events = vec![
        json!({"type": "response.created", "response": started(prompt)}),
        json!({"type": "response.in_progress", "response": started(prompt)}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item(prompt, false)}),
    ];
    let finished = item(prompt, true);
    events.extend(content_events(prompt).into_iter().map(|mut event| {
        event["item_id"] = finished["id"].clone();
        event["output_index"] = 0.into();
        event
    }));
    events.push(json!({"type": "response.output_item.done", "output_index": 0, "item": finished}));
    events.push(json!({"type": "response.completed", "response": whole(prompt)}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

/// The events that fill the one item.
fn content_events(prompt: &Prompt<'_>) -> Vec<Value> {
    let (all, pieces) = (generated(prompt.reply), prompt.pieces().into_iter());
    match prompt.reply {
        LlmReply::Text(_) => {
            let text = |kind: &str, key: &str, text: &str| json!({"type": kind, "content_index": 0, key: text, "logprobs": []});
            let part =
                |kind: &str, text: &str| json!({"type": kind, "content_index": 0, "part": text_part(text)});
            let mut events = vec![part("response.content_part.added", "")];
            events.extend(pieces.map(|piece| text("response.output_text.delta", "delta", &piece)));
            events.extend([
                text("response.output_text.done", "text", &all),
                part("response.content_part.done", &all),
            ]);
            events
        }
        LlmReply::ToolCall { name, .. } => pieces
            .map(|piece| json!({"type": "response.function_call_arguments.delta", "delta": piece}))
            .chain([json!({"type": "response.function_call_arguments.done", "name": name, "arguments": all})])
            .collect(),
    }
}

fn started(prompt: &Prompt<'_>) -> Value {
    let asked = |key: &str, default: Value| prompt.body.get(key).cloned().unwrap_or(default);
    json!({
        "id": prompt.id("resp_"),
        "object": "response",
        "created_at": prompt.created,
        "status": "in_progress",
        "error": null,
        "incomplete_details": null,
        "instructions": prompt.body["instructions"],
        "metadata": asked("metadata", json!({})),
        "model": prompt.model,
        "output": [],
        "parallel_tool_calls": asked("parallel_tool_calls", json!(true)),
        "temperature": asked("temperature", json!(1)),
        "text": asked("text", json!({"format": {"type": "text"}})),
        "top_p": asked("top_p", json!(1)),
        "tool_choice": asked("tool_choice", json!("auto")),
        "tools": asked("tools", json!([])),
        "usage": null,
    })
}

fn item(prompt: &Prompt<'_>, finished: bool) -> Value {
    let status = if finished { "completed" } else { "in_progress" };
    match prompt.reply {
        LlmReply::Text(text) => json!({
            "id": prompt.id("msg_"),
            "type": "message",
            "status": status,
            "role": "assistant",
            "content": Vec::from_iter(finished.then(|| text_part(text))),
        }),
        LlmReply::ToolCall { name, arguments } => json!({
            "id": prompt.id("fc_"),
            "type": "function_call",
            "status": status,
            "call_id": prompt.id("call_"),
            "name": name,
            "arguments": if finished { arguments.to_string() } else { String::new() },
        }),
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}
