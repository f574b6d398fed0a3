//! `clock`, `fault` and `heal` steps. Most checks are in the fixture's test files.

use serde_json::json;

use super::language::{check_failures, fixture};
use crate::mcp::client::Client;
use crate::support::{Project, Tester};

#[test]
fn the_clock_and_faults_work_and_end_with_their_test_whatever_the_reset() {
    for (tester, reset) in Tester::both().into_iter().zip(["--reset=restart", "--reset=database"]) {
        fixture(tester, "outages")
            .sandtest(&["test", "--jobs=1", reset])
            .succeeds()
            .says("\n11 passed, 0 failed");
    }
}

/// It downloads nothing, so it also runs on the emulated arm64 machine.
#[test]
fn the_clock_moves_for_old_and_new_processes_and_their_deadlines() {
    let tests = r#"
        tests:
          - name: moved
            steps:
              - clock: 2040-02-29T12:00:00Z
              - { sql: "select current_date::text as day", expect: { rows: [{ day: 2040-02-29 }] } }
              - { run: "date -u +%F", expect: { stdout: "2040-02-29\n" } }
              - { run: python3 deadlines.py, expect: { stdout: "" } }"#;
    let project = Project::new(&[
        ("sandtest.toml", "[postgres]"),
        ("deadlines.py", include_str!("../../fixtures/outages/deadlines.py")),
        ("tests/a.sandtest.yaml", tests),
    ]);
    project.sandtest(&["test"]).succeeds().says("\n1 passed, 0 failed");
}

#[test]
fn a_step_that_cannot_have_its_effect_fails_with_the_cause() {
    let project = fixture(Tester::Caller, "outages");
    // A child that asks to be traced stands for a program under a debugger.
    let debugged = "import ctypes, os, time\nif os.fork() == 0:\n    ctypes.CDLL(None).ptrace(0, 0, 0, 0)\n    \
                    open('/tmp/ready', 'w')\ntime.sleep(999)";
    let on_socket = "import socket, time\nit = socket.socket(socket.AF_UNIX)\n\
                     it.connect('/run/postgresql/.s.PGSQL.5432')\nopen('/tmp/ready', 'w')\ntime.sleep(999)";
    let start = |name: &str, script| {
        project.write(name, script);
        format!("{{ run: 'python3 {name} >/dev/null 2>&1 & until [ -e /tmp/ready ]; do sleep 0.01; done' }}")
    };
    project.edit("sandtest.toml", "echo up;", "mkdir /tmp/lock || exit 5; echo up;");
    check_failures(
        &project,
        &[
            (
                &format!("{}, {{ clock: +1d }}", start("a.py", debugged)),
                "cannot follow it: a debugger traces it",
            ),
            (
                &format!("{}, {{ fault: postgres, down: true }}", start("b.py", on_socket)),
                ".s.PGSQL.5432, which a fault",
            ),
            ("{ clock: 2200-01-01T00:00:00Z }, { clock: +2y }", "the years 1980 to 2200"),
            ("{ fault: api, kill: true }, { fault: api, hang: true }", "`heal` it first"),
            ("{ fault: worker, kill: true }, { heal: worker }", "service `worker` exited with code 5"),
        ],
    );
}

#[test]
fn a_failure_shows_the_faults_and_the_clock() {
    let project = fixture(Tester::Caller, "outages");
    let steps = "{ clock: 2040-01-01T00:00:00Z }, { fault: valkey, down: true }, { request: GET /new, expect: { status: 503 } }";
    project.write("a.yaml", format!("tests: [{{ name: a, steps: [{steps}] }}]"));
    let outcome = project.sandtest(&["test", "a.yaml"]).exits(1);
    outcome.says("`valkey` is down, because of a `fault` step").says("moved, and shows 2040-01-01T00:0");
}

#[test]
fn mistakes_are_found_before_anything_starts() {
    for (step, message) in [
        ("clock: -1d", "neither an offset forward nor a time"),
        ("clock: 2031-01-01", "nor a time with its zone"),
        ("clock: +999y", "the years 1980 to 2200"),
        ("{ clock: +1d, within: 1s }", "takes no `within`"),
        ("fault: worker", "one of `latency`, `down`, `reset`, `hang` or `kill` is missing"),
        ("{ fault: workr, kill: true }", "did you mean `worker`?"),
        ("{ fault: worker, down: true }", "has no `port`"),
        ("{ fault: worker, kill: false }", "`heal: worker` ends a fault"),
        ("let: { a: { $jwt: { issuer: idp } } }", "unknown stub `idp`"),
    ] {
        let tests = format!("tests:\n- name: a\n  steps:\n  - {step}");
        super::project("services.worker.run = 'false'", &tests).sandtest(&["check"]).exits(2).says(message);
    }
}

#[test]
fn on_a_long_lived_stack_they_last_until_a_reset() {
    let project = Project::new(&[("sandtest.toml", "[valkey]\n[s3]\nbuckets = ['files']")]);
    let mut client = Client::new(&project);
    client.ok("stack_up", json!({}));
    let mut passes = |yaml: &str| {
        let outcome = client.ok("stack_step", json!({ "yaml": yaml }));
        assert_eq!(outcome["passed"], true, "{outcome}");
        outcome
    };
    passes("clock: 2040-01-01T00:00:00Z");
    assert_eq!(passes("let: { day: { $now: { format: date } } }")["captured"]["day"], "2040-01-01");
    passes("{ fault: valkey, down: true }");
    passes("{ fault: s3, down: true }");
    passes("{ run: valkey-cli ping, expect: { exit: 1 } }");
    passes("{ s3: files/a, body: hello }");
    passes("{ s3: files/, expect: { count: 1 } }");
    project.sandtest(&["reset"]).succeeds();
    passes("{ run: valkey-cli ping; date +%Y, expect: { stdout: { $regex: '^PONG\\n20[23]' } } }");
    project.sandtest(&["down"]).succeeds();
}
