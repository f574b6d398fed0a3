//! Getting to know an app: `describe`, `request --as` and `request --save`, and what a failure then says.

use serde_json::json;

use super::Site;
use crate::support::Tester;

const FILE: &str = "tests/a.sandtest.yaml";

fn shop(tester: Tester) -> Site {
    let site = Site::of(tester, "services.api = { run = 'exec python3 shop.py', port = 8080 }");
    site.write("shop.py", include_str!("shop.py"));
    site
}

#[test]
fn each_user_keeps_their_cookies_and_a_saved_request_passes_on_a_fresh_stack() {
    for tester in Tester::both() {
        let site = shop(tester);
        site.outcome(&["up"]).succeeds().says("hot reload may miss your edits");
        for (user, name) in [("ada", "Ada ${x}: \"1\""), ("bob", "Bob")] {
            site.ok(&[
                "request",
                "POST",
                "/login",
                "--as",
                user,
                "--json",
                &json!({ "name": name }).to_string(),
            ]);
        }
        assert_eq!(site.json(&["request", "GET", "/users/7", "--as", "bob"])["name"], "Bob");
        site.outcome(&["request", "GET", "/users/7"]).succeeds().says("401 Unauthorized");

        let save = ["request", "GET", "/users/7", "--as", "ada", "--save", FILE];
        site.outcome(&save).succeeds().says(&format!("sandtest test {FILE}:2"));
        site.outcome(&save).succeeds().says("Saved `GET /users/7 gives 200 (2)`");
        assert!(
            site.read(FILE).contains("key: { $type: uuid }, seen: { $type: datetime }"),
            "{}",
            site.read(FILE)
        );
        site.outcome(&["test"]).succeeds().says("2 passed");
        site.write("shop.py", &site.read("shop.py").replace(r#""name": name"#, r#""name": "x""#));
        site.outcome(&["test"]).exits(1).says("2 failed");
    }
}

#[test]
fn a_file_that_cannot_take_a_test_is_left_alone_and_nothing_is_sent() {
    let site = shop(Tester::Caller);
    site.ok(&["up"]);
    for (text, message) in [
        ("tests: [{ name: a, steps: [request: GET /] }]", "are not a list of `- ` lines"),
        ("tests:\n  - name: a\n    stepz: []", "stepz"),
        ("tests: [", "a.sandtest.yaml:1"),
    ] {
        site.write(FILE, text);
        site.outcome(&["request", "GET", "/broken", "--save", FILE]).exits(2).says(message);
        assert_eq!(site.read(FILE), text);
    }
    assert!(!site.ok(&["logs"]).contains("/broken"));
}

#[test]
fn a_fault_is_never_expected_and_equal_failures_are_shown_once() {
    let site = shop(Tester::Caller);
    site.ok(&["up"]);
    for path in ["/broken", "/busy"] {
        site.outcome(&["request", "GET", path, "--save", FILE]).succeeds().says("so it fails for now");
    }
    let outcome = site.outcome(&["test"]).exits(1).never_says("expect:").never_says("in the same way");
    outcome.says("help: `api` logged: KeyError: 'price'").says("limits its rate of requests");

    let tests = "[{ name: one, steps: [run: 'true'] }, { name: two, steps: [run: 'true'] }]";
    site.write(FILE, &format!("setup: [request: GET /broken]\ntests: {tests}"));
    let outcome = site.outcome(&["test"]).exits(1).says("FAIL one\nFAIL two\nThese 2 fail in the same way");
    assert_eq!(outcome.stdout.matches("expected 2xx, got 500").count(), 1);
}

#[test]
fn without_a_document_routes_come_from_the_tests_and_from_requests() {
    let site = shop(Tester::Caller);
    let steps =
        "[{ request: POST /login, json: { name: Ada } }, { request: GET /gone, expect: { status: 404 } }]";
    let stubs = "stubs: [{ name: pay, request: POST https://pay.test/, respond: { status: 200 } }]";
    site.write(
        FILE,
        &format!(
            "defaults: {{ headers: {{ X-Api-Key: k }} }}\n{stubs}\ntests: [{{ name: a, steps: {steps} }}]"
        ),
    );
    let expected = "Services:\n  api on port 8080\n\
                    Auth:\n  tests send X-Api-Key: k\n  tests log in with POST /login {\"name\":\"Ada\"}\n\
                    Routes:\n  POST /login  {\"name\":\"Ada\"}\n\
                    Stubs:\n  pay (in tests)\n\
                    Tests:\n  tests/a.sandtest.yaml (1 test)\n";
    assert_eq!(site.ok(&["describe"]), expected);
    assert!(site.listed().is_empty());

    site.ok(&["up"]);
    site.ok(&["request", "GET", "/users/7"]);
    site.ok(&["request", "GET", "/nothing"]);
    site.write(FILE, "tests: 1");
    let described = site.json(&["describe", "--json"]);
    assert_eq!(described["routes"], json!([{ "route": "GET /users/{id}" }]));
    assert!(described["notes"][0].as_str().unwrap().starts_with("the tests are left out: "), "{described}");
}
