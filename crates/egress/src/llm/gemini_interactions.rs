//! Gemini's Interactions API.

use serde_json::{Value, json};

use super::{Part, Prompt, SIGNATURE, Usage};

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let mut interaction = finished(prompt);
    interaction["steps"] = prompt.parts().map(|part| step(prompt, part, true)).collect();
    interaction
}

pub fn stream(prompt: &Prompt<'_>) -> Vec<Value> {
    let mut events = vec![json!({"event_type": "interaction.created", "interaction": started(prompt)})];
    for (index, part) in prompt.parts().enumerate() {
        let delta = |delta: Value| json!({"event_type": "step.delta", "index": index, "delta": delta});
        events.push(json!({"event_type": "step.start", "index": index, "step": step(prompt, part, false)}));
        events.extend(part.pieces().iter().map(|piece| match part {
            Part::Reasoning(_) => delta(json!({"type": "thought_summary", "content": text(piece)})),
            Part::Text(_) => delta(text(piece)),
            Part::ToolCall(..) => delta(json!({"type": "arguments_delta", "arguments": piece})),
        }));
        if let Part::Reasoning(_) = part {
            events.push(delta(json!({"type": "thought_signature", "signature": SIGNATURE})));
        }
        events.push(json!({"event_type": "step.stop", "index": index}));
    }
    events.push(json!({"event_type": "interaction.completed", "interaction": finished(prompt)}));
    events
}

fn started(prompt: &Prompt<'_>) -> Value {
    let time = format!("{:.0}", prompt.created);
    json!({
        "id": prompt.id("v1_"),
        "object": "interaction",
        "model": prompt.model,
        "status": "in_progress",
        "created": time,
        "updated": time,
    })
}

fn finished(prompt: &Prompt<'_>) -> Value {
    let (mut interaction, Usage { input, cached, output, reasoning }) = (started(prompt), prompt.usage);
    interaction["status"] = if prompt.calls_tools() { "requires_action" } else { "completed" }.into();
    interaction["usage"] = json!({
        "total_input_tokens": input,
        "total_cached_tokens": cached,
        "total_output_tokens": output - reasoning,
        "total_thought_tokens": reasoning,
        "total_tool_use_tokens": 0,
        "total_tokens": prompt.usage.total(),
    });
    interaction
}

/// A step that is not `finished` is empty.
fn step(prompt: &Prompt<'_>, part: Part<'_>, finished: bool) -> Value {
    match part {
        Part::Reasoning(thought) if finished => {
            json!({"type": "thought", "summary": [text(thought)], "signature": SIGNATURE})
        }
        Part::Reasoning(_) => json!({"type": "thought"}),
        Part::Text(said) if finished => json!({"type": "model_output", "content": [text(said)]}),
        Part::Text(_) => json!({"type": "model_output"}),
        Part::ToolCall(number, call) => {
            let arguments = if finished { call.arguments.clone() } else { json!({}) };
            json!({"type": "function_call", "id": prompt.call_id("call_", number), "name": call.name, "arguments": arguments})
        }
    }
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
