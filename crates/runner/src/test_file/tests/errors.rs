//! The messages for a wrong test file.

use std::path::Path;

use insta::assert_snapshot;
use sandtest_spec::Config;

use super::{json, load_tests, load_tests_with, loader, refusals, request, with_steps};
use crate::TestFile;

fn step_refusals(inputs: &[&str]) -> String {
    refusals(inputs, |steps| load_tests(&with_steps(steps)))
}

#[test]
fn files() {
    let inputs = [
        "test: []",
        "tests:",
        "tests:\n- steps: [{ run: x }]",
        "tests:\n- name: a\n  steps: []",
        "tests:\n- { name: a, skip: true, steps: [{ run: x }] }",
        "tests:\n- { name: a, steps: [{ run: x }] }\n- { name: a, steps: [{ run: y }] }",
        "reset: all",
        "defaults: { header: {} }",
        "defaults: { service: web }",
        "vars: { a b: 1 }",
        "include: [missing.yaml]",
        "include: sub/../t.yaml",
    ];
    assert_snapshot!(refusals(&inputs, load_tests));
}

#[test]
fn includes() {
    let chain: Vec<_> = (0..70).map(|n| (format!("{n}"), format!("include: '{}'", n + 1))).collect();
    let mut files: Vec<(&str, &[u8])> =
        chain.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
    files.extend::<[(&str, &[u8]); 4]>([
        ("a", b"include: lib/b\ntests: [{ name: a, steps: [{ run: x }] }]"),
        ("lib/b", b"setup:\n- { run: x, stdin: '${nobody}' }"),
        ("c", b"include: d"),
        ("d", b"reset: none"),
    ]);
    let load = |name: &str| TestFile::load(&loader(&files), Path::new(name), &Config::new("/p"), &[]);
    assert_snapshot!(refusals(&["a", "c", "0"], load));
}

#[test]
fn steps() {
    let inputs = [
        "- GET /items",
        "- reqest: GET /",
        "- expect: {}",
        "- request: GET /\n  sql: select 1",
        "- request: GET /\n  expcet: {}",
        "- request: GET /\n  status: 200",
        "- sql: select 1\n  json: {}",
        "- run: x\n  within: 5",
        "- run: x\n  env: { A: \"\\0\" }",
        "- sql: x\n  claims: [1]",
        "- sql: x\n  expect: { error: 23505, rows: [] }",
        "- stream: feed\n  expect: { ends: true }",
        "- { request: GET /, open: feed }\n- stream: feed",
        "- calls: model",
        "- mail: ada",
    ];
    assert_snapshot!(step_refusals(&inputs));
}

#[test]
fn requests() {
    let inputs = [
        "- request: /items",
        "- request: PSOT /items",
        "- request: GET items",
        "- request: GET ftp://a/b",
        "- request: GET http://a:b@localhost/",
        "- request: \"GET /a\\tb\"",
        "- request: GET /static/%2E./secret",
        "- request: GET /a\\b",
        "- request: GET /items/{{id}}",
        "- { request: GET /, service: ap }",
        "- { request: GET http://localhost/, service: api }",
        "- { request: POST /, json: {}, form: {} }",
        "- { request: POST /, body: { a: 1 } }",
        "- { request: POST /, file: missing.bin }",
        "- { request: GET /, follow: yes }",
        "- { request: GET /, query: { a: null } }",
        "- { request: GET /, basic: ada }",
        "- { request: GET /, basic: ['a:b', c] }",
        "- { request: GET /, basic: [a, b], headers: { authorization: x } }",
        "- { request: GET /, headers: { a b: x } }",
        "- { request: GET /, headers: { A: \"x\\ny\" } }",
        "- { request: GET /, headers: { A: x, a: y } }",
    ];
    assert_snapshot!(step_refusals(&inputs));
}

#[test]
fn what_the_configuration_lacks() {
    let two = "[services]\na = { run = 'x', port = 1 }\nb = { run = 'x', port = 2 }";
    let steps = with_steps("- request: GET /\n- sql: select 1");
    assert_snapshot!(refusals(&["", two], |config| load_tests_with(config, &steps)));
}

#[test]
fn expectations() {
    let inputs = [
        "{ stauts: 200 }",
        "{ status: 2xx }",
        "{ status: { gte: 200 } }",
        "{ status: { $regex: ^2 } }",
        "{ headers: { ETag: null } }",
        "{ headers: { Age: { $gt: 1 } } }",
        "{ headers: { A: x, a: y } }",
        "{ body: [a] }",
        "{ body: { $contains: { $regex: a } } }",
        "{ json: { $tpye: uuid } }",
        "{ json: { $ref: a } }",
        "{ json: { $type: int } }",
        "{ json: { $type: [] } }",
        "{ json: { $regex: '(?=a)' } }",
        "{ json: { $gt: '1' } }",
        "{ json: [{ $absent: true }] }",
        "{ json: { a: { $not: { $absent: true } } } }",
        "{ json: { $exact: true, a: 1 } }",
        "{ json: { $unordered: a } }",
        "{ json: { $schema: 'https://json-schema.org/schema' } }",
        "{ json: { $schema: { type: text } } }",
        "{ events: [] }",
        "{ ends: false }",
        "{ no_events: [error] }",
        "{ no_events: [{ id: { $type: integer } }] }",
        "{ no_events: [{ evnet: error }] }",
        "{ events: [{}], json: {} }",
        "{ json: {} }\n  open: feed",
    ];
    assert_snapshot!(refusals(&inputs, |expect| load_tests(&with_steps(&format!(
        "- request: GET /\n  expect: {expect}"
    )))));
}

