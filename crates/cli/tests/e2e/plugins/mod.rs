//! The control API, and the plug-ins for other test runners.

mod api;
mod coverage;
mod node;
mod pytest;

use std::process::Command;

use serde_json::Value;

use crate::support::{Outcome, Project, Tester, repository};

/// An app with Postgres and Valkey, and cases for each runner. `config` is added to its configuration.
fn fixture(tester: Tester, config: &str) -> Project {
    let project = Project::copy(tester, &repository().join("crates/cli/tests/fixtures/plugins"));
    project.write("sandtest.toml", format!("{}\n{config}", project.read("sandtest.toml")));
    project
}

/// A shell command on the host, with no network. The plug-ins find the binary under test.
fn on_host(project: &Project, script: &str) -> Command {
    // This downloads what the stack needs. It may fail, if the test has broken the project.
    project.sandtest(&["run", "true"]);
    let mut command = project.offline("sh");
    command.args(["-c", &format!("export SANDTEST_BINARY=${{BINARY:-$SANDTEST}}; exec {script}")]);
    command
}

/// The `test_finished` events of a run with `--json`.
fn results(outcome: &Outcome) -> Vec<Value> {
    let events = outcome.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["type"] == "test_finished").collect()
}

/// `OUTCOME NAME` for each result, sorted, without the file in the name.
fn outcomes(outcome: &Outcome) -> Vec<String> {
    let line = |event: &Value| {
        let name = event["name"].as_str().unwrap();
        format!("{} {}", event["outcome"].as_str().unwrap(), name.split_once("::").map_or(name, |it| it.1))
    };
    let mut lines: Vec<_> = results(outcome).iter().map(line).collect();
    lines.sort();
    lines
}
