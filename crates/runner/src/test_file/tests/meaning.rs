//! What a valid test file means.

use std::path::Path;
use std::time::Duration;

use http::HeaderMap;
use sandtest_spec::config::Reset;
use sandtest_spec::stub::{Fault, Responder, ResponseBody, ToolCall};
use sandtest_spec::{Diagnostics, Variables, headers_value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    FULL_CONFIG, FULL_TESTS, action, json, load_config, load_tests, load_tests_with, loader, request,
    with_steps,
};
use crate::TestFile;
use crate::step::mail::Mail;
use crate::step::request::{Body, Part, Request};
use crate::step::sql::Sql;
use crate::step::stream::Stream;
use crate::step::{CaptureInput, StepTemplate};

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn full() -> (TestFile, Variables) {
    let file = load_tests_with(FULL_CONFIG, FULL_TESTS).unwrap_or_else(|errors| panic!("{errors}"));
    let stack =
        load_config(FULL_CONFIG).unwrap().variables().into_iter().map(|(name, value)| (name, value.into()));
    let variables = file.variables(stack.collect()).unwrap();
    (file, variables)
}

fn resolve_request(step: &StepTemplate, variables: &Variables) -> Request {
    action(step, variables).unwrap()
}

#[test]
fn included_parts_come_first_and_are_overridden() {
    let (file, variables) = full();
    assert_eq!(
        (&variables["user"], &variables["hook"]),
        (&"ada".into(), &"http://stubs.sandtest.internal/hook".into())
    );
    assert_eq!(
        Vec::from_iter(file.setup.iter().map(|step| &step.title)),
        ["POST /login", "run: seed --quiet"]
    );
    assert_eq!(Vec::from_iter(file.stubs.iter().map(|stub| &stub.name)), ["pay", "anything"]);
    assert_eq!(
        file.setup[0].resolve(&mut crate::step::Bindings::new(variables.clone())).unwrap().timeout,
        Duration::from_secs(9)
    );
    assert_eq!((file.reset, file.tests[1].skip.as_deref()), (Reset::None, Some("not today")));
    assert_eq!((file.tests[0].lines.clone(), file.tests[1].lines.clone()), (33..=74, 76..=93));
}

