//! Starting a stack: the project, variables, services and their readiness.

use std::collections::BTreeMap;

use rustix::process::Signal;

use super::{SERVER, Site, is_running, marker, wait_until};
use crate::support::Run;

#[test]
fn later_variables_win_and_values_are_passed_as_typed() {
    let site = Site::new(
        r#"
        [env]
        SHARED = "env"
        OWN = "env"
        SMTP_PORT = "1"
        CALLER = "${host:FROM_CALLER} ${host:UNSET_ONE:-fallback}"
        [services.a]
        run = "env > /tmp/new; mv /tmp/new /tmp/env; exec sleep 600"
        port = 8080
        ready = { run = "test -e /tmp/env" }
        env_file = "a.env"
        env = { OWN = "False '$x' ${PORT} ${SHARED}" }
        "#,
    );
    site.write("a.env", "\u{feff}FILE=file\r\nSHARED=file\r\nAPP_URL=file\r\nPORT=1\r\n");
    let mut command = site.command(&["run", "--", "cat", "/tmp/env"]);
    let text = command.env("FROM_CALLER", "asked").env("NOT_ASKED", "x").run().succeeds().stdout;
    let env: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
    let names = ["FILE", "APP_URL", "PORT", "SMTP_PORT", "SHARED", "OWN", "CALLER", "TZ"];
    let values =
        ["file", "http://localhost:8080", "8080", "1", "env", "False '$x' 8080 env", "asked fallback", "UTC"];
    assert_eq!(names.map(|name| env.get(name).copied()), values.map(Some));
    assert!(!env.contains_key("NOT_ASKED") && !env.contains_key("FROM_CALLER"));
}

#[test]
fn a_missing_host_variable_or_file_is_named_before_anything_runs() {
    let step = "[[setup]]\nrun = 'true'\n";
    for (rest, problem) in [
        ("[env]\nA = '${host:NOT_SET_ANYWHERE}'", "sandtest.toml:4:"),
        ("[services.a]\nrun = 'true'\nenv_file = 'absent.env'", "sandtest.toml:5:12"),
        ("[sandbox]\nmounts = ['absent:/data']", "cannot mount"),
        ("[postgres]\nmigrations = 'absent'", "sandtest.toml:4:14"),
        ("[sandbox]\nroot = '/'", "holds your home folder"),
    ] {
        let said = Site::new(&format!("{step}{rest}")).fails(2, &["up"]);
        assert!(said.contains(problem) && !said.contains("Set-up"), "{said}");
    }
}

#[test]
fn services_start_in_order_once_each_kind_of_fact_holds() {
    let site = Site::new(
        r#"
        [services.last]
        run = "test -e /tmp/ran && touch /tmp/last && echo up && exec sleep 600"
        ready = { log = "^up$" }
        after = ["ran"]
        [services.ran]
        run = """python3 -E -c 'import socket; socket.create_connection(("::1", 7000))' && touch /tmp/ran && exec sleep 600"""
        ready = { run = "test -e /tmp/ran" }
        after = ["six"]
        [services.six]
        run = "exec python3 -E -m http.server 7000 --bind ::1"
        port = 7000
        [services.web]
        run = "exec python3 -Eu server.py"
        port = 8080
        ready = "/third-time"
        [services.python]
        run = ["python3", "-S", "-c", "print('not flushed'); __import__('time').sleep(600)"]
        ready = { log = "not flushed" }
        "#,
    );
    site.write("server.py", SERVER);
    assert_eq!(site.sh("test -e /tmp/last; cat /tmp/asked"), "localhost:8080\n".repeat(3));
}

