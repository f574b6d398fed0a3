//! OpenAI's chat completions, which most other providers speak too.

use bytes::Bytes;
use sandtest_spec::stub::LlmReply;
use serde_json::{Value, json};

use super::{Prompt, data};

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let message = match prompt.reply {
        LlmReply::Text(text) => json!({"role": "assistant", "content": text, "refusal": null}),
        LlmReply::ToolCall { name, arguments } => {
            let (key, call) = call_field(prompt, tool_call(prompt, name, &arguments.to_string()));
            json!({"role": "assistant", "content": null, "refusal": null, key: call})
        }
    };
    let choice = |index| json!({"index": index, "message": message, "logprobs": null, "finish_reason": finish_reason(prompt)});
    let choices = Vec::from_iter(Prompt::alternatives(&prompt.body["n"]).map(choice));
    envelope(prompt, "chat.completion", &choices, &usage(prompt))
}

pub fn stream(prompt: &Prompt<'_>) -> Vec<Bytes> {
    let chunk =
        |choices: &[Value], usage: &Value| data(envelope(prompt, "chat.completion.chunk", choices, usage));
    let delta = |delta: Value, finish_reason: Option<&'static str>| {
        let choice = move |index| json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        Prompt::alternatives(&prompt.body["n"]).map(move |index| chunk(&[choice(index)], &Value::Null))
    };

    let mut pieces = prompt.pieces();
    let opening = match prompt.reply {
        LlmReply::Text(_) => json!({"role": "assistant", "content": ""}),
        LlmReply::ToolCall { name, .. } => {
            // Mistral's clients treat each delta as a complete tool call.
            let first =
                if prompt.url.contains(".mistral.ai/") { std::mem::take(&mut pieces) } else { Vec::new() };
            let mut call = tool_call(prompt, name, &first.concat());
            call["index"] = 0.into();
            let (key, call) = call_field(prompt, call);
            json!({"role": "assistant", "content": null, key: call})
        }
    };
    let pieces = pieces.into_iter().map(|piece| match prompt.reply {
        LlmReply::Text(_) => json!({"content": piece}),
        LlmReply::ToolCall { .. } => {
            Value::from_iter([call_field(prompt, json!({"index": 0, "function": {"arguments": piece}}))])
        }
    });
    let mut events: Vec<_> =
        [opening].into_iter().chain(pieces).flat_map(|change| delta(change, None)).collect();
    events.extend(delta(json!({}), Some(finish_reason(prompt))));
    if wants_usage(prompt) {
        events.push(chunk(&[], &usage(prompt)));
    }
    events.push(data("[DONE]"));
    events
}

fn envelope(prompt: &Prompt<'_>, object: &str, choices: &[Value], usage: &Value) -> Value {
    let mut envelope = json!({
        "id": prompt.id("chatcmpl-"),
        "object": object,
        "created": prompt.created,
        "model": prompt.model,
        "choices": choices,
    });
    if !usage.is_null() || wants_usage(prompt) {
        envelope["usage"] = usage.clone();
    }
    envelope
}

fn wants_usage(prompt: &Prompt<'_>) -> bool {
    prompt.body["stream_options"]["include_usage"] == true
}

fn tool_call(prompt: &Prompt<'_>, name: &str, arguments: &str) -> Value {
    json!({"id": prompt.id("call_"), "type": "function", "function": {"name": name, "arguments": arguments}})
}

/// The key and the value that represent `call` in a message.
fn call_field(prompt: &Prompt<'_>, mut call: Value) -> (&'static str, Value) {
    if offers_functions(prompt) {
        ("function_call", call["function"].take())
    } else {
        ("tool_calls", json!([call]))
    }
}

/// Whether the request uses `functions`, the older form of `tools`.
fn offers_functions(prompt: &Prompt<'_>) -> bool {
    prompt.body["functions"].is_array() && prompt.body["tools"].is_null()
}

fn finish_reason(prompt: &Prompt<'_>) -> &'static str {
    match prompt.reply {
        LlmReply::Text(_) => "stop",
        LlmReply::ToolCall { .. } if offers_functions(prompt) => "function_call",
        LlmReply::ToolCall { .. } => "tool_calls",
    }
}

fn usage(prompt: &Prompt<'_>) -> Value {
    json!({
        "prompt_tokens": prompt.input_tokens,
        "completion_tokens": prompt.output_tokens,
        "total_tokens": prompt.total_tokens(),
    })
}
