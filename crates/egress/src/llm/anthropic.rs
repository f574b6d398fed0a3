//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Part, Prompt, SIGNATURE, Usage};

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let mut message = started(prompt);
    message["content"] = prompt.parts().map(|part| block(prompt, part, true)).collect();
    message["stop_reason"] = stop_reason(prompt).into();
    message["usage"] = usage(prompt.usage);
    message
}

pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    let mut events = vec![json!({"type": "message_start", "message": started(prompt)})];
    for (index, part) in prompt.parts().enumerate() {
        let (kind, key) = match part {
            Part::Reasoning(_) => ("thinking_delta", "thinking"),
            Part::Text(_) => ("text_delta", "text"),
            Part::ToolCall(..) => ("input_json_delta", "partial_json"),
        };
        let delta = |kind: &str, key: &str, piece: &str| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}});
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block(prompt, part, false)}));
        events.extend(part.pieces().iter().map(|piece| delta(kind, key, piece)));
        if let Part::Reasoning(_) = part {
            events.push(delta("signature_delta", "signature", SIGNATURE));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let end = json!({"stop_reason": stop_reason(prompt), "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": end, "usage": usage(prompt.usage)}));
    events.push(json!({"type": "message_stop"}));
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
        "usage": usage(Usage { output: 0, ..prompt.usage }),
    })
}

/// A block that is not `finished` is empty.
fn block(prompt: &Prompt<'_>, part: Part<'_>, finished: bool) -> Value {
    let so_far = |text| if finished { text } else { "" };
    match part {
        Part::Reasoning(text) => {
            json!({"type": "thinking", "thinking": so_far(text), "signature": so_far(SIGNATURE)})
        }
        Part::Text(text) => json!({"type": "text", "text": so_far(text)}),
        Part::ToolCall(number, call) => {
            let input = if finished { call.arguments.clone() } else { json!({}) };
            json!({"type": "tool_use", "id": prompt.call_id("toolu_", number), "name": call.name, "input": input})
        }
    }
}

/// Here the input does not include the cached tokens.
fn usage(Usage { input, cached, output, .. }: Usage) -> Value {
    json!({
        "input_tokens": input - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": output,
    })
}

/// Bedrock's Converse API has the same words.
pub fn stop_reason(prompt: &Prompt<'_>) -> &'static str {
    if prompt.calls_tools() { "tool_use" } else { "end_turn" }
}
