use serde_json::json;

use super::*;

fn says(text: &str) -> LlmReply {
    LlmReply { text: Some(text.into()), ..LlmReply::default() }
}

fn calls(arguments: Value) -> LlmReply {
    LlmReply { tool_calls: vec![ToolCall { name: "f".into(), arguments }], ..LlmReply::default() }
}

fn response_to(request: &Request, reply: &LlmReply) -> StubResponse {
    Endpoint::of(request).unwrap().respond(request, reply, 1, Timestamp::now()).unwrap()
}

/// The response to `body` at `path`, with the text `a b`.
fn respond(path: &str, body: &Value) -> StubResponse {
    let (url, body) = (format!("https://a{path}"), Some(body.to_string()));
    let request = Request { method: "POST".into(), url, body, ..Request::default() };
    response_to(&request, &says("a b"))
}

fn json_of(response: &StubResponse) -> Value {
    serde_json::from_slice(&response.chunks.concat()).unwrap()
}

#[test]
fn gemini_streams_one_json_list_unless_it_is_asked_for_events() {
    let body = json!({"contents": []});
    let list = respond("/v1/models/m%3AstreamGenerateContent?$alt=json;enum-encoding=int", &body);
    assert_eq!((list.kind, list.streamed, list.chunks.len()), (Some("application/json"), true, 4));
    let chunks = json_of(&list);
    let [first, last] = [0, 1].map(|index| &chunks[index]["candidates"][0]);
    assert_eq!(
        (&first["content"]["parts"], &first["finishReason"]),
        (&json!([{"text": "a "}]), &Value::Null)
    );
    assert_eq!((&last["content"]["parts"], &last["finishReason"]), (&json!([{"text": "b"}]), &json!("STOP")));
    assert_eq!((&chunks[1]["modelVersion"], &chunks[2]), (&json!("m"), &Value::Null));
    for query in ["alt=sse", "%24alt=sse"] {
        let events = respond(&format!("/v1/models/m:streamGenerateContent?{query}"), &body);
        assert_eq!(events.chunks, [data(&chunks[0]), data(&chunks[1])]);
    }
}

#[test]
fn there_are_as_many_alternatives_as_were_asked_for() {
    let indexes =
        |list: &Value| Value::from_iter(list.as_array().unwrap().iter().map(|it| it["index"].clone()));
    let chat = json_of(&respond("/chat/completions", &json!({"messages": [], "n": 2})));
    assert_eq!(indexes(&chat["choices"]), json!([0, 1]));
    let streamed =
        respond("/chat/completions", &json!({"messages": [], "n": 2, "stream": true})).chunks.concat();
    assert_eq!(str::from_utf8(&streamed).unwrap().matches(r#""index":1,"delta""#).count(), 4);
    let body = json!({"contents": [], "generationConfig": {"candidateCount": 2}});
    let gemini = json_of(&respond("/models/m:generateContent", &body));
    assert_eq!(indexes(&gemini["candidates"]), json!([0, 1]));
    assert_eq!(gemini["candidates"][1]["finishReason"], "STOP");
}

#[test]
fn a_dialect_needs_both_its_path_and_its_body() {
    for (url, body, dialect) in [
        (
            "https://a/openai/deployments/d/chat/completions?v=1",
            r#"{"messages":[]}"#,
            Some(Dialect::OpenAiChat),
        ),
        ("https://a/v1/responses", r#"{"input":""}"#, Some(Dialect::OpenAiResponses)),
        ("https://a/v1/messages?beta=true", r#"{"model":"","messages":[]}"#, Some(Dialect::Anthropic)),
        ("https://a/v1beta/models/m:generateContent", r#"{"contents":[]}"#, Some(Dialect::Gemini)),
        ("https://a/channels/1/messages", r#"{"content":"hi"}"#, None),
        ("https://a/surveys/1/responses", r#"{"answers":[]}"#, None),
        ("https://a/api/chat", r#"{"messages":[]}"#, None),
        ("https://a/crm/interactions", r#"{"input":""}"#, None),
        ("https://a/functions/f/invoke", r#"{"input":""}"#, None),
    ] {
        let request =
            Request { method: "POST".into(), url: url.into(), body: Some(body.into()), ..Request::default() };
        assert_eq!(Endpoint::of(&request), dialect.map(Endpoint::Reply), "{url}");
    }
}

/// The JSON events of a streamed response from `url`.
fn events(url: &str, mut body: Value, reply: &LlmReply) -> Vec<Value> {
    (body["model"], body["messages"], body["stream"]) = ("m".into(), json!([]), true.into());
    let request = Request {
        method: "POST".into(),
        url: url.into(),
        body: Some(body.to_string()),
        ..Request::default()
    };
    let stream = response_to(&request, reply).chunks.concat();
    let lines = str::from_utf8(&stream).unwrap().lines();
    lines.filter_map(|line| line.strip_prefix("data: ")?.parse().ok()).collect()
}

#[test]
fn a_stream_tells_its_usage_where_clients_look_for_it() {
    let (chat, text) = ("https://a/chat/completions", says("a"));
    assert!(events(chat, json!({}), &text).iter().all(|event| event.get("usage").is_none()));
    let asked = events(chat, json!({"stream_options": {"include_usage": true}}), &text);
    assert_eq!(asked[0].get("usage"), Some(&Value::Null));
    assert_eq!(asked[3]["usage"]["completion_tokens"], 1);

    let messages = events("https://a/messages", json!({}), &text);
    let at_start = messages[0]["message"]["usage"]["input_tokens"].as_u64().unwrap();
    assert_eq!(
        [&messages[4]["usage"]["input_tokens"], &messages[4]["usage"]["output_tokens"]],
        [at_start, 1]
    );
}

#[test]
fn mistral_streams_a_tool_call_in_one_piece() {
    let call = calls(json!({"a": 1}));
    let pieces = |host: &str| {
        let events = events(&format!("https://{host}/v1/chat/completions"), json!({}), &call);
        let piece =
            |event: &Value| event.pointer("/choices/0/delta/tool_calls/0/function/arguments").cloned();
        Vec::from_iter(events.iter().filter_map(piece))
    };
    assert_eq!(pieces("api.mistral.ai"), [r#"{"a":1}"#]);
    assert_eq!(pieces("api.openai.com"), ["", r#"{"a":"#, "1}"]);
}

#[test]
fn a_request_with_functions_gets_a_function_call() {
    let call = calls(json!({}));
    let events = events("https://a/chat/completions", json!({"functions": []}), &call);
    let choices = Vec::from_iter(events.iter().map(|event| &event["choices"][0]));
    assert_eq!(choices[0]["delta"]["function_call"], json!({"name": "f", "arguments": ""}));
    assert_eq!(choices[1]["delta"], json!({"function_call": {"arguments": "{}"}}));
    assert_eq!(choices[2]["finish_reason"], "function_call");
}

#[test]
fn a_response_repeats_the_format_that_was_asked_for() {
    let text = json!({"format": {"type": "json_schema", "name": "n", "schema": {}}});
    let events = events("https://a/responses", json!({"text": text}), &says("{}"));
    assert_eq!(events.last().unwrap()["response"]["text"], text);
}
