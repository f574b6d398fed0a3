//! `--html`, as a browser shows it.

mod browser;

use std::collections::BTreeSet;

use serde_json::json;

use self::browser::Browser;
use super::{events, project};
use crate::support::Project;

const MARKUP: &str =
    r#""'></pre></title></script><img src=x onerror=alert(1)><script>alert(1)</script>&amp;"#;

const CONFIG: &str = r#"
[postgres]
migrations = "schema.sql"

[services.api]
run = ["python3", "server.py"]
port = 8080
"#;

const TESTS: &str = r#"vars: { markup: MARKUP }
tests:
  - name: passes
    steps:
      - request: GET /say?log=first+line
      - run: psql -c "insert into items (owner, name) values ('ada', 'card')"
  - name: later
    skip: MARKUP
    steps: [{ run: "true" }]
  - name: MARKUP
    steps:
      - request: GET /echo?log=before
      - request: GET /say
        query: { body: "\e[2J\u202e${markup}", log: "${markup}", X-Odd: "${markup}" }
        expect: { body: clean }
  - name: calls out
    steps:
      - request: POST /call?url=http://api.example.com/charge
"#;

/// The project, and the names of the workers that had a test.
fn reported() -> (Project, BTreeSet<String>) {
    let project = super::fixture();
    project.write("sandtest.toml", CONFIG);
    project.write("tests/a.sandtest.yaml", TESTS.replace("MARKUP", &json!(MARKUP).to_string()));
    let run = project.sandtest(&["test", "--jobs", "2", "--json", "--html", "out/page.html"]).exits(1);
    let starts = events(&run).into_iter().filter(|event| event["type"] == "test_started");
    (project, starts.map(|start| format!("Worker {}", start["worker"])).collect())
}

/// One browser and one run serve all of these, since both are slow to start.
#[test]
#[ignore = "tier: browser"]
fn the_page_tells_the_run_to_any_reader() {
    let (project, workers) = reported();
    let Some(mut page) = Browser::open(&project, "out/page.html") else { return };
    failures_come_first(&mut page);
    assert_eq!(page.texts(".lane[role=group] > span"), Vec::from_iter(workers));
    the_keyboard_reaches_each_steps_trace(&mut page);
    page.eval("$$('details').forEach(it => it.open = true)");
    the_apps_text_is_text(&mut page);

    for (scheme, is_dark) in [("light", false), ("dark", true)] {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        page.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        assert_eq!(page.eval(include_str!("contrast.js")), json!({ "is_dark": is_dark, "faint": [] }));
    }
    page.resize(380);
    assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);

    page.call("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    page.call("Page.reload", json!({}));
    page.wait_until("$('#filter')?.hidden && $$('#others .step').length == 2");

    for event in &page.events {
        let url = event["params"]["request"]["url"].as_str();
        assert!(url.is_none_or(|url| url.ends_with("/page.html") || url.starts_with("data:")), "{url:?}");
        assert!(
            !["Log.entryAdded", "Runtime.exceptionThrown"].iter().any(|it| event["method"] == *it),
            "{event}"
        );
    }
}

fn failures_come_first(page: &mut Browser) {
    assert_eq!(page.texts("h1"), ["2 of 3 tests failed"]);
    assert_eq!(
        page.eval("$$('.test .mark').map(it => it.ariaLabel)"),
        json!(["failed", "failed", "passed", "skipped"])
    );
    let failures = page.texts("#failures .problem > p:first-child, #failures .panels pre").concat();
    assert!(
        failures.contains("status: expected 2xx, got 502") && failures.contains("api.example.com"),
        "{failures}"
    );
    assert_eq!(
        page.eval("$$('.lane a').map(it => it.className).sort()"),
        json!(["failed", "failed", "passed"])
    );
}

fn the_keyboard_reaches_each_steps_trace(page: &mut Browser) {
    page.press("/ p a s s e s");
    assert_eq!(page.texts(".test > * > .name"), ["passes"]);
    assert_eq!(page.texts(".log"), [""; 0]);
    assert_eq!(page.eval("$$('#others .step').length"), 0, "folded steps should cost the browser nothing");
    page.press("Enter Enter");
    page.wait_until("$$('#others .step').length == 2");
    page.press("Tab Enter");
    assert_eq!(page.texts(".log"), ["apifirst line"]);
    page.press("Tab Tab Enter");
    assert!(page.texts(".statement").concat().contains("insert into items"));
    assert!(page.texts(".row").concat().contains(r#"name "card""#));

    page.press("Escape j");
    assert_eq!(page.eval("document.activeElement.querySelector('.name').textContent"), "later");
    page.eval("$$('#failures .test').forEach(it => it.open = false); $('.lane:has(a + a) a').focus()");
    page.press("ArrowRight");
    let target = page.eval("document.activeElement.previousSibling && document.activeElement.hash");
    page.press("Enter");
    page.wait_until(&format!("document.activeElement.parentNode == $({target}) && $({target}).open"));
}

fn the_apps_text_is_text(page: &mut Browser) {
    assert_eq!(page.eval("[$$('img').length, $$('script').length]"), json!([0, 1]));
    for place in [".name", ".remark", ".log", ".headers pre", ".block"] {
        assert!(page.texts(place).concat().contains(MARKUP), "{place}");
    }
    assert!(page.texts(".block").concat().contains(r"\u{1b}[2J\u{202e}"));
}

#[test]
#[ignore = "tier: browser"]
fn thousands_of_tests_are_laid_out_only_as_they_come_into_sight() {
    let project =
        Project::new(&[("sandtest.toml", "suites.many = { run = 'cp all.xml out.xml', junit = 'out.xml' }")]);
    let cases: String = (1..=5000).map(|number| format!("<testcase name='case {number}.'/>")).collect();
    project.write("all.xml", format!("<testsuite>{cases}</testsuite>"));
    project.sandtest(&["test", "--html", "page.html"]).succeeds();
    let Some(mut page) = Browser::open(&project, "page.html") else { return };
    assert_eq!(page.eval("[$$('.test').length, $$('.lane a').length]"), json!([5000, 1]));
    let laid_out =
        page.eval("$$('.test').filter(it => it.checkVisibility({ contentVisibilityAuto: true })).length");
    assert!(laid_out.as_u64().unwrap() < 500, "{laid_out}");
    page.press("/ 4 9 9 9 .");
    assert_eq!(page.texts(".name"), ["case 4999."]);
}

#[test]
fn a_run_that_cannot_start_replaces_an_old_page_and_says_why() {
    let project =
        project("[[setup]]\nrun = 'echo \"<b>no</b>\"; exit 7'", "tests: [{ name: a, steps: [{ run: x }] }]");
    project.sandtest(&["test", "--html", "page.html", "no such test"]).exits(4);
    assert!(!project.read("page.html").contains("&lt;b&gt;no"));
    project.sandtest(&["test", "--html", "page.html"]).exits(3);
    let page = project.read("page.html");
    assert!(page.contains("The run broke off") && page.contains("| &lt;b&gt;no&lt;/b&gt;"), "{page}");

    project.sandtest(&["test", "--html", "tests"]).exits(2).says("cannot write tests");
    project.sandtest(&["test", "--html", "a", "--junit", "./a"]).exits(2).says("the same file");
    project.sandtest(&["test", "--html", "a", "--list"]).exits(2);
}
