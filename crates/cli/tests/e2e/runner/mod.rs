//! `sandtest test` and `sandtest request`.

mod examples;
mod long_lived;
mod reports;
mod selection;
mod steps;

use serde_json::Value;

use crate::support::{Outcome, Project, Tester, repository};

/// Two services that answer as a test file tells them to, a database, and test files for every step.
fn fixture() -> Project {
    Project::copy(Tester::Caller, &repository().join("crates/cli/tests/fixtures/steps"))
}

/// A project with no service, whose tests are in `tests/a.sandtest.yaml`.
fn project(config: &str, tests: &str) -> Project {
    Project::new(&[("sandtest.toml", config), ("tests/a.sandtest.yaml", tests)])
}

/// The lines of `--json`.
fn events(outcome: &Outcome) -> Vec<Value> {
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `pass NAME`, `FAIL NAME` or `skip NAME` for each test of a terminal report.
fn verdicts(outcome: &Outcome) -> Vec<String> {
    let listed = outcome.stdout.lines().take_while(|line| !line.is_empty());
    let tests = listed.filter_map(|line| line.strip_prefix("  ")?.rsplit_once(" ("));
    tests.map(|(verdict, _)| verdict.replacen("  ", " ", 1)).collect()
}

/// Snapshot settings that hide what differs from run to run.
fn steady(project: &Project) -> insta::Settings {
    let mut settings = insta::Settings::clone_current();
    settings.set_omit_expression(true);
    settings.set_prepend_module_to_snapshot(false);
    settings.add_filter(r"(?m) \([\d.]+m?s\)$", "");
    settings.add_filter(r", tried \d+ times", ", tried N times");
    settings.add_filter(r#"("(?:duration|started)_ms":|time=")[\d.]+"#, "${1}0");
    settings.add_filter(&project.path().display().to_string().replace('.', r"\."), "PROJECT");
    settings
}
