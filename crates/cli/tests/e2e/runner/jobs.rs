//! `--jobs`, and the number of stacks without it.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{events, named, of_type, project, tests_that_run};
use crate::support::{Project, Run, Tester, marker, processes_with, wait_until};

/// Every stack sees the project's folder `shared` at `/shared`.
const SHARED: &str = "[sandbox]\nmounts = ['shared:/shared']\n";

/// A command that leaves the file `name` in `/shared`, and ends once `count` tests have done so.
fn meet(name: &str, count: usize) -> String {
    format!("touch /shared/{name}; until [ $(ls /shared | wc -l) -ge {count} ]; do sleep 0.02; done")
}

fn sharing(tester: Tester, config: &str, tests: &str) -> Project {
    let config = format!("{SHARED}[tests]\ntimeout = '5m'\n{config}");
    Project::of(tester, &[("sandtest.toml", &config), ("tests/a.sandtest.yaml", tests), ("shared/.keep", "")])
}

#[test]
fn each_worker_has_its_own_stack_and_the_caches_are_built_once() {
    let config = "[[setup]]\nrun = 'cat /proc/sys/kernel/random/uuid > built'\ninputs = []\n\
                  [postgres]\nmigrations = 'schema.sql'";
    let test = |n| {
        format!(
            "- name: t{n}\n  steps:\n  - sql: insert into t values ({n})\n  - run: '{}'\n  \
             - {{ sql: select n from t, expect: {{ rows: [n: {n}] }} }}\n  \
             - run: cat built >> /shared/{n}; psql -Atc 'table migrated' >> /shared/{n}\n",
            meet(&format!("{n}"), 4)
        )
    };
    for tester in Tester::both() {
        let project = sharing(tester, config, &format!("tests:\n{}", (1..=4).map(test).collect::<String>()));
        project.write("schema.sql", "create table t (n int); create table migrated as select random()");
        let builds_seen = |options: &[&str]| {
            let outcome =
                project.sandtest(&[&["test", "--json", "--jobs", "4"], options].concat()).succeeds();
            let events = events(&outcome.says("all 4 stacks write to the same host folders"));
            let workers: BTreeSet<_> =
                of_type(&events, "test_finished").map(|test| test["worker"].to_string()).collect();
            assert_eq!(Vec::from_iter(workers), ["1", "2", "3", "4"]);
            let take = |n| {
                let build = project.read(format!("shared/{n}"));
                fs::remove_file(project.path().join(format!("shared/{n}"))).map(|()| build).unwrap()
            };
            (1..=4).map(take).collect::<BTreeSet<_>>()
        };
        let (first, again) = (builds_seen(&[]), builds_seen(&["--no-cache"]));
        assert!(first.len() == 1 && again.len() == 1 && first != again, "{first:?} {again:?}");
    }
}

#[test]
fn lines_name_their_files_and_failures_come_whole_and_in_order() {
    let later = format!("{}; until [ -e /shared/.go ]; do sleep 0.02; done; echo one; false", meet("a", 2));
    let sooner = format!("{}; echo two; false", meet("b", 2));
    let project = sharing(Tester::Caller, "", &tests_that_run([("later", later), ("sooner", sooner)]));
    let mut running = project.command(&["test", "-j2"]).start();
    running.wait_for_text("FAIL  tests/a.sandtest.yaml:3: sooner (");
    project.write("shared/.go", "");
    let report = running.finish().exits(1).stdout;
    let is_landmark = |line: &&str| line.starts_with("FAIL") || ["one", "two"].contains(&line.trim());
    assert_eq!(
        Vec::from_iter(report.lines().filter(is_landmark).map(str::trim)),
        ["FAIL later", "one", "FAIL sooner", "two"]
    );
}