#[test]
fn a_default_header_waits_for_its_capture() {
    let (file, mut variables) = full();
    let headers = |variables: &Variables| headers_value(&resolve_request(&file.setup[0], variables).headers);
    assert_eq!(headers(&variables), json(r#"{"x-user":"ada","accept":"application/json"}"#));
    variables.insert("token".into(), "t".into());
    assert_eq!(headers(&variables)["authorization"], "Bearer t");
}

#[test]
fn requests_are_resolved() {
    let (file, mut variables) = full();
    variables.extend([("token".into(), "t".into()), ("id".into(), 7.into())]);
    let requests: Vec<_> =
        file.tests[0].steps[..3].iter().map(|step| resolve_request(step, &variables)).collect();

    assert_eq!(requests[0].url.as_str(), "http://localhost:8080/items/%C3%BC%20ada?a=1&tag=a+b&tag=c%26d");
    let body = r#"{"limit":12345678901234567890123,"locale":"no","note":"${x}","$ref":1.10}"#;
    assert_eq!(requests[0].body, Some(Body::Json(json(body))));
    assert_eq!(requests[0].removed_headers, ["x-user"]);
    assert!(requests[0].follow && !requests[0].headers.contains_key("x-user"));
    assert!(requests[0].expect.headers.as_ref().unwrap().matches(&json(r#"{"content-length":"17"}"#)));

    assert_eq!(requests[1].url.as_str(), "http://localhost:8080/items/7");
    assert_eq!(requests[1].basic, Some(("ada".into(), "1234".into())));
    assert!(!requests[1].headers.contains_key("authorization"));
    assert_eq!(requests[1].body, Some(Body::Form(vec![("id".into(), "7".into())])));

    assert_eq!(requests[2].url.port(), Some(11211));
    let Some(Body::Multipart(parts)) = &requests[2].body else { panic!("not multipart") };
    assert!(
        matches!(&parts[1].1, Part::File { path, name, .. } if path.value == Path::new("/p/logo.png") && name == "a.png")
    );
}

#[test]
fn numbers_stand_for_their_digits_where_only_text_can_be() {
    let (file, variables) = full();
    let steps = &file.tests[1].steps;
    let stream: Stream = action(&steps[1], &variables).unwrap();
    let sql: Sql = action(&steps[3], &variables).unwrap();
    let mail: Mail = action(&steps[4], &variables).unwrap();
    assert!(stream.expect.events[0].matches(&json(r#"{"id":"1"}"#)));
    assert!(sql.error.unwrap().matches(&"23505".into()));
    assert_eq!(mail.address, "ada@example.com");
    assert!(mail.messages.unwrap().matches(&json(r#"[{"to":["ada@example.com"],"links":["x"]}]"#)));
}

#[test]
fn a_stub_still_works_after_json() {
    let (file, variables) = full();
    let stub = through_json(&file.stubs[0].resolve(&variables).unwrap());
    assert!(stub.request.unwrap().matches("POST", "https://pay.example.com/v1/charges?page=2"));

    let headers = HeaderMap::from_iter([("x-key".parse().unwrap(), "key".parse().unwrap())]);
    assert_eq!(stub.when.check(&headers, "/?page=2", &r#"{"amount":5}"#.into()), []);
    let wrong = stub.when.check(&HeaderMap::new(), "/?page=2&page=3", &r#"{"amount":500}"#.into());
    assert_eq!(
        Vec::from_iter(wrong.iter().map(|wrong| &wrong.path)),
        [r#"headers["x-key"]"#, "query.page", "$.amount"]
    );
    assert_eq!(wrong[2].span.to_string(), "t.yaml:18:38");

    let Responder::Respond(responses) = stub.responder else { panic!("not responses") };
    assert_eq!((responses[0].fail, responses[0].delay), (Some(Fault::Reset), Duration::from_millis(10)));
    assert_eq!(
        (responses[1].headers.len(), &responses[1].body),
        (2, &ResponseBody::Json(json(r#"{"to":"ada"}"#)))
    );
    assert!(
        matches!(&responses[4].body, ResponseBody::Events(events) if events[1].data == r#"{"done":true}"#)
    );

    let Responder::Llm(replies) = file.tests[0].stubs[0].resolve(&variables).unwrap().responder else {
        panic!("not llm")
    };
    assert_eq!(replies[0].tool_calls, [ToolCall { name: "find".into(), arguments: json(r#"{"q":"ada"}"#) }]);
}

#[test]
fn the_deepest_when_survives_json() {
    let depth = sandtest_spec::limits::WHEN_DEPTH - 1;
    let when = format!("{}1{}", "{ $len: 1, a: ".repeat(depth), " }".repeat(depth));
    let file =
        load_tests(&format!("stubs: [{{ name: a, respond: {{}}, when: {{ json: {when} }} }}]")).unwrap();
    let [[stub]] = through_json(&[[file.stubs[0].resolve(&Variables::new()).unwrap()]]);
    let body = format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    assert_eq!(stub.when.check(&HeaderMap::new(), "", &body.into()), []);
}

#[test]
fn a_stubs_file_is_a_list_with_or_without_its_key() {
    let config = load_config("").unwrap();
    for text in
        ["- { name: a, request: 'GET ${STUB_URL}/a', respond: {} }", "stubs:\n- { name: a, respond: {} }"]
    {
        let stubs = loader(&[("s.yaml", text.as_bytes())]).stubs(Path::new("s.yaml"), &config).unwrap();
        assert_eq!(stubs[0].name, "a");
    }
}

#[test]
fn a_file_for_including_may_use_its_includers_names() {
    let file = load_tests("setup:\n- request: GET /${theirs}\n- calls: theirs").unwrap();
    assert!(file.tests.is_empty());
}

#[test]
fn each_test_has_only_its_own_captures() {
    let test = |n| {
        format!(
            "- name: t{n}\n  steps: [{{ run: x, capture: {{ id{n}: $ }} }}, {{ run: x, stdin: '${{id{n}}}' }}]\n"
        )
    };
    let tests = format!("tests:\n{}", (0..2000).map(test).collect::<String>());
    assert_eq!(load_tests(&tests).unwrap().tests.len(), 2000);
    let errors = load_tests(&tests.replace("${id7}", "${id6}")).unwrap_err();
    assert_eq!(Vec::from_iter(errors.0.iter().map(|error| &error.message)), ["unknown variable `id6`"]);
}

#[test]
fn a_variables_value_is_never_read_as_a_template() {
    let request = request("body: ${a}${b}", &json(r#"{"a":"${b}","b":{"c":[1]}}"#)).unwrap();
    assert_eq!(request.body, Some(Body::Text(r#"${b}{"c":[1]}"#.into())));
}

#[test]
fn captures_take_one_value_or_say_why_not() {
    let body = json(r#"{"id":12345678901234567890123,"items":[{"n":1},{"n":2,"url":"/a?t=xyz"}]}"#);
    let headers = HeaderMap::from_iter([("location".parse().unwrap(), "/items/42".parse().unwrap())]);
    let cookies = [("sid".into(), "abc".into())];
    let full =
        CaptureInput { json: Some(&body), text: Some("code 77"), headers: Some(&headers), cookies: &cookies };
    let take = |capture: &str, input: &CaptureInput<'_>| -> Result<Value, Diagnostics> {
        let file = load_tests(&with_steps(&format!("- request: GET /\n  capture:\n    x: {capture}")))?;
        Ok(file.tests[0].steps[0].resolve(&mut crate::step::Bindings::new(Variables::new()))?.captures[0]
            .take(input)?)
    };
    for (capture, expected) in [
        ("$.id", "12345678901234567890123"),
        ("$.items[-1].n", "2"),
        ("$.items[?@.n == 1]", r#"{"n":1}"#),
        (r"{ path: $..url, regex: 't=(\w+)' }", r#""xyz""#),
        (r"{ header: LOCATION, regex: '(\d+)' }", r#""42""#),
        ("{ cookie: sid }", r#""abc""#),
        (r"{ regex: '(\d+)' }", r#""77""#),
    ] {
        assert_eq!(take(capture, &full).unwrap(), json(expected), "{capture}");
    }
    let wrong = ["$.name", "$..n", "{ header: ETag }", "{ cookie: other }", "{ regex: (z) }"];
    let empty = super::refusals(&["$.id", "{}"], |capture| take(capture, &CaptureInput::default()));
    insta::assert_snapshot!(super::refusals(&wrong, |capture| take(capture, &full)) + "\n\n" + &empty);
}
