//! `--json`, `--junit` and colour.

use super::{events, project, steady};
use crate::support::Run;

const TESTS: &str = r#"tests:
  - name: passes
    steps: [{ run: "true" }]
  - name: <b> & "quotes"
    steps:
      - run: printf '\033[2J]]></failure>\357\277\277'
        expect: { stdout: clean }
  - name: later
    skip: not built yet
    steps: [{ run: "false" }]
"#;

#[test]
fn json_and_junit_tell_the_same_run_and_keep_the_apps_text_as_text() {
    let project = project("", TESTS);
    let outcome = project.sandtest(&["test", "--json", "--junit", "out/junit.xml"]).exits(1);
    assert_eq!(events(&outcome).last().unwrap()["type"], "summary");
    steady(&project).bind(|| {
        insta::assert_snapshot!("json", outcome.stdout);
        insta::assert_snapshot!("junit", project.read("out/junit.xml"));
    });
    let parse = "import xml.etree.ElementTree as t; print(t.parse('out/junit.xml').find('.//*[failure]').get('name'))";
    let python = ["run", "--bare", "--package", "python=3.13", "--", "python", "-c", parse];
    project.sandtest(&python).prints("<b> & \"quotes\"\n");
}

#[test]
fn a_run_that_cannot_start_still_ends_both_reports_and_replaces_an_old_one() {
    for (config, code, verdict) in [("[[setup]]\nrun = 'exit 7'", 3, "broken"), ("[sandbxo]", 2, "invalid")] {
        let project = project(config, TESTS);
        project.write("junit.xml", "an earlier, green run");
        let events = events(&project.sandtest(&["test", "--json", "--junit", "junit.xml"]).exits(code));
        assert_eq!([&events[0]["type"], &events[1]["verdict"]], ["error", verdict]);
        assert!(project.read("junit.xml").contains(r#"tests="1" skipped="0" failures="0" errors="1""#));
    }
}

#[test]
fn a_report_that_cannot_be_written_is_an_error() {
    let project = project("", TESTS);
    project.sandtest(&["test", "passes", "--junit", "tests"]).exits(2).says("cannot write tests");
    project.sandtest(&["test", "passes", "--junit", "/dev/full"]).exits(3).says("No space left");
}

#[test]
fn only_our_own_colour_reaches_a_terminal() {
    let project = project("", TESTS);
    project.sandtest(&["test"]).exits(1).never_says("\x1b");
    let coloured = project.command(&["test"]).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR").run();
    coloured.says("\x1b[32mpass").says(r"\u{1b}[2J").never_says("\x1b[2J");
}
