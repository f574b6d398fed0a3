//! `[tests] openapi`. What a document means is tested with its reader.

use std::collections::BTreeSet;

use serde_json::json;

use super::{events, fixture, steady, verdicts};
use crate::support::{Project, Tester};

const DOCUMENT: &str = r#"openapi: 3.0.3
paths:
  /say:
    get:
      responses:
        200:
          content:
            application/json:
              schema:
                properties:
                  id: { type: integer }
    post:
      responses:
        303: { description: Done }
  /events:
    get:
      responses:
        200: { content: { text/event-stream: {} } }
  /items/{id}:
    delete: {}
"#;

const TESTS: &str = r#"tests:
  - name: as described
    steps:
      - request: GET /say
        query: { Content-Type: application/json, body: '{"id": 1}' }
      - request: POST /say
        query: { status: 303, Location: "/events?names=a" }
        follow: true
  - name: the body differs
    steps:
      - request: GET /say
        query: { Content-Type: application/json, body: '{"id": "1"}' }
  - name: the status is not listed
    steps:
      - { request: GET /say?status=418, expect: { status: 418 } }
  - name: a redirect is not listed
    steps:
      - { request: "GET /say?status=302&Location=/echo", follow: true }
  - name: the test's own mismatch is enough
    steps:
      - request: GET /say?status=418
  - name: other services and paths are not checked
    steps:
      - { request: GET /say, service: other }
      - request: GET /count?key=a
"#;

fn described(openapi: &str) -> Project {
    let project = fixture();
    let service = |port| format!("{{ run = ['python3', 'server.py'], port = {port} }}");
    let services = format!("[services]\napi = {}\nother = {}", service(8080), service(8081));
    project.write("sandtest.toml", format!("{services}\n[tests]\nservice = 'api'\nopenapi = '{openapi}'\n"));
    project.write("api.yaml", DOCUMENT);
    project.write("tests/a.sandtest.yaml", TESTS);
    project
}

#[test]
fn every_answer_is_checked_against_a_file_and_the_summary_lists_what_was_left_out() {
    let project = described("api.yaml");
    let outcome = project.sandtest(&["test", "--jobs", "1"]).exits(1);
    steady(&project).bind(|| insta::assert_snapshot!("openapi", outcome.stdout));

    let outcome = project.sandtest(&["test", "--jobs", "2", "--json", "--html", "page.html"]).exits(1);
    let coverage = json!({ "operations": 4, "untouched": ["DELETE /items/{id}"], "undocumented": ["GET /count", "GET /echo"] });
    assert_eq!(events(&outcome).pop().unwrap()["openapi"], coverage);
    assert!(project.read("page.html").contains("/items/{id}"));
}

#[test]
fn a_document_on_the_service_is_shown_at_the_step() {
    let encoded: String = url::form_urlencoded::byte_serialize(DOCUMENT.as_bytes()).collect();
    let outcome = described(&format!("/say?body={encoded}")).sandtest(&["test", "as described", "differs"]);
    assert_eq!(verdicts(&outcome), ["pass as described", "FAIL the body differs"]);
    outcome
        .exits(1)
        .says("--> tests/a.sandtest.yaml:11:")
        .says("/application~1json/schema/properties/id/type");
}

#[test]
fn a_document_that_cannot_be_had_stops_the_run() {
    for (openapi, code, why) in [
        ("missing.yaml", 2, "missing.yaml does not exist"),
        ("tests/a.sandtest.yaml", 2, "this is not an OpenAPI document"),
        ("/say?status=404", 3, "the service responded with 404 Not Found"),
        ("/echo", 3, "this is not an OpenAPI document"),
    ] {
        described(openapi).sandtest(&["test"]).exits(code).says(why).never_says("pass ");
    }
    let project = described("api.yaml");
    project.sandtest(&["check"]).succeeds();
    project.write("api.yaml", DOCUMENT.replace("integer", "whole"));
    project.sandtest(&["check"]).exits(2).says("this schema cannot be used").says("api.yaml:11:");
}

#[test]
fn the_document_that_fastapi_serves_is_understood_and_its_gaps_are_found() {
    let project = Project::example(Tester::Caller, "notes");
    project.write("sandtest.toml", project.read("sandtest.toml") + "\n[tests]\nopenapi = '/openapi.json'\n");
    let mut events = events(&project.sandtest(&["test", "--json", "--reset=database"]).exits(1));
    let summary = events.pop().unwrap();
    assert_eq!(summary["openapi"]["untouched"], json!(["GET /healthz"]));
    // The app tells FastAPI neither of the errors that it raises nor that it streams.
    let problems = events.iter().filter_map(|event| event["problems"].as_array()).flatten();
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(problems.map(|problem| problem["message"].as_str().unwrap()))),
        [
            "Content-Type: expected `application/json`, got `text/event-stream`",
            "status: expected 200 or 422, got 401",
            "status: expected 200 or 422, got 404",
        ]
    );
    assert!(summary["passed"].as_u64() > Some(2), "{summary}");
}
