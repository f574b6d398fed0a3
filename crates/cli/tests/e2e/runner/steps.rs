//! Every kind of step, passing and failing for the right reason.

use super::{fixture, project, steady, verdicts};

#[test]
fn every_kind_of_step_passes() {
    let outcome = fixture().sandtest(&["test", "--verify-reset", "passing"]).succeeds();
    assert_eq!(outcome.stdout.lines().last(), Some("25 passed, 0 failed"));
}

#[track_caller]
fn failures_of(kind: &str) {
    let project = fixture();
    let outcome = project.sandtest(&["test", "--jobs=1", &format!("failing/{kind}.sandtest.yaml")]).exits(1);
    steady(&project).bind(|| insta::assert_snapshot!(format!("failing_{kind}"), outcome.stdout));
}

#[test]
fn requests_fail() {
    failures_of("request");
}

#[test]
fn streams_fail() {
    failures_of("stream");
}

#[test]
fn sql_fails() {
    failures_of("sql");
}

#[test]
fn commands_fail() {
    failures_of("run");
}

#[test]
fn calls_and_mail_fail() {
    failures_of("outside");
}

#[test]
fn setup_fails() {
    failures_of("setup");
}

#[test]
fn a_service_that_exits_fails_the_running_test_and_is_started_again() {
    failures_of("service");
}

#[test]
fn a_refused_call_is_reported_though_the_test_passes_and_its_stub_can_be_pasted() {
    let project = fixture();
    let test = |status| {
        let call = "POST /call?url=http://search.example/find";
        format!("tests: [{{ name: t, steps: [{{ request: '{call}', expect: {{ status: {status} }} }}] }}]\n")
    };
    project.write("call.yaml", test(502));
    let outcome =
        project.sandtest(&["test", "call.yaml"]).succeeds().says("An outbound call got no response");
    let stub =
        outcome.stdout.split_once("paste this under `stubs`:\n").unwrap().1.split("\n\n").next().unwrap();
    project.write("call.yaml", format!("{}stubs:\n{stub}\n", test(200)));
    project.sandtest(&["test", "call.yaml"]).succeeds().never_says("got no response");
}

#[test]
fn a_failed_request_names_a_cookie_that_browsers_would_ignore() {
    let project = fixture();
    let login = "{ request: GET /say, query: { Set-Cookie: sid=1; SameSite=None } }";
    project.write(
        "t.yaml",
        format!(
            "tests: [{{ name: t, steps: [{login}, {{ request: GET /say, expect: {{ status: 204 }} }}] }}]"
        ),
    );
    let outcome = project.sandtest(&["test", "t.yaml"]).exits(1).says("at step 2");
    outcome.says(r#"the cookie "sid" was ignored, as browsers do: `SameSite=None` needs `Secure`"#);
}

#[test]
fn each_reset_mode_puts_back_what_it_says() {
    let project = fixture();
    for (mode, rows, requests) in [("none", 0, 2), ("database", 2, 2), ("restart", 2, 1)] {
        let step = |rows, requests| {
            format!(
                "[{{ sql: delete from items, expect: {{ count: {rows} }} }}, \
                  {{ request: 'GET /count?key={mode}', expect: {{ json: {{ count: {requests} }} }} }}]"
            )
        };
        let tests =
            format!("[{{ name: a, steps: {} }}, {{ name: b, steps: {} }}]", step(2, 1), step(rows, requests));
        project.write(format!("{mode}.yaml"), format!("reset: {mode}\ntests: {tests}\n"));
    }
    // The file without resets follows one that leaves no rows.
    project.sandtest(&["test", "database.yaml", "none.yaml", "restart.yaml"]).succeeds().says("6 passed");
}

#[test]
fn a_change_of_schema_is_undone_by_a_full_restore_that_is_explained() {
    let step = "steps: [{ sql: create table t () }]";
    let project = project(
        "[postgres]",
        &format!("reset: database\ntests: [{{ name: a, {step} }}, {{ name: b, {step} }}]"),
    );
    project.sandtest(&["test"]).succeeds().says("restored in full").says("the schema changed");
}

#[test]
fn sql_that_runs_out_of_time_is_stopped_and_is_not_an_expected_error() {
    let project = project(
        "[postgres]\n[tests]\nreset = 'none'",
        "tests:
          - name: hangs
            steps: [{ sql: 'select pg_advisory_lock(1), pg_sleep(600)', timeout: 1s, expect: { error: '57014' } }]
          - name: gets the lock
            steps: [{ sql: select pg_advisory_lock(1) }]",
    );
    let outcome = project.sandtest(&["test"]).exits(1).says("the SQL did not finish in 1s");
    assert_eq!(verdicts(&outcome), ["FAIL hangs", "pass gets the lock"]);
}

#[test]
fn verify_reset_stops_the_run_when_a_write_escapes_the_reset() {
    let project = project(
        "[postgres]\nmigrations = 'schema.sql'\n[tests]\nreset = 'database'",
        "tests:
          - name: hides
            steps:
              - sql: |
                  update t set n = 2;
                  do $$ begin execute format('copy (select where false) to %L',
                      '/sandtest/snapshots/written-' || 't'::regclass::oid); end $$
          - { name: next, steps: [{ sql: select 1 }] }",
    );
    project.write("schema.sql", "create table t as select 1 as n;");
    project.sandtest(&["test"]).succeeds();
    let outcome = project.sandtest(&["test", "--verify-reset"]).exits(3).says("public.t").says("1 not run");
    assert_eq!(verdicts(&outcome), ["pass hides"]);
}

#[test]
fn a_flood_fails_its_step_and_is_not_judged_by_a_part() {
    let project = project(
        "",
        "tests:
          - name: flood
            steps: [{ run: 'echo bad; yes | head -c 68000000', expect: { stdout: { $not: { $contains: bad } } } }]",
    );
    let outcome = project.sandtest(&["test"]).exits(1).says("stdout is larger than the limit of 64 MiB");
    assert!(outcome.stdout.lines().count() < 45, "{}", outcome.stdout);
}

#[test]
fn recording_without_a_replay_stub_says_so() {
    let project = project("", "tests: [{ name: a, steps: [{ run: 'true' }] }]");
    project.sandtest(&["test", "--record"]).succeeds().says("nothing was recorded");
}
