//! Fresh stacks that are restored from a snapshot of the first one's processes.

mod kills;
mod refusals;
mod runtimes;

use std::collections::BTreeSet;

use crate::support::images::Fixture;
use crate::support::{Outcome, Project, Tester};

const FALLBACK: &str = "Starting each stack anew";

/// It runs `start`, and then for each request evaluates `response`. `boot` differs for each real start.
fn app(start: &str, response: &str) -> String {
    format!(
        "import ctypes, http.client, http.server, json, os, smtplib, socket, subprocess, threading, time\n\
         libc, boot = ctypes.CDLL(None), os.urandom(8).hex()\n{start}\n\
         class Handler(http.server.BaseHTTPRequestHandler):\n\
         \x20   def do_GET(self):\n\
         \x20       body = json.dumps({response}).encode()\n\
         \x20       self.send_response(200); self.end_headers(); self.wfile.write(body)\n\
         http.server.HTTPServer(('', 8080), Handler).serve_forever()\n"
    )
}

/// A project that runs `app`, and has `count` tests with the same `steps`.
///
/// Its start takes a second, which gives a snapshot a lifetime that even a busy machine's restores fit in.
fn project(tester: Tester, config: &str, app: &str, count: usize, steps: &str) -> Project {
    let config = format!(
        "tests.snapshot = true\n{config}\n[services.api]\nrun = 'sleep 1; exec python3 -IS app.py'\nport = 8080\n"
    );
    let tests: String =
        (0..count).map(|number| format!("- {{ name: t{number}, steps: [{steps}] }}\n")).collect();
    let tests = format!("tests:\n{tests}");
    Project::of(tester, &[("sandtest.toml", &config), ("app.py", app), ("tests/a.sandtest.yaml", &tests)])
}

fn test(project: &Project, options: &[&str]) -> Outcome {
    project.sandtest(&[&["-v", "test"], options].concat())
}

/// How many times the phase `name` has ended, by sandtest's own log.
fn phases(outcome: &Outcome, name: &str) -> usize {
    let is_end = |line: &&str| line.contains(&format!(" {name}: sandtest")) && line.contains(": close");
    outcome.stderr.lines().filter(is_end).count()
}

/// Asserts that the run passed, and that every stack after the first was restored.
#[track_caller]
fn assert_restored(outcome: Outcome) {
    let outcome = outcome.succeeds().never_says(FALLBACK);
    assert!(
        phases(&outcome, "start stack") == 1 && phases(&outcome, "restore stack") > 0,
        "{}",
        outcome.stderr
    );
}

#[test]
fn each_kind_of_state_comes_back_for_each_test() {
    for tester in Tester::both() {
        let project = project(
            tester,
            "",
            include_str!("state.py"),
            4,
            "{ request: GET /, expect: { json: { $len: 0 } } }",
        );
        project.write("removed", "");
        assert_restored(test(&project, &["--jobs=1"]));
    }
}

#[test]
fn resources_come_back_with_the_apps_connections_and_extra_workers_are_restored_too() {
    let start = "sql = subprocess.Popen(['psql', '-qAt'], stdin=-1, stdout=-1, text=True, bufsize=1)\n\
                 def query(text): print(text, file=sql.stdin); return sql.stdout.readline().strip()\n\
                 query('create temporary table own (n serial); create table marks (n serial); select 1;')\n\
                 cache = socket.create_connection(('localhost', 6379))\n\
                 def incr(): cache.sendall(b'INCR n\\r\\n'); return cache.recv(9).decode()[1]\n\
                 incr()";
    let insert = |table| format!("query('insert into {table} default values returning n;')");
    let app = app(start, &format!("{} + {} + incr()", insert("own"), insert("marks")));
    let steps =
        "{ request: GET /, expect: { json: '112', queries: 2 } }, { sql: table marks, expect: { count: 1 } }";
    let project = project(Tester::Ordinary, "[postgres]\n[valkey]", &app, 6, steps);
    assert_restored(test(&project, &["--jobs=3"]));
}

/// It downloads nothing where the host has Postgres, so it runs on the emulated arm64 machine too.
#[test]
fn postgres_comes_back_with_its_baseline() {
    let steps = "{ request: GET / }, { sql: insert into marks default values returning n, \
                 expect: { rows: [{ n: 1 }] } }";
    let project = project(Tester::Ordinary, "postgres.migrations = 'db'", &app("", "1"), 3, steps);
    project.write("db/1_marks.sql", "create table marks (n serial);");
    assert_restored(test(&project, &["--jobs=1"]));
}

