//! OpenAI's chat completions, which most other providers speak too.

use bytes::Bytes;
use sandtest_spec::stub::ToolCall;
use serde_json::{Value, json};

use super::{Part, Prompt, data};

/// OpenAI shows no reasoning here. This is where DeepSeek, vLLM and LiteLLM put it.
const REASONING: &str = "reasoning_content";

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let mut message = json!({"role": "assistant", "content": prompt.reply.text, "refusal": null});
    if let Some(reasoning) = &prompt.reply.reasoning {
        message[REASONING] = reasoning.as_str().into();
    }
    if prompt.calls_tools() {
        let calls = prompt.reply.tool_calls.iter().enumerate();
        let calls = calls.map(|(number, call)| tool_call(prompt, number, call, &call.arguments.to_string()));
        let (key, calls) = calls_field(prompt, calls.collect());
        message[key] = calls;
    }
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

    let mut changes = Vec::from_iter(prompt.parts().flat_map(|part| changes(prompt, part)));
    if prompt.reply.text.is_some() || prompt.reply.reasoning.is_some() {
        changes.insert(0, json!({"content": ""}));
    }
    if let Some(opening) = changes.first_mut() {
        (opening["role"], opening["content"]) = ("assistant".into(), opening["content"].take());
    }
    let mut events = Vec::from_iter(changes.into_iter().flat_map(|change| delta(change, None)));
    events.extend(delta(json!({}), Some(finish_reason(prompt))));
    if wants_usage(prompt) {
        events.push(chunk(&[], &usage(prompt)));
    }
    events.push(data("[DONE]"));
    events
}

/// The deltas that add `part` to a message.
fn changes(prompt: &Prompt<'_>, part: Part<'_>) -> Vec<Value> {
    let mut pieces = part.pieces();
    let (number, call) = match part {
        Part::Reasoning(_) => return pieces.iter().map(|piece| json!({REASONING: piece})).collect(),
        Part::Text(_) => return pieces.iter().map(|piece| json!({"content": piece})).collect(),
        Part::ToolCall(1.., _) if offers_functions(prompt) => return Vec::new(),
        Part::ToolCall(number, call) => (number, call),
    };
    // Mistral's clients treat each delta as a complete tool call.
    let first = if prompt.url.contains(".mistral.ai/") { std::mem::take(&mut pieces) } else { Vec::new() };
    let rest = pieces.iter().map(|piece| json!({"function": {"arguments": piece}}));
    let change = |mut call: Value| {
        call["index"] = number.into();
        Value::from_iter([calls_field(prompt, json!([call]))])
    };
    [tool_call(prompt, number, call, &first.concat())].into_iter().chain(rest).map(change).collect()
}

fn envelope(prompt: &Prompt<'_>, object: &str, choices: &[Value], usage: &Value) -> Value {
    let mut envelope = json!({
        "id": prompt.id("chatcmpl-"),
        "object": object,
        "created": prompt.created.as_second(),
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

fn tool_call(prompt: &Prompt<'_>, number: usize, call: &ToolCall, arguments: &str) -> Value {
    let function = json!({"name": call.name, "arguments": arguments});
    json!({"id": prompt.call_id("call_", number), "type": "function", "function": function})
}

/// The key and the value that represent `calls` in a message. The older form has room for only one.
fn calls_field(prompt: &Prompt<'_>, mut calls: Value) -> (&'static str, Value) {
    if offers_functions(prompt) {
        ("function_call", calls[0]["function"].take())
    } else {
        ("tool_calls", calls)
    }
}

/// Whether the request uses `functions`, the older form of `tools`.
fn offers_functions(prompt: &Prompt<'_>) -> bool {
    prompt.body["functions"].is_array() && prompt.body["tools"].is_null()
}

fn finish_reason(prompt: &Prompt<'_>) -> &'static str {
    match (prompt.calls_tools(), offers_functions(prompt)) {
        (false, _) => "stop",
        (true, true) => "function_call",
        (true, false) => "tool_calls",
    }
}

fn usage(Prompt { usage, .. }: &Prompt<'_>) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "prompt_tokens_details": {"cached_tokens": usage.cached, "audio_tokens": 0},
        "completion_tokens": usage.output,
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning,
            "audio_tokens": 0,
            "accepted_prediction_tokens": 0,
            "rejected_prediction_tokens": 0,
        },
        "total_tokens": usage.total(),
    })
}
