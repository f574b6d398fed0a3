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

/// An earlier, green run, as the first release wrote it.
const EARLIER_JUNIT: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="sandtest" tests="0" skipped="0" failures="0" errors="0" time="0.100">
</testsuites>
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
        project.write("junit.xml", EARLIER_JUNIT);
        let events = events(&project.sandtest(&["test", "--json", "--junit", "junit.xml"]).exits(code));
        assert_eq!([&events[0]["type"], &events[1]["verdict"]], ["error", verdict]);
        assert!(project.read("junit.xml").contains(r#"tests="1" skipped="0" failures="0" errors="1""#));
    }
}

#[test]
fn a_report_replaces_only_an_earlier_one_of_its_kind() {
    let project = project("", TESTS);
    let both = ["test", "passes", "--junit", "junit.xml", "--html", "page.html"];
    project.write("page.html", "");
    project.sandtest(&both).succeeds();
    // A second name shows that the file is replaced, and never written in place.
    std::fs::hard_link(project.path().join("page.html"), project.path().join("link.html")).unwrap();
    let page = project.read("page.html");
    project.sandtest(&both).succeeds();
    assert!(project.read("link.html") == page && project.read("page.html") != page);

    project.write("pytest.xml", EARLIER_JUNIT.replace("sandtest", "pytest tests"));
    project.write("index.html", "<!DOCTYPE html><title>Mine</title>");
    let test_file = "tests/a.sandtest.yaml";
    for (junit, html) in [
        (test_file, "page.html"),
        ("junit.xml", test_file),
        ("pytest.xml", "page.html"),
        ("junit.xml", "index.html"),
        ("page.html", "junit.xml"),
    ] {
        let before = [junit, html].map(|file| project.read(file));
        let refused = project.sandtest(&["test", "--junit", junit, "--html", html]).exits(2);
        refused.says("would replace").never_says("passes");
        assert_eq!([junit, html].map(|file| project.read(file)), before);
    }
    let printed = project.sandtest(&["test", "passes", "--junit", "/dev/stdout"]).succeeds();
    printed.says("1 passed").says("<testsuites name=");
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

#[test]
fn github_actions_gets_our_annotations_and_none_of_the_apps() {
    let tests = r#"tests:
  - name: "a, b: 100%\n::stop-commands::x"
    steps:
      - run: |-
          printf '::error::one\n\r::warning::two\n x ##[group]three \302\233'; exit 1
"#;
    let project = project("", tests);
    let in_actions = |options: &[&str]| {
        let mut command = project.command(&["test"]);
        command
            .args(options)
            .env("GITHUB_ACTIONS", "true")
            .env("GITHUB_WORKSPACE", project.beside(""))
            .run()
            .exits(1)
    };
    let commands = |text: &str| {
        assert!(!text.contains("##[") && !text.contains('\u{9b}'), "{text}");
        let lines = text.split(['\r', '\n']).filter(|line| line.trim_start().starts_with("::"));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let plain = in_actions(&[]);
    let [annotation] = commands(&plain.stdout).try_into().unwrap();
    let start = "::error file=my projé/tests/a.sandtest.yaml,line=5,\
                 title=a%2C b%3A 100%25%0A\\%3A%3Astop-commands%3A%3Ax::at step 1";
    assert!(
        annotation.starts_with(start) && annotation.contains("%0Aerror: the command exited"),
        "{annotation}"
    );
    assert!(plain.stdout.ends_with("0 passed, 1 failed\n"));

    let json = in_actions(&["--json"]);
    assert_eq!((commands(&json.stdout), commands(&json.stderr)), (vec![], vec![annotation]));
    assert!(
        events(&json)[1]["observed"]["stdout"]["text"].as_str().unwrap().ends_with("##[group]three \u{9b}")
    );
    assert_eq!(commands(&project.sandtest(&["test"]).stdout), [""; 0]);
}
