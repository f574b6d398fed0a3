//! What cannot be saved is named, and each test then gets a real start.

use super::{FALLBACK, app, phases, project, test};
use crate::support::{Project, Tester};

/// Every test passes only if it is the first that its stack has seen.
fn counting(config: &str, start: &str) -> Project {
    let app = app(&format!("seen = []\n{start}"), "seen.append(1) or len(seen)");
    project(Tester::Caller, config, &app, 2, "{ request: GET /, expect: { json: 1 } }")
}

#[track_caller]
fn assert_falls_back(project: &Project, words: &[&str]) {
    let outcome = test(project, &["--jobs=1"]).succeeds();
    let lines: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with(FALLBACK)).collect();
    assert!(
        matches!(lines[..], [line] if words.iter().all(|word| line.contains(word))),
        "{words:?}: {lines:?}"
    );
    assert_eq!((phases(&outcome, "start stack"), phases(&outcome, "restore stack")), (2, 0));
}

#[test]
fn state_of_a_process_that_is_not_saved() {
    const ALLOW_ALL: &str = "rule = (ctypes.c_uint32 * 2)(6, 0x7fff0000)\n\
                             assert libc.prctl(22, 2, (ctypes.c_uint64 * 2)(1, ctypes.addressof(rule))) == 0";
    const LANDLOCK: &str = "rules = libc.syscall(444, (ctypes.c_uint64 * 1)(1 << 11), 8, 0)\n\
                            assert libc.syscall(446, rules, 0) == 0; os.close(rules)";
    for (start, cause) in [
        (ALLOW_ALL, "has a seccomp filter of its own"),
        (LANDLOCK, "is confined by Landlock"),
        ("assert libc.mlock(ctypes.create_string_buffer(9), 1) == 0", "has locked memory"),
        (
            "os.mkfifo('/tmp/f'); os.open('/tmp/f', os.O_RDWR)",
            "holds /tmp/f, which is a device or a named pipe",
        ),
        (
            "import sqlite3; db = sqlite3.connect('/tmp/a.db'); db.execute('create table t (x)')",
            "SQLite database /tmp/a.db",
        ),
        ("os.fork() or os._exit(0)", "is ending"),
    ] {
        assert_falls_back(&counting("", start), &["`python3` (process ", cause]);
    }
}

#[test]
fn state_of_the_stack_that_is_not_saved() {
    assert_falls_back(&counting("", "libc.semget(0, 1, 0o600)"), &["System V semaphores"]);
    assert_falls_back(&counting("sandbox.cache = ['target']", ""), &["can write to folders of the host"]);
    let expiring = "subprocess.run(['valkey-cli', 'set', 'token', '1', 'ex', '20'], check=True)";
    assert_falls_back(&counting("[valkey]", expiring), &["data that expires"]);
    let project = counting("postgres.seed = 'seed.sql'", "");
    project.write(
        "seed.sql",
        "create table \"Tokens\" as select now() + interval '30 s' as \"valid until\", 'infinity'::timestamp",
    );
    assert_falls_back(&project, &["data that expires"]);

    let tls =
        "api = http.client.HTTPSConnection('pay.example'); api.request('GET', '/'); api.getresponse().read()";
    let project = counting("network.stubs = 'stubs.yaml'", tls);
    project.write(
        "stubs.yaml",
        "stubs: [{ name: pay, request: GET https://pay.example/, respond: { body: paid } }]",
    );
    assert_falls_back(&project, &["TLS", "pay.example"]);
}

#[test]
fn a_copy_that_fails_its_readiness_probe_is_not_used() {
    // The service is ready only the first time that it is asked.
    let project = counting("", "");
    let probe = "ready = { run = 'bash -c \": </dev/tcp/localhost/8080\" && mkdir /tmp/asked' }";
    project.edit("sandtest.toml", "port = 8080", &format!("port = 8080\ntimeout = '10s'\n{probe}"));
    assert_falls_back(&project, &["cannot be restored", "`api`"]);
}
