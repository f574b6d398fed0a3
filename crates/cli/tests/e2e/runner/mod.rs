//! `sandtest test` and `sandtest request`.

mod examples;
mod extremes;
mod fresh;
mod html;
mod jobs;
mod language;
mod long_lived;
mod openapi;
mod order;
mod outages;
mod quiet;
mod reports;
mod selection;
mod steps;
mod suites;
mod unstubbed;
mod warm;
mod watch;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Outcome, Project, Tester, repository};

/// Two services that answer as a test file tells them to, a database, and test files for every step.
fn fixture() -> Project {
    Project::copy(Tester::Caller, &repository().join("crates/cli/tests/fixtures/steps"))
}

/// A project with no service, whose tests are in `tests/a.sandtest.yaml`.
fn project(config: &str, tests: &str) -> Project {
    Project::new(&[("sandtest.toml", config), ("tests/a.sandtest.yaml", tests)])
}

/// A project whose service is `leaky.py`, with a database and a stub `pay`. Each test is a name and its steps.
fn leaky(tester: Tester, config: &str, tests: &[(impl AsRef<str>, impl AsRef<str>)]) -> Project {
    let config = format!(
        "{config}\n[postgres]\nmigrations = 'schema.sql'\n\
         [services.api]\nrun = ['python3', '-IS', 'leaky.py']\nport = 8080\nready = '/'\n"
    );
    let stubs = "stubs: [{ name: pay, request: POST http://pay.example/charges, respond: { json: {} } }]";
    let tests = tests
        .iter()
        .map(|(name, steps)| format!("- {{ name: {}, steps: [{}] }}\n", name.as_ref(), steps.as_ref()));
    let tests = format!("{stubs}\ntests:\n{}", tests.collect::<String>());
    Project::of(
        tester,
        &[
            ("sandtest.toml", &config),
            ("schema.sql", "create table marks (id serial)"),
            ("leaky.py", include_str!("leaky.py")),
            ("tests/a.sandtest.yaml", &tests),
        ],
    )
}

/// Each test's outcome by its name, from `--json`.
fn outcomes(outcome: &Outcome) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    of_type(&events(outcome), "test_finished")
        .map(|test| (text(&test["name"]), text(&test["outcome"])))
        .collect()
}

/// The lines of `--json`.
fn events(outcome: &Outcome) -> Vec<Value> {
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A test file with a test on each line from the second, made of a name and a command.
fn tests_that_run<C: AsRef<str>>(tests: impl IntoIterator<Item = (impl AsRef<str>, C)>) -> String {
    let line = |name: &str, run: &str| format!("- {}\n", json!({ "name": name, "steps": [{ "run": run }] }));
    tests
        .into_iter()
        .fold("tests:\n".to_owned(), |file, (name, run)| file + &line(name.as_ref(), run.as_ref()))
}

fn of_type<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

/// The names of the tests in the events of one type.
fn named(events: &[Value], kind: &str) -> Vec<String> {
    of_type(events, kind).map(|event| event["name"].as_str().unwrap().to_owned()).collect()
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