#[test]
fn a_schema_cannot_fetch_anything() {
    let errors =
        request("expect: { json: { $schema: { $ref: 'file:///p/logo.png' } } }", &json("{}")).unwrap_err();
    assert!(errors.0[0].message.starts_with("not a JSON Schema"), "{errors}");
}

#[test]
fn captures() {
    let inputs = [
        "- { run: x, capture: { id: data.id } }",
        "- { run: x, capture: { id: $.a, a.b: $.b } }",
        "- { run: x, capture: { id: { regex: a+ } } }",
        "- { run: x, capture: { id: { header: A } } }",
        "- { run: x, capture: { id: { path: $, cookie: a } } }",
        "- { run: x, capture: { id: '$[?(((((((((@)))))))))]' } }",
        "- { sql: x, capture: { id: { regex: (a) } } }",
        "- { request: GET /, open: a, capture: { id: $.id } }",
    ];
    assert_snapshot!(step_refusals(&inputs));
}

#[test]
fn variables() {
    let test = |name: &str, step: &str| format!("- {{ name: {name}, steps: [{step}] }}\n");
    let login = test("a", "{ request: GET /, capture: { token: $.t } }");
    let inputs = [
        format!("vars: {{ user: a }}\n{}", with_steps("- request: GET /${usr}/x")),
        with_steps("- request: GET /${id}\n  capture: { id: $.id }"),
        with_steps("- request: GET /${host:USER}"),
        with_steps("- request: GET /${user.id}"),
        format!("tests:\n{login}{}", test("b", "{ request: 'GET /${token}' }")),
        format!(
            "defaults: {{ headers: {{ A: '${{token}}' }} }}\ntests:\n{login}{}",
            test("b", "{ request: GET / }")
        ),
        format!("stubs: [{{ name: s, llm: {{ text: '${{token}}' }} }}]\ntests:\n{login}"),
        format!("vars: {{ id: 1 }}\n{}", with_steps("- sql: delete from t where id = '${id}'")),
        format!("vars: {{ id: 1 }}\n{}", with_steps("- run: test ! -e ${HOME}/${id}")),
    ];
    assert_snapshot!(refusals(&inputs.each_ref().map(String::as_str), load_tests));
}

#[test]
fn values_that_do_not_suit_their_place() {
    let variables = json(r#"{"nothing":null,"lines":"a\r\nB: c","word":"b"}"#);
    let inputs = [
        "body: a ${nothing}",
        "headers: { A: '${lines}' }",
        "timeout: ${word}",
        "json: { b: 1, '${word}': 2 }",
        "expect: { status: '${word}' }",
        "expect: { json: { $gt: '${word}' } }",
    ];
    assert_snapshot!(refusals(&inputs, |keys| request(keys, &variables)));
}

#[test]
fn stubs() {
    let deep =
        format!("- {{ name: a, respond: {{}}, when: {{ json: {}{} }} }}", "[".repeat(20), "]".repeat(20));
    let inputs = [
        "- { respond: {} }",
        "- { name: a }",
        "- { name: a, respond: {}, llm: { text: b } }",
        "- { name: a, respond: {} }\n- { name: a, respond: {} }",
        "- { name: a, respond: [] }",
        "- { name: a, respond: {}, request: https://a.test }",
        "- { name: a, respond: {}, request: GET ftp://a.test }",
        "- { name: a, respond: { status: 99 } }",
        "- { name: a, respond: { status: 204, body: a } }",
        "- { name: a, respond: { fail: timeout } }",
        "- { name: a, respond: { fail: hang, json: {} } }",
        "- { name: a, respond: { file: missing.json } }",
        "- { name: a, respond: { events: [{ event: \"a\\nb\" }] } }",
        "- { name: a, llm: Hello }",
        "- { name: a, llm: { tool_call: { name: f, arguments: '{}' } } }",
        &deep,
    ];
    let load = |text: &str| {
        loader(&[("stubs.yaml", text.as_bytes())]).stubs(Path::new("stubs.yaml"), &Config::new("/p"))
    };
    assert_snapshot!(refusals(&inputs, load));
}

#[test]
fn every_wrong_step_is_reported_up_to_a_limit() {
    let errors = load_tests(&with_steps(&"- mail: nobody\n".repeat(25))).unwrap_err();
    assert_eq!(errors.0.len(), 25);
    assert!(errors.to_string().ends_with("\n\nand 5 more"));
}
