//! Outbound calls that get no response, from an app that swallows the error.

use super::{leaky, verdicts};
use crate::support::Tester;

#[test]
fn a_refusal_names_the_stubs_that_nearly_matched_and_a_part_that_the_request_lacks() {
    let tests = r#"
stubs:
  - { name: charge, request: POST http://pay.test/charges, when: { form: { amount: 5 } }, respond: {} }
  - { name: refund, request: POST http://pay.test/refunds, respond: { json: "${request.form.id}" } }
tests:
  - { name: a, steps: [{ run: "curl -d amount=6 pay.test/charges; curl -d a=1 pay.test/refunds" }] }"#;
    let outcome = super::project("", tests).sandtest(&["test"]).exits(1);
    let outcome = outcome.says("The stub `charge` did not match: form.amount: expected");
    let outcome = outcome.says("The stub `refund` did not match: it is for POST http://pay.test/refunds");
    outcome.says("its response uses `form.id`, which the request lacks");

    for (stub, message) in [
        ("respond: { body: 'id=${request.query.id}' }", "must be the whole `body`"),
        ("respond: { file: '${request.path}' }", "a request cannot choose a file"),
        ("respond: { json: '${request.jsno.id}' }", "did you mean `json`?"),
        ("llm: { text: '${request.body}' }", "known only in a stub's `respond`"),
        ("llm: { text: a, usage: { input: 1, cached: 2 } }", "`cached` is a part of `input`"),
        ("oidc: { issuer: login.test }", "is not an issuer's URL"),
    ] {
        let tests =
            format!("stubs: [{{ name: a, {stub} }}]\ntests: [{{ name: a, steps: [{{ run: 'true' }}] }}]");
        super::project("", &tests).sandtest(&["check"]).exits(2).says(message);
    }
}

#[test]
fn the_rule_decides_which_refused_calls_fail_a_test() {
    let tests =
        [("near", "request: GET /?call=pay.example/v2"), ("far", "request: GET /?call=metrics.example/")];
    for (config, expected) in [
        ("", ["FAIL near", "pass far"]),
        ("[tests]\nunstubbed = 'fail'", ["FAIL near", "FAIL far"]),
        ("[tests]\nunstubbed = 'report'", ["pass near", "pass far"]),
    ] {
        let project = leaky(Tester::Caller, config, &tests);
        let outcome = project.sandtest(&["test", "--jobs=1", "--junit", "junit.xml", "--html", "page.html"]);
        assert_eq!(verdicts(&outcome), expected, "{}", outcome.stdout);
        for report in [outcome.stdout, project.read("junit.xml"), project.read("page.html")] {
            assert!(
                report.contains("http://metrics.example/") && report.contains("pay.example/v2"),
                "{report}"
            );
        }
    }
}

#[test]
fn a_suite_follows_the_same_rule() {
    let config =
        "[tests]\nunstubbed = 'fail'\n[suites.calls]\nrun = 'curl -s $APP_URL/?call=metrics.example/'";
    let project = leaky(Tester::Caller, config, &[("other", "request: GET /")]);
    project.sandtest(&["test", "calls"]).exits(1).says("a call to metrics.example got no response");
}

#[test]
fn a_connection_that_was_opened_in_advance_is_no_refused_call() {
    let open = "import http.client as h; c = h.HTTPSConnection('shop.test'); c.connect()";
    let spare = format!("python3 -c \"{open}; c.sock.unwrap()\"");
    // This is how Node rejects a certificate.
    let dropped = format!("python3 -c \"{open}\"");
    let tests = format!(
        "stubs: [{{ name: page, request: GET https://shop.test/, respond: {{ body: Hello }} }}]\n\
         tests:\n\
         - {{ name: spare, steps: [run: {spare}, run: curl -f https://shop.test/] }}\n\
         - {{ name: dropped, steps: [run: {dropped}, run: curl -f https://shop.test/] }}\n\
         - {{ name: alone, steps: [run: {spare}] }}\n"
    );
    let project = crate::support::Project::new(&[("sandtest.toml", ""), ("tests/a.sandtest.yaml", &tests)]);
    let outcome = project.sandtest(&["test"]).exits(1).says("pass  spare");
    outcome.says("FAIL  dropped").says("FAIL  alone").says("does not trust");
}
