//! What a test run needs from a stack: exact logs, each kind of reset, and warnings.

use rustix::process::Signal;

use super::{SERVER, Site, WEB, is_running, marker, wait_until};
use crate::support::Tester;

const FILE: &str = "tests/a.sandtest.yaml";

fn one_step(step: &str) -> String {
    format!("tests:\n  - name: only\n    steps:\n      - {step}\n")
}

#[test]
fn a_run_by_name_holds_up_no_other_use_of_the_stack() {
    let (site, nap) = (Site::new(""), marker());
    site.write(FILE, &one_step(&format!("{{ run: sleep {nap}, timeout: 10m }}"))).ok(&["up"]);
    let first = site.spawn(&["test", "--name"]);
    wait_until("the first run's step", || is_running(&nap));

    site.write(FILE, &one_step("run: 'true'")).ok(&["test", "--name"]);
    site.ok(&["restart"]);
    assert!(is_running(&nap));
    first.signal(Signal::KILL);
    wait_until("the killed run's step to end", || !is_running(&nap));
}

#[test]
fn a_step_gets_the_last_line_before_its_answer_behind_any_flood() {
    let site = Site::new(WEB);
    let tests = (0..10).map(|n| format!("  - {{ name: t{n}, steps: [request: GET /flood/{n}] }}\n"));
    site.write("server.py", SERVER).write(FILE, &format!("tests:\n{}", tests.collect::<String>()));
    let events = site.outcome(&["test", "--json"]).exits(1).stdout;
    let failures: Vec<_> = events.lines().filter(|event| event.contains("asked for")).collect();
    assert_eq!(failures.len(), 10);
    for (n, failure) in failures.iter().enumerate() {
        assert_eq!(failure.matches("asked for").count(), 1, "{failure}");
        assert!(failure.contains(&format!("asked for /flood/{n}")), "{failure}");
    }
}

#[test]
fn calls_too_large_for_one_message_still_cross_the_keepers_socket() {
    // JSON takes six bytes for each of these, which makes 72 MB.
    let sender = "import os, urllib.request as r\nfor _ in range(4): r.urlopen(os.environ['STUB_URL'], b'\\1' * 3_000_000)";
    let tests = "stubs: [{ name: sink, request: POST /, respond: { status: 200 } }]\n\
        tests: [{ name: only, steps: [run: python3 -E send.py, { calls: sink, timeout: 5m, expect: { count: 4 } }] }]";
    let site = Site::new("");
    site.write("send.py", sender).write(FILE, tests).outcome(&["test", "--keep"]).succeeds().says("1 passed");
}

#[test]
fn each_mode_of_reset_puts_back_what_it_says() {
    let site = Site::sharing_caches(
        Tester::Caller,
        "[postgres]\nmigrations = 'schema.sql'\n\
         [services.a]\nrun = 'echo x >> /tmp/starts; echo up; sleep 600'\nready = { log = 'up' }",
    );
    site.write("schema.sql", "create table t (n int)");
    for (mode, rows, files) in [("none", 1, 2), ("database", 0, 2), ("restart", 0, 0)] {
        let tests = format!(
            "reset: {mode}\ntests:\n\
             - {{ name: writes, steps: [sql: insert into t values (1), run: touch /tmp/mark mark] }}\n\
             - name: looks\n  steps:\n  \
               - {{ sql: table t, expect: {{ count: {rows} }} }}\n  \
               - {{ run: 'ls /tmp/mark mark | wc -l; cat /tmp/starts', expect: {{ stdout: \"{files}\\nx\\n\" }} }}\n"
        );
        site.write(FILE, &tests)
            .outcome(&["test"])
            .succeeds()
            .says("2 passed")
            .says("the app never connected");
    }
}