#[test]
fn a_service_that_exits_fails_the_start_at_once_with_its_code_and_output() {
    let site = Site::new(
        "[services.slow]\nrun = 'sleep 600'\nport = 1\ntimeout = '10m'\n\
         [services.api]\nrun = 'seq 100; cat .env; exit 3'\nport = 8080\ntimeout = '10m'",
    );
    site.write(".env", "SECRET=1");
    let said = site.fails(3, &["up"]);
    for part in [
        "service `api` exited with code 3",
        "| 100\n",
        ".env: No such file",
        "Hidden from the sandbox: .env.",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
    assert!(!said.contains("| 1\n"));
    assert_eq!(site.listed().len(), 0);

    site.write("sandtest.toml", "[services.api]\nrun = ['no-such-program']");
    let said = site.fails(3, &["up"]);
    assert!(said.contains("service `api` could not start") && said.contains("no-such-program"), "{said}");
}

#[test]
fn a_service_that_never_gets_ready_says_what_was_probed_and_what_listens() {
    // The first service makes sure that something listens by the time the second is probed.
    let config = |probe: &str| {
        format!(
            "[services.web]\nrun = 'exec python3 -Eu server.py'\nport = 8000\n\
             [services.api]\nrun = 'echo hello; sleep 600'\nafter = ['web']\ntimeout = '500ms'\n{probe}"
        )
    };
    for (probe, seen) in [
        ("port = 8080\nready = '/healthz'", "Probed GET http://localhost:8080/healthz: "),
        ("ready = { log = 'never' }", "Probed its output for `never`: no line matched"),
        ("ready = { run = 'exit 4' }", "Probed `exit 4`: it exited with code 4"),
    ] {
        let site = Site::new(&config(probe));
        let said = site.write("server.py", SERVER).fails(3, &["up"]);
        for part in
            ["`api` was not ready within its `timeout` of 500ms", seen, "in the sandbox: 8000\n", "| hello"]
        {
            assert!(said.contains(part), "{part} is not in {said}");
        }
    }
}

#[test]
fn two_stacks_use_the_same_ports_at_once() {
    let config = "[services.web]\nrun = 'exec python3 -Eu server.py'\nport = 8080";
    let sites = ["one", "two"].map(|text| {
        let site = Site::new(config);
        site.write("server.py", SERVER).write("text", text).ok(&["up"]);
        site
    });
    assert_eq!(sites.each_ref().map(|site| site.get("/text")), ["one", "two"]);
}

#[test]
fn nothing_is_left_however_a_run_ends_and_whatever_a_service_does() {
    for ending in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let nap = marker();
        let site = Site::new(&format!(
            "[services.rude]\nready = {{ log = 'up' }}\n\
             run = \"trap '' TERM INT; (setsid sleep {nap} &); echo x > new; echo x >> kept; echo up; sleep {nap}\""
        ));
        site.write("kept", "as it was");
        let mut run = site.spawn(&["run", "--", "sh", "-c", "echo started; cat"]);
        run.wait_for_text("started");
        wait_until("the service's children", || is_running(&nap));
        match ending {
            Some(ending) => run.signal(ending),
            None => drop(run.child.stdin.take()),
        }
        run.finish();
        wait_until("every process to end", || !is_running(&nap));

        assert_eq!((site.read("kept").as_str(), site.path().read_dir().unwrap().count()), ("as it was", 2));
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(site.home().to_str().unwrap()));
    }
}

#[test]
fn the_project_is_the_work_tree_without_its_untracked_dotenv_files() {
    let site = Site::new("");
    site.write("api/sandtest.toml", "\u{feff}[env]\r\nWHO = 'api'\r\n").write("api/src/x", "");
    site.write("top", "").write(".env", "").write(".env.test", "").write("api/.env.local", "");
    for args in [&["init", "-q"][..], &["add", ".env.test"]] {
        assert!(
            std::process::Command::new("git").args(args).current_dir(site.path()).status().unwrap().success()
        );
    }
    let script = "echo $WHO; basename \"$PWD\"; cd /workspace; ls -A . api | grep -E 'env|top'";
    assert_eq!(site.ok(&["-C", "api/src", "run", "--", "sh", "-c", script]), "api\nsrc\n.env.test\ntop\n");
}
