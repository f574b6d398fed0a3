//! Reading OpenAPI documents, and checking responses against them.

use std::path::Path;

use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use super::{loader, refusals};
use crate::openapi::{ActualResponse, Document};
use crate::{Diagnostic, Diagnostics, Source, Span};

const NOTES: &str = include_str!("fixtures/openapi.yaml");
const JSON: &str = "content-type: application/json\netag: 1";

pub(super) fn load(files: &[(&str, &[u8])]) -> Result<Document, Diagnostics> {
    loader(files).openapi(Path::new(files[0].0), &Span::NONE)
}

fn notes() -> Document {
    load(&[("api.yaml", NOTES.as_bytes())]).unwrap()
}

/// A document of version 3.1 whose only response has `schema`.
pub(super) fn document_with(schema: &Value) -> String {
    let responses = json!({ "200": { "content": { "*/*": { "schema": schema } } } });
    json!({ "openapi": "3.1.0", "paths": { "/": { "get": { "responses": responses } } } }).to_string()
}

pub(super) fn check(
    document: &Document,
    request: &str,
    status: u16,
    headers: &str,
    body: &str,
) -> Vec<Diagnostic> {
    let (method, path) = request.split_once(' ').unwrap();
    let operation = &document.operations()[document.find(&method.parse().unwrap(), path).unwrap()];
    let pairs = headers.lines().map(|line| line.split_once(": ").unwrap());
    let headers: HeaderMap =
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let response =
        ActualResponse { status: StatusCode::from_u16(status).unwrap(), headers: &headers, body: Some(body) };
    document.check(operation, response, &Span::NONE)
}

/// Each diagnostic as `LINE: MESSAGE`.
fn placed(faults: &[Diagnostic]) -> Vec<String> {
    faults.iter().map(|fault| format!("{}: {}", fault.span.line(), fault.message)).collect()
}

#[test]
fn operations_say_what_they_need() {
    let document = notes();
    let facts = document.operations().iter().map(|operation| {
        let statuses = Vec::from_iter(operation.statuses()).join(",");
        format!(
            "{operation} {} {statuses} {} {}",
            operation.base, operation.needs_input, operation.needs_credentials
        )
    });
    assert_eq!(
        Vec::from_iter(facts),
        [
            "GET /notes/{id} /v1 200,4XX,404 true true",
            "DELETE /notes/{id} /v1 204,default true true",
            "GET /notes/mine /v1 200 false false",
            "GET /notes/{id}.{format} /v1 200 true true",
            "POST /größe /admin 200 true false",
        ]
    );
    assert_eq!(document.check_schemas(), Ok(()));
}

#[test]
fn a_request_finds_the_most_definite_template_beneath_any_server() {
    let document = notes();
    for (method, path, found) in [
        (Method::GET, "/v1/notes/7", Some(0)),
        (Method::GET, "/v2/notes/a%2Fb", Some(0)),
        (Method::GET, "/notes/7", Some(0)),
        (Method::GET, "/v1/notes/mine", Some(2)),
        (Method::DELETE, "/v1/notes/mine", Some(1)),
        (Method::GET, "/v1/notes/7.1.csv", Some(3)),
        (Method::GET, "/v1/notes/.csv", Some(0)),
        (Method::POST, "/admin/gr%C3%B6%C3%9Fe", Some(4)),
        (Method::POST, "/v1/gr%C3%B6%C3%9Fe", None),
        (Method::GET, "/v3/notes/7", None),
        (Method::GET, "/v1/notes/", None),
        (Method::GET, "/v1/notes/7/", None),
        (Method::PUT, "/v1/notes/7", None),
    ] {
        assert_eq!(document.find(&method, path), found, "{method} {path}");
    }
}

