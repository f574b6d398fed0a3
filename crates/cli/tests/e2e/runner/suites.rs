//! `[suites]`: real runners, and every way in which one can fail without its report saying so.

use serde_json::{Value, json};

use super::{events, project, steady};
use crate::support::{Outcome, Project, Run, Tester, marker, processes_with, repository, tools};

const FIXTURE: &str = "crates/cli/tests/fixtures/suites";
const GREEN: &str = "<testsuite><testcase name='fine'/></testsuite>";

/// `SUITE NAME OUTCOME` for each result, sorted.
fn results(outcome: &Outcome) -> Vec<String> {
    let finished = events(outcome).into_iter().filter(|event| event["type"] == "test_finished");
    let line =
        |event: Value| ["suite", "name", "outcome"].map(|key| event[key].as_str().unwrap_or("-")).join(" ");
    let mut lines: Vec<_> = finished.map(line).collect();
    lines.sort();
    lines
}

fn failure_of(outcome: &Outcome, name: &str) -> Value {
    let found =
        events(outcome).into_iter().find(|event| event["name"] == name && event["outcome"] == "failed");
    found.unwrap_or_else(|| panic!("`{name}` did not fail:\n{}", outcome.stdout))
}

#[test]
fn pytest_hurl_and_schemathesis_each_meet_the_baseline_and_their_results_join_ours() {
    let python = tools::python(&format!("{FIXTURE}/requirements.txt"));
    let hurl = tools::debian_testing("hurl", "hurl");
    let project = Project::copy(Tester::Caller, &repository().join(FIXTURE));
    let venv = python.ancestors().nth(2).unwrap();
    let mounts =
        json!([format!("{}:/tools/python:ro", venv.display()), format!("{}:/tools/hurl:ro", hurl.display())]);
    project
        .write("sandtest.toml", format!("{}[sandbox]\nmounts = {mounts}\n", project.read("sandtest.toml")));
    project.write("tests/a.sandtest.yaml", "tests: [{ name: ours, steps: [{ request: POST /items }] }]");
    // Hurl adds to a report that is there.
    project.write("out/hurl.xml", format!("<testsuites>{GREEN}</testsuites>"));

    let outcome =
        project.sandtest(&["test", "--jobs", "1", "--json", "--junit", "all.xml", "--html", "all.html"]);
    let outcome = outcome.exits(1);
    assert_eq!(
        results(&outcome),
        [
            "- ours passed",
            "hurl checks/adds.hurl passed",
            "hurl checks/counts.hurl failed",
            "pytest test_items::test_adds_to_the_baseline passed",
            "pytest test_items::test_counts failed",
            "pytest test_items::test_deletes skipped",
            "schemathesis GET /count failed",
            "schemathesis GET /items passed",
        ],
        "{}",
        outcome.stdout
    );
    let summary = events(&outcome).pop().unwrap();
    assert_eq!(
        ["passed", "failed", "skipped", "not_run"].map(|key| summary[key].as_u64().unwrap()),
        [4, 3, 1, 0]
    );

    let pytest = failure_of(&outcome, "test_items::test_counts");
    assert_eq!(pytest["problems"][0]["message"], "AssertionError: assert '2' == 2");
    assert_eq!(pytest["repeat"], "sandtest test sandtest.toml:10");
    assert!(pytest["trace"]["logs"].to_string().contains("GET /count"), "{pytest:#}");
    assert_eq!(failure_of(&outcome, "checks/counts.hurl")["problems"].as_array().unwrap().len(), 2);
    for (report, text) in
        [("all.xml", r#"<testsuite name="suite hurl" tests="2""#), ("all.html", "suite hurl")]
    {
        let report = project.read(report);
        for text in [text, "test_items::test_deletes", "not built yet", "Response violates schema"] {
            assert!(report.contains(text), "no `{text}` in {report}");
        }
    }
    assert!(!project.path().join("checks/report.xml").exists());
}

#[test]
fn a_suite_passes_only_on_a_good_exit_and_a_fresh_whole_green_report() {
    let marker = marker();
    let wrong: [(_, String, _); _] = [
        (
            "exit",
            "cp green.xml $OUT; exit 3".into(),
            "exited with code 3, although no case in its report failed",
        ),
        ("killed", "cp green.xml $OUT; kill -KILL $$".into(), "was killed by signal 9"),
        ("missing", "true".into(), "missing.xml was not written"),
        ("committed", "true".into(), "committed.xml was not written"),
        ("stale", "cp green.xml $OUT; touch -d '1 minute ago' $OUT".into(), "stale.xml is stale"),
        ("empty", ": > $OUT".into(), "empty.xml is empty"),
        ("cut", "head -c 34 green.xml > $OUT".into(), "cut.xml is cut off"),
        ("text", "echo '3 passed' > $OUT".into(), "text.xml is not a JUnit report"),
        ("folder", "mkdir $OUT".into(), "folder.xml cannot be read"),
        ("pipe", "mkfifo $OUT".into(), "pipe.xml cannot be read"),
        ("none", "echo '<testsuites/>' > $OUT".into(), "none.xml has no tests"),
        ("total", r#"sed 's/<testsuite/& errors="1"/' green.xml > $OUT"#.into(), "none of its cases shows"),
        ("precious", "cp green.xml $OUT".into(), "is no JUnit report, so it was left alone"),
        ("slow", format!("cp green.xml $OUT; setsid sleep {marker} & wait"), "did not finish in 1s"),
    ];
    let suite = |name: &str, run: &str| {
        let timeout = if name == "slow" { "1s" } else { "5m" };
        let keys = format!("junit = '{name}.xml'\nenv.OUT = '{name}.xml'\ntimeout = '{timeout}'");
        format!("[suites.{name}]\nrun = {}\n{keys}\n", json!(run))
    };
    let others = [
        suite("good", "cp green.xml $OUT"),
        suite("red", "echo '<testsuite><testcase name=\"bad\"><error/></testcase></testsuite>' > $OUT"),
        format!(
            "[suites.alone]\nrun = \"! grep -qs '[{}]{}' /proc/*/cmdline\"\n",
            &marker[..1],
            &marker[1..]
        ),
        "[suites.plain]\nrun = 'echo said; exit 1'\n[suites.absent]\nrun = ['no-such-runner']\n".into(),
    ];
    let config: String = wrong.iter().map(|(name, run, _)| suite(name, run)).chain(others).collect();
    for tester in Tester::both() {
        let files = [("green.xml", GREEN), ("committed.xml", GREEN), ("precious.xml", "<project/>")];
        let project = Project::of(tester, &files);
        project.write("sandtest.toml", &config);
        let outcome = project.sandtest(&["test", "--jobs", "1", "--json"]).exits(1);
        let others =
            [("plain", "the suite exited with code 1"), ("absent", "no-such-runner"), ("bad", "failed")];
        for (name, why) in wrong.iter().map(|(name, _, why)| (*name, *why)).chain(others) {
            let problems = &failure_of(&outcome, name)["problems"];
            assert!(problems[0]["message"].as_str().unwrap().contains(why), "{name}: {problems:#}");
        }
        assert_eq!(failure_of(&outcome, "plain")["observed"]["stdout"]["text"], "said\n");
        let of_the_good: Vec<_> = results(&outcome)
            .into_iter()
            .filter(|line| line.starts_with("good") || line.starts_with("alone"))
            .collect();
        assert_eq!(of_the_good, ["alone alone passed", "good fine passed"]);
        assert_eq!(processes_with(&marker), [0; 0]);
    }
}

#[test]
fn a_service_that_exits_fails_the_suite_whatever_that_reports_and_is_started_again() {
    let project = Project::copy(Tester::Caller, &repository().join(FIXTURE));
    project.write("green.xml", GREEN);
    project.write(
        "sandtest.toml",
        r#"
services.api = { run = ["python3", "app.py"], port = 8080 }
suites.crashes = { run = "curl -s $APP_URL/crash; cp green.xml out.xml; sleep 999", junit = "out.xml" }
suites.next = { run = "curl -f $APP_URL" }
"#,
    );
    let outcome = project.sandtest(&["test", "--jobs", "1", "--json"]).exits(1);
    assert_eq!(failure_of(&outcome, "crashes")["problems"][0]["message"], "service `api` exited with code 3");
    assert!(results(&outcome).contains(&"next next passed".to_owned()));
}

#[test]
fn filters_lists_and_the_other_options_know_suites() {
    let config = r#"[env]
PATH = "/once:${PATH}"

[suites.unit]
run = 'test "$(echo $SEEN | grep -o /once)" = /once && cp skipped.xml out.xml'
env = { SEEN = "${PATH}" }
junit = "out.xml"

[suites.needy]
run = 'test "$KEY" = given'
env = { KEY = "${host:SUITE_KEY}" }
"#;
    let project = project(config, "tests: [{ name: ours, steps: [{ run: 'true' }] }]");
    project.write(
        "skipped.xml",
        "<testsuite><testcase name='a'><skipped message='later'/></testcase></testsuite>",
    );
    let list = |filter| project.sandtest(&["test", "--list", filter]);
    let (unit, needy) = ("sandtest.toml:4: unit (suite)\n", "sandtest.toml:9: needy (suite)\n");
    list("").prints(&format!("tests/a.sandtest.yaml:1: ours\n{unit}{needy}"));
    list("UNI").prints(unit);
    list("sandtest.toml:7:9").prints(unit);
    list("sandtest.toml").prints(&format!("{unit}{needy}"));
    list("tests").prints("tests/a.sandtest.yaml:1: ours\n");
    list("sandtest.toml:2").exits(4);
    project.sandtest(&["-C", "tests", "test", "--list", "unit"]).prints(&format!("../{unit}"));
    assert_eq!(events(&project.sandtest(&["test", "--list", "--json", "unit"]))[0]["suite"], "unit");

    // A suite's needs stop only a run that has it.
    project.sandtest(&["test"]).exits(2).says("`SUITE_KEY` is not set on the host");
    project.sandtest(&["test", "unit"]).exits(4).says("suite unit\n  skip  a (later)");
    let given = |options: &[&str]| project.command(&["test"]).args(options).env("SUITE_KEY", "given").run();
    given(&["--repeat", "2", "--jobs", "2"]).succeeds().says("4 passed, 0 failed, 2 skipped");
    given(&["--shard", "3/3"]).succeeds().says("needy").never_says("ours");
}

#[test]
fn failures_read_well_on_the_terminal() {
    let config = "[suites.unit]\nrun = 'cp red.xml out.xml; exit 1'\njunit = 'out.xml'\n\n\
                  [suites.lost]\nrun = 'echo 1 passed | tee out.xml'\ncwd = 'tests'\njunit = 'out.xml'\n";
    let project = project(config, "tests: [{ name: ours, steps: [{ run: 'true' }] }]");
    let trace: String = (1..=100).map(|number| format!("frame {number}\n")).collect();
    let case = format!(
        "<testcase classname='a' name='b'><failure message='no'>\x1b[31m{trace}</failure></testcase>"
    );
    project.write("red.xml", format!("<testsuite><testcase name='fine'/>{case}</testsuite>"));
    let outcome = project.sandtest(&["test", "--jobs", "1"]).exits(1);
    steady(&project).bind(|| insta::assert_snapshot!("suites", outcome.stdout));
}
