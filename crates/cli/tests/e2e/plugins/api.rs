//! The control API itself, as a shell script with curl uses it.

use std::process::Stdio;

use serde_json::Value;

use super::{fixture, outcomes};
use crate::support::{Outcome, Project, Run, Tester, wait_for};

/// `api METHOD PATH [BODY]` prints the response, and its status on the next line.
const CLIENT: &str = r#"
api() {
    curl -sS -w '\n%{http_code}\n' -X "$1" -H "Authorization: Bearer ${TOKEN:-$SANDTEST_TOKEN}" -d "${3-}" "$SANDTEST_URL/v1/$2"
}
"#;

fn run(project: &Project, script: &str) -> Outcome {
    project.sandtest(&["run", "--", "sh", "-ec", &format!("{CLIENT}{script}")]).succeeds()
}

#[test]
fn a_command_sets_stubs_reads_calls_and_gets_a_fresh_stack_at_the_same_addresses() {
    for tester in Tester::both() {
        let script = r#"
            api POST stubs '{"stubs": [{"name": "pay", "request": "POST https://api.pay.test/*", "respond": {"json": 1}}]}'
            echo "paid $(curl -sS $APP_URL/pay)"
            api GET calls
            curl -sS $APP_URL/visit > /dev/null
            psql -qc "insert into notes (title) values ('a')"
            echo "before $(curl -sS $APP_URL/visit) $(psql -Atc 'select count(*) from notes')"
            api POST reset
            echo "after $(curl -sS http://api:8080/visit) $(psql -Atc 'select count(*) from notes')"
            api POST steps '{"step": {"sql": "select 1 as n", "expect": {"rows": [{"n": 2}]}}}'
        "#;
        run(&fixture(tester, ""), script)
            .says("paid 1")
            .says(r#""json":{"amount":5},"stub":"pay""#)
            .says(r#"before {"memory": 2, "file": 2} 1"#)
            .says(r#"after {"memory": 1, "file": 1} 0"#)
            .says(r#"{"passed":false,"report":"#);
    }
}

#[test]
fn a_crash_between_two_cases_fails_the_run_and_neither_of_them() {
    let script = r#"
        for name in first second; do
            api POST cases/start "{\"name\": \"$name\"}"
            curl -sS $APP_URL/visit
            api POST cases/check '{"failed": false}'
            api POST cases/end "{\"name\": \"$name\", \"outcome\": \"passed\"}"
            curl -sS $APP_URL/crash
        done
        api POST check
    "#;
    let late = |case: &str| format!("after `{case}`, service `api` exited with code 7");
    for reset in ["restart", "database"] {
        let project =
            fixture(Tester::Caller, &format!("[tests]\nreset = '{reset}'\n[suites.sh]\nrun = 'sh -e a.sh'"));
        let outcome = run(&project, script).says(&late("first")).says(&late("second"));
        assert_eq!(outcome.stdout.matches(r#"{"problems":[],"report":""}"#).count(), 2, "{}", outcome.stdout);
        assert_eq!(outcome.stdout.matches("`, service").count(), 2, "{}", outcome.stdout);

        project.write("a.sh", format!("{CLIENT}{script}"));
        let outcome =
            project.sandtest(&["test", "--json"]).exits(1).says(&late("first")).says(&late("second"));
        assert_eq!(outcomes(&outcome), ["failed sh", "passed first", "passed second"]);
    }
}

#[test]
fn a_refused_call_fails_a_case_whose_teardown_only_waits() {
    let job = "until test -e /tmp/go; do sleep 0.01; done; sleep 1; curl -s https://api.pay.test/late; sleep infinity";
    let script = r#"
        api POST cases/start '{"name": "a"}'
        api POST stubs '{"stubs": [{"name": "pay", "request": "GET https://api.pay.test/other", "respond": {}}]}'
        api POST steps '{"step": {"run": "touch /tmp/go"}}'
        api POST cases/check '{"failed": false}'
        until api GET trace | grep -q api.pay.test/late; do sleep 0.01; done
        api POST cases/check '{"failed": false}'
    "#;
    let project = fixture(Tester::Caller, &format!("[services.job]\nrun = '{job}'"));
    run(&project, script).says(r#""problems":["a call to api.pay.test got no response"#);
}

#[test]
fn the_app_has_no_token_and_a_caller_gets_nothing_of_the_host() {
    let project = fixture(Tester::Caller, "");
    let outside = project.beside("private.txt");
    std::fs::write(&outside, "for nobody").unwrap();
    let outside = serde_json::json!(outside);
    let script = format!(
        r#"
        curl -sS $APP_URL/token; echo
        TOKEN=wrong api POST reset
        api POST stubs '{{"stubs": [{{"name": "a", "request": "GET /a", "respond": {{"file": {outside}}}}}]}}'
        api POST stubs '{{"stubs": [{{"name": "a", "replay": {outside}}}]}}'
        api POST steps '{{"step": {{"request": "PUT /", "file": {outside}}}}}'
        api POST steps '{{"step": {{"run": "echo", "env": {{"A": "${{host:HOME}}"}}}}}}'
        api POST steps '{{"step": {{"calls": "typo", "expect": {{"count": 0}}}}}}'
        api POST steps '{{"stpe": 1}}'
        api POST sessions '{{"version": 999, "pid": 1}}'
        api GET nothing
        "#
    );
    let outcome = run(&project, &script).says(r#"{"token": null}"#).never_says("for nobody");
    let statuses: Vec<_> = outcome.stdout.lines().filter(|line| line.len() == 3).collect();
    assert_eq!(
        statuses,
        ["401", "400", "400", "400", "400", "400", "400", "400", "404"],
        "{}",
        outcome.stdout
    );
    assert_eq!(outcome.stdout.matches("reads no file of the host").count(), 3, "{}", outcome.stdout);
    outcome.says("unknown field `stpe`").says("needs version 999 of the control API");
}

#[test]
fn serve_says_where_it_is_and_ends_with_its_input() {
    let project = fixture(Tester::Caller, "");
    let (input, keep_open) = std::io::pipe().unwrap();
    let server = project.command(&["serve"]).start_with(Stdio::from(input));
    let ready: Value = wait_for("its address", || serde_json::from_str(&server.stdout()).ok());
    let mut client = project.program("sh");
    client.args(["-ec", &format!("{CLIENT}api POST reset")]);
    client
        .env("SANDTEST_URL", ready["url"].as_str().unwrap())
        .env("SANDTEST_TOKEN", ready["token"].as_str().unwrap());
    client.run().says("open a session first");
    drop(keep_open);
    server.finish().succeeds();

    project.write("sandtest.toml", "[postgers]");
    let refusal: Value = serde_json::from_str(&project.sandtest(&["serve"]).exits(2).stdout).unwrap();
    assert!(refusal["error"].as_str().unwrap().contains("did you mean `postgres`?"), "{refusal}");
}

/// The document is public. A change to it must be an addition, with a new `VERSION`.
#[test]
fn the_openapi_document_is_one_that_sandtest_itself_accepts() {
    let project = Project::new(&[(
        "sandtest.toml",
        "tests.openapi = 'api.json'\nservices.api = { run = 'x', port = 80 }",
    )]);
    let document = project.sandtest(&["schema", "api"]).succeeds().stdout;
    project.write("api.json", &document);
    project.write("tests/a.sandtest.yaml", "tests: [{ name: a, steps: [run: 'true'] }]");
    project.sandtest(&["check"]).succeeds();
    let document: Value = serde_json::from_str(&document).unwrap();
    let fields = |(name, schema): (&String, &Value)| {
        let names = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
        format!("{name}: {}", names.cloned().collect::<Vec<_>>().join(" "))
    };
    let paths = document["paths"].as_object().unwrap().keys().cloned();
    let lines: Vec<_> =
        paths.chain(document["components"]["schemas"].as_object().unwrap().iter().map(fields)).collect();
    insta::assert_snapshot!("api", lines.join("\n"));
}

#[test]
fn picking_a_case_of_a_suite_without_a_plug_in_fails() {
    let project = Project::new(&[("sandtest.toml", "suites.plain.run = 'true'")]);
    project.sandtest(&["test", "plain::a"]).exits(1).says("the suite ran no case called `a`");
    project.sandtest(&["test", "other::a"]).exits(4);
}