#[test]
fn a_status_takes_its_own_entry_then_its_range_then_the_default() {
    let document = notes();
    let faults = |request, status, headers, body| placed(&check(&document, request, status, headers, body));
    let (problem, untitled) =
        ("content-type: application/problem+json", ["42: $: \"title\" is a required property"]);
    assert_eq!(faults("GET /notes/1", 404, "", "anything"), [""; 0]);
    assert_eq!(faults("GET /notes/1", 403, problem, "{}"), untitled);
    assert_eq!(faults("DELETE /notes/1", 500, problem, "{}"), untitled);
    assert_eq!(faults("DELETE /notes/1", 204, "", ""), [""; 0]);
    assert_eq!(faults("GET /notes/1", 500, "", ""), ["14: status: expected 200, 4XX or 404, got 500"]);
}

#[test]
fn headers_and_media_types_are_checked() {
    let document = notes();
    let faults = |headers, body| placed(&check(&document, "GET /notes/1", 200, headers, body));
    assert_eq!(faults("etag: 1\nx-left: 3\ncontent-type: Text/CSV; charset=x", "a,b"), [""; 0]);
    assert_eq!(
        faults("x-left: -1\ncontent-type: image/png", ""),
        [
            "17: header `etag`: it is required, and missing",
            "18: header `x-left`: -1 is less than the minimum of 0",
            "20: Content-Type: expected `application/json` or `text/*`, got `image/png`",
        ]
    );
    assert!(faults("etag: 1", "")[0].ends_with("got none"));
    assert!(faults(JSON, "")[0].starts_with("20: the body is not the JSON"));
}

#[test]
fn schemas_of_3_0_have_their_own_rules() {
    let document = notes();
    let faults = |body: Value| placed(&check(&document, "GET /notes/1", 200, JSON, &body.to_string()));
    let nulls = json!({ "id": 1, "title": null, "mood": null, "owner": null, "weight": 0.5 });
    assert_eq!(
        faults(json!({ "id": 2, "mood": "no", "owner": { "name": "ada" }, "replies": [nulls] })),
        [""; 0]
    );
    for (body, fault) in [
        (json!({ "id": null }), "49: $.id: null is not of type \"integer\""),
        (json!({ "id": 0 }), "49: $.id: 0 is less than or equal to the minimum of 0"),
        (json!({ "id": 1, "weight": 0.4 }), "50: $.weight: 0.4 is less than the minimum of 0.5"),
        (json!({ "id": 1, "title": 7 }), "51: $.title: 7 is not of type \"string\""),
        (json!({ "id": 1, "made": "today" }), "53: $.made: \"today\" is not a \"date-time\""),
        (json!({ "id": 1, "nullable": null }), "56: $.nullable: null is not of type \"boolean\""),
        (json!({ "id": 1, "replies": [{}] }), "47: $.replies[0]: \"id\" is a required property"),
        (json!({ "id": 1, "owner": {} }), "58: $.owner: \"name\" is a required property"),
        (
            json!({ "id": 1, "owner": { "name": "ada", "password": "hunter2" } }),
            "61: $.owner.password: it is `writeOnly`, so no response may have it",
        ),
    ] {
        assert_eq!(faults(body), [fault]);
    }
}

