//! Rows, flows, users, computed values, concurrent requests, golden files, imports and the protocols besides HTTP/1.1.

use serde_json::{Value, json};

use crate::support::{Outcome, Project, Tester, repository};

const FILE: &str = "tests/passing.sandtest.yaml";

pub fn fixture(tester: Tester, name: &str) -> Project {
    Project::copy(tester, &repository().join("crates/cli/tests/fixtures").join(name))
}

/// Runs a test for each step, and checks that it fails with its words.
pub fn check_failures(project: &Project, cases: &[(&str, &str)]) {
    let tests = cases
        .iter()
        .enumerate()
        .map(|(number, (steps, _))| format!("- name: t{number}\n  steps: [{steps}]\n"));
    project.write("failing.yaml", format!("tests:\n{}", String::from_iter(tests)));
    let results = results(&project.sandtest(&["test", "--json", "--jobs=1", "failing.yaml"]).exits(1));
    assert_eq!(results.len(), cases.len());
    for (result, (steps, words)) in results.iter().zip(cases) {
        assert!(result["problems"].to_string().contains(words), "{steps}: {result:#}");
    }
}

fn results(outcome: &Outcome) -> Vec<Value> {
    let events = outcome.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["type"] == "test_finished").collect()
}

#[test]
fn each_addition_passes_where_it_should_and_a_tag_or_a_line_picks_rows() {
    let project = fixture(Tester::Ordinary, "language");
    project.sandtest(&["test"]).succeeds().says("\n12 passed, 0 failed");
    let listed = |filter: &str| project.sandtest(&["test", "--list", filter]).succeeds().stdout;
    let [ada, bob] = [(13, "ada"), (14, "bob")]
        .map(|(line, who)| format!("{FILE}:{line}: {who} has their own cookies and token\n"));
    assert_eq!([listed("--tag=auth"), listed(&format!("{FILE}:16"))], [0; 2].map(|_| format!("{ada}{bob}")));
    assert_eq!(listed(&format!("{FILE}:14")), bob);
    project.sandtest(&["test", "--tag", "auht"]).exits(4).says("no test has the tag `auht`");
}

#[test]
fn and_fails_where_it_should() {
    let project = fixture(Tester::Caller, "language");
    check_failures(
        &project,
        &[
            (
                "{ request: GET /login?name=a, expect: { cookies: { sid: { secure: true } } } }",
                "cookies.sid.secure",
            ),
            ("{ request: GET /ndjson, expect: { json: { $each: { n: 1 } } } }", "$[1].n: expected 1"),
            ("{ run: 'echo []', expect: { json: { $each: 1 } } }", "one or more elements"),
            ("{ request: GET /deflate, expect: { json: [{ $in: [2, 3] }] } }", "one of 2, 3"),
            (
                "{ request: 'GET /echo?t=2020-01-01T01:00:00', expect: { json: { t: { $lt: '2020-01-01T02:00:00+02:00' } } } }",
                "a time before",
            ),
            ("{ request: GET /visit, for: 1m, expect: { json: { $lt: 3 } } }", "it passed at first"),
            ("{ request: POST /graphql, graphql: { query: nothing } }", "GraphQL gave an error"),
            (
                "request: GET /png, { logs: api, expect: { text: { $not: { $contains: png } } } }",
                "text: expected anything but",
            ),
            (
                "run: 'curl -s http://other.test/; true', { calls: '*', expect: { count: 0 } }",
                "expected 0, got 1",
            ),
            ("{ websocket: /echo }", "expected 101, got 200"),
            ("{ grpc: a.B/C }", "the connection failed"),
        ],
    );

    project.edit(FILE, "{ 200: 1, 402: 3 }", "{ 200: 1 }");
    let outcome = project
        .sandtest(&["test", "released together"])
        .exits(1)
        .says("expected {200: 1}, got {200: 1, 402: 3}");
    outcome.says("[1] insert into marks").says("[4] insert into marks");
}

#[test]
fn a_mistake_in_a_flow_or_a_row_points_at_both_places() {
    let project = fixture(Tester::Caller, "language");
    let file = |flow: &str, row: &str| {
        let test = format!(
            "- name: t\n  each:\n  - {{ code: 200 }}\n  - {row}\n  steps:\n  - {{ use: get, with: {{ status: '${{code}}' }} }}"
        );
        project
            .write(FILE, format!("flows:\n  get: {{ params: [status], steps: [{flow}] }}\ntests:\n{test}"));
    };
    let get = "{ request: GET /echo, expect: { status: '${status}' } }";
    let places = |outcome: Outcome| {
        outcome
            .says(&format!("{FILE}:2:"))
            .says(&format!("used at {FILE}:9:"))
            .says(&format!("row at {FILE}:7:"))
    };
    file(get, "{ code: ok }");
    places(project.sandtest(&["check"]).exits(2)).says("expected a whole number");
    file(get, "{ code: 404 }");
    places(project.sandtest(&["test"]).exits(1))
        .says("pass  t [row 1]")
        .says(&format!("Repeat: sandtest test {FILE}:7"));
    for (flow, row, words) in [
        (get, "{ kode: 1 }", "unknown variable `code`"),
        ("{ use: get, with: { status: 1 } }", "{ code: 1 }", "makes a flow use itself"),
        ("{ use: gte }", "{ code: 1 }", "unknown flow `gte`"),
        (
            "{ request: POST /, graphql: { query: '{ a(n: ${status}) }' } }",
            "{ code: 1 }",
            "not put into a query",
        ),
        ("{ let: { a: { $now: soon } } }", "{ code: 1 }", "`soon` is not an offset"),
    ] {
        file(flow, row);
        project.sandtest(&["check"]).exits(2).says(words);
    }
}

