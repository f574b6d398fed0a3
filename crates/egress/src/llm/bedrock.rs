//! Amazon Bedrock's Converse API, and the event streams of AWS.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};

use super::anthropic::stop_reason;
use super::{Part, Prompt, SIGNATURE, Usage};
use crate::stub_response::StubResponse;

pub fn whole(prompt: &Prompt<'_>) -> Value {
    let block = |part| match part {
        Part::Reasoning(text) => {
            json!({"reasoningContent": {"reasoningText": {"text": text, "signature": SIGNATURE}}})
        }
        Part::Text(text) => json!({"text": text}),
        Part::ToolCall(number, call) => {
            json!({"toolUse": {"toolUseId": prompt.call_id("tooluse_", number), "name": call.name, "input": call.arguments}})
        }
    };
    let mut response = metadata(prompt.usage);
    response["output"] =
        json!({"message": {"role": "assistant", "content": Value::from_iter(prompt.parts().map(block))}});
    response["stopReason"] = stop_reason(prompt).into();
    response
}

pub fn stream(prompt: &Prompt<'_>) -> StubResponse {
    let mut events = vec![("messageStart", json!({"role": "assistant"}))];
    for (index, part) in prompt.parts().enumerate() {
        let delta = |delta: Value| ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
        if let Part::ToolCall(number, call) = part {
            let start =
                json!({"toolUse": {"toolUseId": prompt.call_id("tooluse_", number), "name": call.name}});
            events.push(("contentBlockStart", json!({"contentBlockIndex": index, "start": start})));
        }
        events.extend(part.pieces().into_iter().map(|piece| match part {
            Part::Reasoning(_) => delta(json!({"reasoningContent": {"text": piece}})),
            Part::Text(_) => delta(json!({"text": piece})),
            Part::ToolCall(..) => delta(json!({"toolUse": {"input": piece}})),
        }));
        if let Part::Reasoning(_) = part {
            events.push(delta(json!({"reasoningContent": {"signature": SIGNATURE}})));
        }
        events.push(("contentBlockStop", json!({"contentBlockIndex": index})));
    }
    events.extend([
        ("messageStop", json!({"stopReason": stop_reason(prompt)})),
        ("metadata", metadata(prompt.usage)),
    ]);
    event_stream(events)
}

/// A model's own events, as `InvokeModelWithResponseStream` sends them.
pub fn wrap(events: &[Value]) -> StubResponse {
    event_stream(events.iter().map(|event| ("chunk", json!({"bytes": STANDARD.encode(event.to_string())}))))
}

fn metadata(usage @ Usage { input, cached, output, .. }: Usage) -> Value {
    let usage = json!({
        "inputTokens": input - cached,
        "cacheReadInputTokens": cached,
        "cacheWriteInputTokens": 0,
        "outputTokens": output,
        "totalTokens": usage.total(),
    });
    json!({"usage": usage, "metrics": {"latencyMs": 1}})
}

fn event_stream(events: impl IntoIterator<Item = (&'static str, Value)>) -> StubResponse {
    let messages = events.into_iter().map(|(kind, payload)| message(kind, payload.to_string().as_bytes()));
    StubResponse::stream("application/vnd.amazon.eventstream", messages.collect())
}

/// Two lengths and their checksum, the headers, the payload, and the checksum of all that.
fn message(kind: &str, payload: &[u8]) -> Bytes {
    const STRING: u8 = 7;
    const FRAMING_BYTES: usize = 16;
    let header = |(name, value): (&str, &str)| {
        [
            &name.len().to_be_bytes()[7..],
            name.as_bytes(),
            &[STRING],
            &value.len().to_be_bytes()[6..],
            value.as_bytes(),
        ]
        .concat()
    };
    let headers = [(":event-type", kind), (":content-type", "application/json"), (":message-type", "event")]
        .map(header)
        .concat();
    let lengths = [FRAMING_BYTES + headers.len() + payload.len(), headers.len()];
    let with_checksum = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
    let prelude =
        with_checksum(lengths.iter().flat_map(|length| length.to_be_bytes().into_iter().skip(4)).collect());
    with_checksum([&prelude, &headers, payload].concat()).into()
}
