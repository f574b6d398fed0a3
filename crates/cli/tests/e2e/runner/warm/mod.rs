//! `test --warm`, and the same for MCP's `stack_test`.

mod edits;
mod frameworks;
mod preload;

use std::ops::Deref;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{events, of_type, tests_that_run};
use crate::mcp::client::Client;
use crate::support::{Outcome, Project, Run, Tester, marker, processes_with, repository, wait_until};

/// A project whose warm stack ends with it.
struct Warmed(Project);

impl Deref for Warmed {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Drop for Warmed {
    fn drop(&mut self) {
        self.sandtest(&["down"]);
    }
}

/// An app with three libraries, whose responses show all that it has seen.
struct Shop {
    project: Warmed,
    /// The value of a variable that it takes from the host.
    region: String,
}

/// The results of a run of [`Shop`]'s tests.
struct Results {
    outcome: Outcome,
    events: Vec<Value>,
}

impl Shop {
    fn new(tester: Tester, preload: bool) -> Self {
        let project = Warmed(Project::copy(tester, &repository().join("crates/cli/tests/fixtures/warm")));
        project.write(".gitignore", "dist\n");
        project.edit("sandtest.toml", "preload = false", &format!("preload = {preload}"));
        Self { project, region: "north".into() }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.project.command(arguments);
        command.env("SHOP_REGION", &self.region);
        command
    }

    fn test(&self, options: &[&str]) -> Results {
        let outcome = self.command(&[&["test", "--json"], options].concat()).run();
        Results { events: events(&outcome), outcome }
    }
}

impl Results {
    /// The response that the test `name` got, if it failed on one.
    fn response(&self, name: &str) -> Value {
        let test = of_type(&self.events, "test_finished").find(|test| test["name"] == name);
        let body = test.and_then(|test| test["observed"]["body"]["text"].as_str());
        body.map_or(Value::Null, |body| serde_json::from_str(body).unwrap())
    }

    /// Everything that must not depend on how the stacks were started.
    fn verdicts(&self) -> Value {
        let verdict = |test: &Value| (test["name"].as_str().unwrap().to_owned(), test["outcome"].clone());
        let tests: serde_json::Map<_, _> = of_type(&self.events, "test_finished").map(verdict).collect();
        json!({ "run": self.events.last().unwrap()["verdict"], "tests": tests, "state": self.response("state") })
    }
}

/// A project whose service has `marker` in its command line. Its test passes only on a stack that no test has used.
fn marked(tester: Tester, marker: &str) -> Warmed {
    let config =
        format!("[services.idle]\nrun = 'cp value /tmp; echo up; sleep 999; : {marker}'\nready.log = 'up'");
    let tests = tests_that_run([("fresh", "grep -qx 1 /tmp/value && mkdir /tmp/used")]);
    Warmed(Project::of(
        tester,
        &[("sandtest.toml", &config), ("value", "1"), ("tests/a.sandtest.yaml", &tests)],
    ))
}

#[test]
fn the_next_run_takes_the_waiting_stack_unless_something_has_changed() {
    for tester in Tester::both() {
        let marker = marker();
        let project = marked(tester, &marker);
        let warm = || project.sandtest(&["test", "--warm"]);
        project.sandtest(&["test"]).succeeds();
        assert_eq!(processes_with(&marker), [0; 0]);

        warm().succeeds().says("Starting idle");
        warm().succeeds().says("1 passed").never_says("Starting");
        project.sandtest(&["ls"]).succeeds().never_says(project.name().as_str());
        project.sandtest(&["exec", "--", "true"]).exits(125).says("not found");

        wait_until("the next stack", || !processes_with(&marker).is_empty());
        project.write("value", "2");
        warm().exits(1).says("Starting idle").says("sandtest test --warm tests/a.sandtest.yaml:2");
        project.command(&["test", "--warm"]).env("ANOTHER", "1").run().exits(1).says("the variable ANOTHER");

        wait_until("the next stack", || !processes_with(&marker).is_empty());
        project.sandtest(&["down"]).prints(&format!("the warm stack of {} is removed\n", project.name()));
        wait_until("its end", || processes_with(&marker).is_empty());
        project.sandtest(&["down"]).says("not found");
    }
}

#[test]
fn a_warm_run_has_the_callers_folder_reports_and_signals() {
    let marker = marker();
    let project = marked(Tester::Caller, &marker);
    project.sandtest(&["test", "--warm", "nothing"]).exits(4);
    project
        .sandtest(&["-C", "tests", "test", "--warm", "--junit", "../../report.xml", "a.sandtest.yaml"])
        .succeeds();
    assert!(std::fs::read_to_string(project.beside("report.xml")).unwrap().contains(r#"name="fresh""#));
    // A pipe ends only once the warm process has let go of it.
    let piped = r#""$SANDTEST" test --warm --junit /dev/fd/3 3>&1 2>&1 >/dev/null | cat"#;
    project.program("sh").args(["-c", piped]).run().says("<testsuites");

    let slow = format!("slow-{marker}");
    project.write("tests/a.sandtest.yaml", tests_that_run([("slow", format!("sleep 999; : {slow}"))]));
    for signal in [Signal::INT, Signal::KILL] {
        let running = project.command(&["test", "--warm", "--json", "--timeout=10m"]).start();
        wait_until("the test", || !processes_with(&slow).is_empty());
        running.signal(signal);
        let outcome = running.finish();
        if signal == Signal::INT {
            outcome.exits(130).says(r#""verdict":"interrupted""#);
        }
        wait_until("the end of the test", || processes_with(&slow).is_empty());
    }
}

#[test]
fn the_warm_process_ends_when_no_run_comes() {
    let project = marked(Tester::Caller, "");
    project.sandtest(&["test", "--keep-warm", "200ms"]).succeeds();
    assert!(!project.home().join("state/warm").join(project.name().as_str()).exists());
}

#[test]
fn mcp_keeps_a_stack_waiting_until_its_server_ends() {
    let marker = marker();
    let project = marked(Tester::Caller, &marker);
    let mut client = Client::new(&project);
    project.write("sandtest.toml", format!("tests.snapshot = true\n{}", project.read("sandtest.toml")));
    for (edit, verdict) in [(None, "passed"), (None, "passed"), (Some("2"), "failed")] {
        edit.inspect(|value| project.write("value", value));
        assert_eq!(client.ok("stack_test", json!({}))["verdict"], verdict);
        wait_until("the next stack", || !processes_with(&marker).is_empty());
    }
    assert!(client.hang_up().success());
    wait_until("its end", || processes_with(&marker).is_empty());
}