#[test]
fn schemas_of_3_1_are_json_schema_and_a_choice_shows_its_closest_branch() {
    let pet =
        |kind, sound| json!({ "properties": { "kind": { "const": kind } }, "required": [sound, "age"] });
    let properties = json!({
        "old": { "type": "string", "nullable": true },
        "new": { "type": ["string", "null"] },
        "short": { "$ref": "#/paths/~1/get/responses/200/content/*~1*/schema/properties/new", "maxLength": 1 },
        "pet": { "anyOf": [{ "oneOf": [pet("cat", "purr"), pet("dog", "bark")], "type": "object" }, { "type": "null" }] },
        "big": { "type": "integer", "maximum": 10, "multipleOf": 2 },
    });
    let text = document_with(&json!({ "properties": properties }));
    let document = Document::parse(&Source::new("", "/openapi.json", text)).unwrap();
    let faults = |body| check(&document, "GET /", 200, JSON, body);
    assert_eq!(faults(r#"{"new": null, "short": "a", "pet": null, "big": 2.0}"#), []);
    for (body, fault) in [
        (r#"{"old": null}"#, "$.old: null is not of type \"string\""),
        (r#"{"short": "ab"}"#, "$.short: \"ab\" is longer than 1 character"),
        (r#"{"pet": {"kind": "dog", "age": 1, "purr": 1}}"#, "$.pet: \"bark\" is a required property"),
    ] {
        assert_eq!(placed(&faults(body)), [format!("0: {fault}")]);
    }
    assert_ne!(faults(r#"{"big": 1e400}"#), []);
    let rule = "/openapi.json#/paths/~1/get/responses/200/content/*~1*/schema/properties/old/type";
    assert!(faults(r#"{"old": 1}"#)[0].help[0].ends_with(rule));
}

#[test]
fn references_lead_into_other_files_and_faults_are_shown_there() {
    let top = document_with(&json!({ "$ref": "parts/my%20note.json" }));
    let note = "{\n\t\"title\": \"\\ud83d\\ude00\",\n\t\"items\": {\"$ref\": \"../id.yaml#/Id\"},\n\t\"maxItems\": 1\n}";
    let files: [(_, &[u8]); 3] = [
        ("api.json", top.as_bytes()),
        ("parts/my note.json", note.as_bytes()),
        ("id.yaml", b"Id:\n  type: integer"),
    ];
    let faults = check(&load(&files).unwrap(), "GET /", 200, JSON, "[1, true]");
    let mut places = Vec::from_iter(faults.iter().map(|fault| fault.span.to_string()));
    places.sort();
    assert_eq!(places, ["id.yaml:2:9", "parts/my note.json:4:14"]);
}

#[test]
fn a_schema_that_cannot_be_used_passes_no_response() {
    let here = "#/paths/~1/get/responses/200/content/*~1*/schema";
    for (schema, why) in [
        (json!({ "$ref": "#/nowhere" }), "leads nowhere"),
        (json!({ "$ref": here }), "in a circle"),
        (json!({ "$ref": "#anchor" }), "names an anchor"),
        (json!({ "$ref": "missing.yaml" }), "missing.yaml does not exist"),
        (json!({ "$ref": "https://example.com/a.json" }), "nothing is fetched"),
        (json!({ "$dynamicRef": "#a" }), "cannot be followed"),
        (json!({ "type": "text" }), "this schema cannot be used"),
        (json!({ "pattern": "(" }), "this schema cannot be used"),
    ] {
        let document = load(&[("api.json", document_with(&schema).as_bytes())]).unwrap();
        assert!(document.check_schemas().unwrap_err().to_string().contains(why), "{schema}");
        assert!(check(&document, "GET /", 200, JSON, "1")[0].to_string().contains(why), "{schema}");
    }
    let endless = document_with(&json!({ "allOf": [{ "$ref": here }], "type": "string" }));
    assert_ne!(check(&load(&[("api.json", endless.as_bytes())]).unwrap(), "GET /", 200, JSON, "1"), []);
}

#[test]
fn documents_that_cannot_be_read() {
    insta::assert_snapshot!(refusals(
        &[
            "",
            "<!doctype html>",
            "{\n  \"openapi\": \"3.1.0\",\n  \"paths\": {",
            "swagger: '1.2'",
            "openapi: 3.1\npaths: {}",
            "openapi: 3.1.0\npaths:\n  notes: {}",
            "openapi: 3.1.0\npaths:\n  /:\n    get:\n      responses: { ok: {} }",
            "openapi: 3.1.0\npaths:\n  /:\n    get:\n      responses: { 200: { $ref: '#/a' } }",
        ],
        |text| load(&[("api.yaml", text.as_bytes())])
    ));
}
