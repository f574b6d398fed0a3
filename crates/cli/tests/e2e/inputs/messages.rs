//! Lines that the MCP server and the exec-server cannot take.

use serde_json::{Value, json};

use super::capped;
use crate::support::Project;

/// The answers to what a script prints.
fn answers(script: &str, server: &str) -> Vec<Value> {
    let project = Project::new(&[]);
    let outcome = capped(&project, &format!("({script}) | sandtest {server}")).succeeds();
    outcome.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// A request of the revision that needs no `initialize`.
fn request(id: u32, method: &str, mut params: Value) -> String {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    format!("echo '{}'", json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))
}

/// A script that prints one line with so many blanks in the middle.
fn long_line(start: &str, size: &str, end: &str) -> String {
    format!(r"printf %s '{start}'; head -c {size} /dev/zero | tr '\0' ' '; echo '{end}'")
}

#[test]
fn mcp_answers_each_line_that_it_refuses_and_goes_on() {
    let lines = [
        long_line(r#"{"id": 1, "method": "m", "params": {"id": 7, "a": ""#, "17M", r#""}}"#),
        long_line(r#"{"method": "m", "params": {"id": 7, "a": ""#, "800M", r#"", "id": 8}, "id": "last"}"#),
        "echo '{not json'".to_owned(),
        r#"echo '[{"jsonrpc": "2.0", "id": 2, "method": "ping"}]'"#.to_owned(),
        r#"echo '{"id": 3, "method": "ping"}'; echo; echo '{"method": "no/answer"}'"#.to_owned(),
        r#"echo '{"jsonrpc": "2.0", "id": 5}'; echo '{"jsonrpc": "2.0", "id": null, "method": "ping"}'"#
            .to_owned(),
        request(4, "tools/list", json!({ "cursor": "made-up" })),
    ];
    let answers = answers(&lines.join("; "), "mcp");
    let errors =
        Value::from_iter(answers.iter().map(|answer| json!([answer["id"], answer["error"]["code"]])));
    let expected = json!([
        [1, -32600],
        ["last", -32600],
        [null, -32700],
        [null, -32600],
        [3, -32600],
        [5, -32600],
        [null, -32600],
        [4, -32602]
    ]);
    assert_eq!(errors, expected);
    assert_eq!(answers[0]["error"]["message"], "a message may have at most 16 MiB");
}

#[test]
fn mcp_tells_wrong_parameters_from_an_unknown_method() {
    let lines = [
        request(1, "tools/call", json!({ "name": "stack_logs", "arguments": "{}" })),
        request(2, "tools/call", json!({})),
        request(3, "tools/other", json!({})),
    ];
    let mut answers = answers(&lines.join("; "), "mcp");
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(
        Vec::from_iter(answers.iter().map(|answer| answer["error"]["code"].clone())),
        [-32602, -32602, -32601]
    );
}

#[test]
fn mcp_names_itself_in_each_result_for_a_client_that_did_not_initialize() {
    let call = request(2, "tools/call", json!({ "name": "stack_logs", "arguments": { "no": 1 } }));
    let answers = answers(&format!("{}; {call}", request(1, "tools/list", json!({}))), "mcp --tools stack");
    let name =
        |answer: &Value| answer["result"]["_meta"]["io.modelcontextprotocol/serverInfo"]["name"].clone();
    assert_eq!(Vec::from_iter(answers.iter().map(name)), ["sandtest"; 2]);
}

#[test]
fn the_exec_server_refuses_an_endless_line_and_goes_on() {
    let next = json!({ "id": 1, "method": "initialize", "params": { "clientName": "test" } });
    let answers =
        answers(&format!("{}; echo '{next}'", long_line("{", "800M", "}")), "exec-server --listen stdio");
    assert!(answers[0]["error"]["message"].as_str().unwrap().contains("over the limit"), "{answers:?}");
    assert!(answers[1]["result"].is_object(), "{answers:?}");
}