#[test]
fn a_golden_file_is_written_only_on_request_and_a_difference_is_shown() {
    let tests = "tests: [{ name: t, steps: [{ run: cat data.txt, expect: { golden: golden/a.txt } }] }]";
    let project = Project::new(&[("sandtest.toml", ""), (FILE, tests), ("data.txt", "a\nb\n")]);
    project.sandtest(&["test"]).exits(1).says("there is no file a.txt");
    project.sandtest(&["test", "--update"]).succeeds();
    project.sandtest(&["test"]).succeeds();
    project.write("data.txt", "a\nc\n");
    project.sandtest(&["test"]).exits(1).says(" -b\n").says(" +c\n");
    project.write("data.txt", "a\r\nb\r\n");
    project.sandtest(&["test"]).exits(1).says("only line endings");
    assert_eq!(project.read("tests/golden/a.txt"), "a\nb\n");
}

#[test]
fn an_import_runs_and_replaces_no_file() {
    let project = fixture(Tester::Caller, "language");
    let requests = "\u{feff}### Echo\r\nGET http://localhost:3000/echo?id={{$guid}}\r\nAuthorization: Bearer s3cret\r\n\r\n### Odd\r\nGET http://localhost:3000/a/../b\r\n";
    project.write("api.http", requests);
    project
        .sandtest(&["import", "api.http"])
        .succeeds()
        .says("2 tests to tests/api.sandtest.yaml, 1 of them skipped")
        .says(": token");
    assert!(!project.read("tests/api.sandtest.yaml").contains("s3cret"));
    project.sandtest(&["test", "tests/api.sandtest.yaml"]).succeeds().says("1 passed, 0 failed, 1 skipped");
    project.sandtest(&["import", "api.http"]).exits(2).says("is there already");
}

#[test]
fn swagger_discriminators_and_harmless_flaws() {
    let project = fixture(Tester::Caller, "language");
    project.edit("sandtest.toml", "[tests]", "[tests]\nopenapi = 'api.json'");
    let choice = |name: &str| json!({ "$ref": format!("#/definitions/{name}") });
    let schema =
        json!({ "oneOf": [choice("Card"), choice("Bank")], "discriminator": { "propertyName": "kind" } });
    let document = json!({
        "swagger": "2.0",
        "paths": { "/echo": { "get": { "responses": { "200": { "schema": schema } } } } },
        "definitions": {
            "Card": { "required": ["last4", "last4"], "properties": { "Cookie": { "type": "string", "x-nullable": true } } },
            "Bank": { "required": ["iban"], "properties": { "$ref": "#/definitions/Fields" } },
            "Fields": { "iban": { "pattern": r"^[\w-\.]+$" } },
        },
    });
    project.write("api.json", document.to_string());
    project.sandtest(&["check"]).succeeds().says("a name is given twice").says("only for a whole schema");
    project.write(FILE, "tests: [{ name: t, steps: [request: 'GET /echo?kind=Card&last4=1&iban=a'] }]");
    project.sandtest(&["test"]).succeeds().says("a name is given twice");
    check_failures(
        &project,
        &[
            ("request: 'GET /echo?kind=Card&iban=a'", "last4"),
            ("request: 'GET /echo?kind=Bank&iban=a!'", "$.iban"),
        ],
    );
}

#[test]
#[ignore = "tier: protocols"]
fn websocket_grpc_and_h2c_work_with_servers_in_python_and_node() {
    let project = fixture(Tester::Ordinary, "protocols");
    project.sandtest(&["test"]).succeeds().says("\n5 passed, 0 failed");
    let socket = "{ websocket: /echo, service: node, protocols: v2, open: a }";
    check_failures(
        &project,
        &[
            (
                "{ grpc: shop.Till/Double, service: python-rpc, json: { total_cents: -1 } }",
                "expected OK, got INVALID_ARGUMENT",
            ),
            ("{ grpc: shop.Till/Doubel, service: node-rpc }", "did you mean `Double`"),
            ("{ grpc: shop.Till/Double, service: node-rpc, json: { cents: 1 } }", "this is no `shop.Amount`"),
            ("{ grpc: shop.Other/A, service: python-rpc }", "does not know `shop.Other`"),
            (
                &format!("{socket}, {{ stream: a, send: {{ text: leave }}, expect: {{ ends: true }} }}"),
                "closed with code 4001",
            ),
            (
                &format!(
                    "{socket}, {{ stream: a, send: {{ text: b }}, for: 2s, expect: {{ no_events: [{{}}] }} }}"
                ),
                "must not arrive",
            ),
        ],
    );
}