#[test]
fn kept_connections_to_stubs_and_mail_go_on() {
    let start = "api = http.client.HTTPConnection('pay.example')\napi.auto_open = 0\napi.connect()\n\
                 def call(): api.request('GET', '/'); return api.getresponse().read().decode()\n\
                 call()\n\
                 mail = smtplib.SMTP(os.environ['SMTP_HOST'], int(os.environ['SMTP_PORT']), 'app')\nmail.ehlo()";
    let app = app(start, "[call(), mail.sendmail('a@example.com', 'b@example.com', 'Subject: hi')][0]");
    let steps = "{ request: GET /, expect: { json: paid } }, { calls: pay, expect: { count: 1 } }, \
                 { mail: b@example.com, expect: { count: 1 } }";
    let project =
        project(Tester::Caller, "network.stubs = 'stubs.yaml'\ntests.quiet = '50ms'", &app, 3, steps);
    project.write(
        "stubs.yaml",
        "stubs: [{ name: pay, request: GET http://pay.example/, respond: { body: paid } }]",
    );
    assert_restored(test(&project, &["--jobs=1"]));
}

#[test]
fn workers_that_are_never_idle_are_saved_as_they_run() {
    let start = "spins, replies = [0], [0]\n\
                 def spin():\n    while True: spins[0] += 1\n\
                 def poll():\n    cache = socket.create_connection(('localhost', 6379))\n    \
                 while True: cache.sendall(b'INCR n\\r\\n'); replies[0] += 1; assert int(cache.recv(99)[1:]) == replies[0]\n\
                 for work in spin, poll: threading.Thread(target=work).start()\n\
                 def advances(counter):\n    before = counter[0]\n    while counter[0] < before + 3: time.sleep(0.001)\n    return True";
    let app = app(start, "advances(spins) and advances(replies)");
    let project = project(Tester::Caller, "[valkey]", &app, 3, "{ request: GET /, expect: { json: true } }");
    // The connection always has a message that is not acknowledged, which is no reason to wait.
    assert_restored(
        test(&project, &["--jobs=1"]).never_says("on port 6379 that is opening, sending or closing"),
    );
}

/// X7 cannot be set at every stop, and each system call that a save makes clears SVE's registers.
#[cfg(target_arch = "aarch64")]
#[test]
fn a_process_that_computes_keeps_the_registers_that_system_calls_change() {
    let app = app(include_str!("registers.py"), "result()");
    let project = project(Tester::Caller, "", &app, 3, "{ request: GET /, expect: { json: 77 } }");
    assert_restored(test(&project, &["--jobs=1"]));
}

#[test]
fn a_service_that_listens_long_before_it_accepts_is_waited_for() {
    let app = app("", "1").replace(".serve_forever()", "; end = time.monotonic() + 2");
    let app = app.replace("http.server.HTTPServer(", "server = http.server.HTTPServer(")
        + "while time.monotonic() < end: pass\nserver.serve_forever()";
    assert_restored(test(&project(Tester::Caller, "", &app, 2, "request: GET /"), &["--jobs=1"]));
}

#[test]
fn root_of_an_image_can_still_change_owners() {
    let app = app("", "[os.chown('app.py', 7, 7), os.getuid()][1]");
    let project = project(Tester::Ordinary, "", &app, 3, "{ request: GET /, expect: { json: 0 } }");
    let image = Fixture::Python.in_layout(&project);
    assert_restored(test(&project, &["--jobs=1", "--image", &image]));
}

#[test]
fn each_round_has_its_own_snapshot_and_one_test_or_the_default_has_none() {
    let project =
        project(Tester::Caller, "", &app("", "boot"), 3, "{ request: GET /, expect: { status: 418 } }");
    let boots = |options: &[&str]| {
        let outcome =
            test(&project, &[&["--json", "--jobs=1"], options].concat()).exits(1).never_says(FALLBACK);
        let events =
            outcome.stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let finished = events.filter(|event| event["type"] == "test_finished");
        let bodies: BTreeSet<_> = finished.map(|event| event["observed"]["body"].to_string()).collect();
        (bodies.len(), phases(&outcome, "save stack"))
    };
    assert_eq!(boots(&["--repeat=2"]), (2, 2));
    assert_eq!(boots(&["t1"]), (1, 0));
    project.edit("sandtest.toml", "tests.snapshot = true", "");
    assert_eq!(boots(&[]), (3, 0));
}