#[test]
fn keep_spares_only_the_stack_that_failed_and_no_other_test_starts() {
    let fails = format!("{}; echo evidence > note; false", meet("a", 2));
    let outlasts = format!("{}; until [ -e /shared/.go ]; do sleep 0.02; done", meet("b", 2));
    let tests = tests_that_run([("outlasts", outlasts), ("fails", fails), ("never", "true".into())]);
    let project = sharing(Tester::Caller, "", &tests).with_own_home();
    let mut running = project.command(&["test", "--jobs", "2", "--keep", "--json"]).start();
    running.wait_for_text(r#""outcome":"failed""#);
    project.write("shared/.go", "");
    let outcome = running.finish();

    let left: Value = serde_json::from_str(&project.sandtest(&["ls", "--json"]).stdout).unwrap();
    let note = project.sandtest(&["exec", "--name", left[0]["name"].as_str().unwrap(), "--", "cat", "note"]);
    project.sandtest(&["down", "--all"]).succeeds();
    note.prints("evidence\n");
    assert_eq!(left.as_array().unwrap().len(), 1);
    outcome.exits(1).says(r#""passed":1,"failed":1,"skipped":0,"not_run":1"#);
}

#[test]
fn tests_without_a_reset_between_them_stay_on_one_stack() {
    let tests = tests_that_run([("writes", "echo x >> /tmp/n"), ("reads", "[ $(cat /tmp/n) = x ]")]);
    let project = project("[tests]\nreset = 'none'", &tests);
    project.write("tests/b.sandtest.yaml", tests_that_run([("reads too", "[ -e /tmp/n ]")]));
    project.sandtest(&["test", "--jobs", "4", "--shuffle", "1"]).succeeds().says("takes only 1 stack");
    // Each round needs a stack on which nothing has run.
    project.sandtest(&["test", "--jobs", "2", "--repeat", "3"]).succeeds().says("9 passed");
}

#[test]
fn zero_jobs_are_refused() {
    let project = project("", &tests_that_run([("a", "true"), ("b", "true")])).with_own_home();
    project.sandtest(&["test", "--jobs", "0"]).exits(2);
}

#[test]
fn a_fault_that_keeps_every_stack_from_starting_is_told_once() {
    let tests = tests_that_run([("a", "true"), ("b", "true")]);
    let broken =
        project("[services.api]\nrun = 'exit 7'\nport = 1", &tests).sandtest(&["test", "-j2"]).exits(3);
    assert_eq!(broken.stderr.matches("exited with code 7").count(), 1, "{}", broken.stderr);
}

#[test]
fn a_reader_that_pauses_holds_up_no_test() {
    // The first failure alone is more than a pipe holds.
    let name = "n".repeat(100_000);
    let tests = tests_that_run([(name.as_str(), "false"), ("second", "touch /shared/ran")]);
    let project = sharing(Tester::Caller, "", &tests);
    let mut child = project.command(&["test", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the second test", || project.path().join("shared/ran").exists());
    let mut report = String::new();
    child.stdout.take().unwrap().read_to_string(&mut report).unwrap();
    assert!(report.contains(r#""passed":1,"failed":1"#) && child.wait().unwrap().code() == Some(1));
}

/// Runs the tests once, and then rewrites how long each is remembered to have taken.
fn remember(project: &Project, milliseconds: &[u32]) -> PathBuf {
    project.sandtest(&["test", "--jobs", "1"]).succeeds();
    let mut files = walkdir::WalkDir::new(project.home()).into_iter().flatten();
    let file = files.find(|entry| entry.file_name() == "timings.json").unwrap().into_path();
    let mut stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let times = stored["test_ms"].as_object_mut().unwrap();
    assert_eq!(times.len(), milliseconds.len());
    times.values_mut().zip(milliseconds).for_each(|(time, wanted)| *time = json!(wanted));
    fs::write(&file, stored.to_string()).unwrap();
    file
}

#[test]
fn several_stacks_take_the_longest_test_first_and_one_keeps_to_the_files_order() {
    let project = project("", &tests_that_run(["a", "b", "c"].map(|name| (name, "true")))).with_own_home();
    let started =
        |jobs| named(&events(&project.sandtest(&["test", "--json", "-j", jobs]).succeeds()), "test_started");
    remember(&project, &[1, 2, 900]);
    assert_eq!(started("1"), ["a", "b", "c"]);
    let file = remember(&project, &[1, 2, 900]);
    // Two workers take their first tests side by side, so either may be reported first.
    assert_ne!(started("2")[0], "a");

    for damaged in ["", "{", r#"{"format":2,"test_ms":[]}"#] {
        fs::write(&file, damaged).unwrap();
        project.sandtest(&["test", "-j2"]).succeeds().never_says("warning");
        assert!(fs::read_to_string(&file).unwrap().starts_with(r#"{"format":1,"#));
    }
}

#[test]
fn by_default_only_a_long_run_gets_more_stacks_and_ctrl_c_removes_them() {
    let project = project("[tests]\ntimeout = '9m'", &tests_that_run([("first", "true"), ("next", "true")]));
    let project = project.with_own_home();
    project.sandtest(&["test", "--json"]).succeeds().never_says("worker_added");
    remember(&project, &[500_000, 500_000]);
    let marker = marker();
    project.write(
        "tests/a.sandtest.yaml",
        tests_that_run([("first", format!("sleep {marker}")), ("next", "true".into())]),
    );
    let mut running = project.command(&["test", "--json"]).start();
    running.wait_for_text(r#""outcome":"passed""#);
    running.signal(Signal::INT);
    let events = events(&running.finish().exits(130).says("Starting 1 more stack"));
    assert_eq!(named(&events, "test_started"), ["first", "next"]);
    assert_eq!(of_type(&events, "test_finished").next().unwrap()["worker"], 2);
    assert!(processes_with(&marker).is_empty());
}
