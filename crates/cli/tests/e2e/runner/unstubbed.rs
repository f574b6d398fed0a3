//! Outbound calls that get no response, from an app that swallows the error.

use super::{leaky, verdicts};
use crate::support::Tester;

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
