//! Anthropic's Messages API.

use sandtest_spec::stub::LlmReply;
use serde_json::{Value, json};

use super::Prompt;

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let mut message = started(prompt);
    message["content"] = json!([block(prompt, prompt.reply)]);
    message["stop_reason"] = stop_reason(prompt).into();
    message["usage"]["output_tokens"] = prompt.output_tokens.into();
    message
}

pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    let (empty, kind, key) = match prompt.reply {
        LlmReply::Text(_) => (LlmReply::Text(String::new()), "text_delta", "text"),
        LlmReply::ToolCall { name, .. } => (
            LlmReply::ToolCall { name: name.clone(), arguments: json!({}) },
            "input_json_delta",
            "partial_json",
        ),
    };
    let delta =
        |piece| json!({"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: piece}});
    let mut events = vec![
        json!({"type": "message_start", "message": started(prompt)}),
        json!({"type": "content_block_start", "index": 0, "content_block": block(prompt, &empty)}),
    ];
    events.extend(prompt.pieces().into_iter().map(delta));
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason(prompt), "stop_sequence": null},
            "usage": {"input_tokens": prompt.input_tokens, "output_tokens": prompt.output_tokens},
        }),
        json!({"type": "message_stop"}),
    ]);
    events
}

fn started(prompt: &Prompt<'_>) -> Value {
    json!({
        "id": prompt.id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": prompt.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": {"input_tokens": prompt.input_tokens, "output_tokens": 0},
    })
}

fn block(prompt: &Prompt<'_>, content: &LlmReply) -> Value {
    match content {
        LlmReply::Text(text) => json!({"type": "text", "text": text}),
        LlmReply::ToolCall { name, arguments } => {
            json!({"type": "tool_use", "id": prompt.id("toolu_"), "name": name, "input": arguments})
        }
    }
}

fn stop_reason(prompt: &Prompt<'_>) -> &'static str {
    match prompt.reply {
        LlmReply::Text(_) => "end_turn",
        LlmReply::ToolCall { .. } => "tool_use",
    }
}
