//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{Part, Prompt, Usage};

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let (mut response, Usage { input, cached, output, reasoning }) = (started(prompt), prompt.usage);
    response["status"] = "completed".into();
    response["output"] = prompt.parts().map(|part| item(prompt, part, true)).collect();
    response["usage"] = json!({
        "input_tokens": input,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": prompt.usage.total(),
    });
    response
}

pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    let mut events = vec![
        json!({"type": "response.created", "response": started(prompt)}),
        json!({"type": "response.in_progress", "response": started(prompt)}),
    ];
    for (index, part) in prompt.parts().enumerate() {
        let (empty, finished) = (item(prompt, part, false), item(prompt, part, true));
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": empty}));
        events.extend(content_events(part).into_iter().map(|mut event| {
            event["item_id"] = finished["id"].clone();
            event["output_index"] = index.into();
            event
        }));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": finished}));
    }
    events.push(json!({"type": "response.completed", "response": whole(prompt)}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

/// The events that fill one item.
fn content_events(part: Part<'_>) -> Vec<Value> {
    let (all, pieces) = (part.content(), part.pieces().into_iter());
    let (part_name, text_name, index, encode): (_, _, _, fn(&str) -> Value) = match part {
        Part::Reasoning(_) => {
            ("reasoning_summary_part", "reasoning_summary_text", "summary_index", summary_part)
        }
        Part::Text(_) => ("content_part", "output_text", "content_index", text_part),
        Part::ToolCall(_, call) => {
            let deltas =
                pieces.map(|piece| json!({"type": "response.function_call_arguments.delta", "delta": piece}));
            let done =
                json!({"type": "response.function_call_arguments.done", "name": call.name, "arguments": all});
            return deltas.chain([done]).collect();
        }
    };
    let of_part = |stage: &str, text: &str| json!({"type": format!("response.{part_name}.{stage}"), index: 0, "part": encode(text)});
    let of_text = |stage: &str, key: &str, text: &str| json!({"type": format!("response.{text_name}.{stage}"), index: 0, key: text, "logprobs": []});
    let deltas = pieces.map(|piece| of_text("delta", "delta", &piece));
    [of_part("added", "")]
        .into_iter()
        .chain(deltas)
        .chain([of_text("done", "text", &all), of_part("done", &all)])
        .collect()
}

fn started(prompt: &Prompt<'_>) -> Value {
    let asked = |key: &str, default: Value| prompt.body.get(key).cloned().unwrap_or(default);
    json!({
        "id": prompt.id("resp_"),
        "object": "response",
        "created_at": prompt.created.as_second(),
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

fn item(prompt: &Prompt<'_>, part: Part<'_>, finished: bool) -> Value {
    let status = if finished { "completed" } else { "in_progress" };
    match part {
        Part::Reasoning(text) => json!({
            "id": prompt.id("rs_"),
            "type": "reasoning",
            "summary": Vec::from_iter(finished.then(|| summary_part(text))),
        }),
        Part::Text(text) => json!({
            "id": prompt.id("msg_"),
            "type": "message",
            "status": status,
            "role": "assistant",
            "content": Vec::from_iter(finished.then(|| text_part(text))),
        }),
        Part::ToolCall(number, call) => json!({
            "id": prompt.call_id("fc_", number),
            "type": "function_call",
            "status": status,
            "call_id": prompt.call_id("call_", number),
            "name": call.name,
            "arguments": if finished { part.content() } else { String::new() },
        }),
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn summary_part(text: &str) -> Value {
    json!({"type": "summary_text", "text": text})
}
