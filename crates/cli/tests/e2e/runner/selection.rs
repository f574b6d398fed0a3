//! Which tests run, and the exit code.

use rustix::process::Signal;

use super::{events, project, verdicts};
use crate::support::{Project, Run, marker, processes_with, wait_until};

const TESTS: &str = "tests:
  - name: First note
    steps:
      - run: 'true'
  - name: second note
    steps:
      - run: 'false'
  - name: later
    skip: not built yet
    steps: [{ run: 'false' }]
";

/// A configuration that shows, by exit code 3, any attempt to start it.
const CANNOT_START: &str = "[services.api]\nrun = 'exit 7'\nport = 1";

fn two_files(config: &str) -> Project {
    let project = project(config, TESTS);
    project.write("tests/more/b c.sandtest.yml", "tests: [{ name: other, steps: [{ run: 'true' }] }]");
    project
}

#[test]
fn filters_pick_by_file_line_folder_and_name() {
    let project = two_files(CANNOT_START);
    let first = "tests/a.sandtest.yaml:2: First note\n";
    let second = "tests/a.sandtest.yaml:5: second note\n";
    let later = "tests/a.sandtest.yaml:8: later (skipped: not built yet)\n";
    let other = "tests/more/b c.sandtest.yml:1: other\n";
    for (filters, listed) in [
        (&[][..], &[first, second, later, other][..]),
        (&["tests/a.sandtest.yaml"], &[first, second, later]),
        (&["./tests/a.sandtest.yaml:7"], &[second]),
        (&["tests/more", "FIRST"], &[first, other]),
        (&["note", "second"], &[first, second]),
    ] {
        project.sandtest(&[&["test", "--list"], filters].concat()).prints(&listed.concat());
    }
    let listed = events(&project.sandtest(&["test", "--list", "--json", "later"]).succeeds());
    assert_eq!((listed.len(), listed[0]["skip"].as_str()), (1, Some("not built yet")));
}

#[test]
fn a_run_without_a_test_exits_4_and_starts_nothing() {
    let project = two_files(CANNOT_START);
    project.sandtest(&["test", "first", "frist"]).exits(4).says("no test matches `frist`");
    project.sandtest(&["test", "tests/a.sandtest.yaml:1"]).exits(4);
    project.sandtest(&["test", "later"]).exits(4).says("0 passed, 0 failed, 1 skipped");
    Project::new(&[("sandtest.toml", CANNOT_START)])
        .sandtest(&["test"])
        .exits(4)
        .says("tests/**/*.sandtest.yaml");
    project.sandtest(&["test"]).exits(3).says("exited with code 7");
}

#[test]
fn a_wrong_file_exits_2_and_starts_nothing() {
    for (tests, message) in [
        ("tests: [{ name: a, steps: [] }]", "steps"),
        ("tests: [{ name: a, name: b, steps: [{ run: x }] }]", "twice"),
        ("tests: [{ name: a, steps: [{ request: 'GET /${nope}' }] }]", "nope"),
        ("tests: [{ name: a, steps: [{ run: x, expcet: {} }] }]", "did you mean `expect`?"),
    ] {
        project(CANNOT_START, tests)
            .sandtest(&["test"])
            .exits(2)
            .says("tests/a.sandtest.yaml:1:")
            .says(message);
    }
    Project::new(&[]).sandtest(&["test"]).exits(2).says("there is no sandtest.toml");
}

#[test]
fn a_mistake_in_a_file_that_was_not_named_does_not_matter() {
    let project = two_files("");
    project.write("tests/broken.sandtest.yaml", "tests: [");
    project.sandtest(&["test", "tests/a.sandtest.yaml:2"]).succeeds();
}

#[test]
fn a_failure_exits_1_and_fail_fast_stops_there() {
    let project = two_files("");
    let all = project.sandtest(&["test", "--backend", "namespace", "--image", "host"]).exits(1);
    assert_eq!(verdicts(&all), ["pass First note", "FAIL second note", "skip later", "pass other"]);
    assert!(all.stdout.ends_with("\n2 passed, 1 failed, 1 skipped\n"));
    let fast = project.sandtest(&["test", "--fail-fast"]).exits(1).says("1 passed, 1 failed, 2 not run");
    assert_eq!(verdicts(&fast), ["pass First note", "FAIL second note"]);
}

#[test]
fn the_printed_command_repeats_just_that_test() {
    let project = two_files("");
    project.write("tests/more/it's.sandtest.yaml", "tests: [{ name: quoted, steps: [{ run: 'false' }] }]");
    let in_shell = |command: &str| {
        let script = format!("sandtest() {{ \"$SANDTEST\" \"$@\"; }}; cd ..; {command}");
        project.program("sh").args(["-c", &script]).run().exits(1)
    };
    let whole = in_shell("sandtest -C 'my projé/tests' test");
    let commands = whole.stdout.lines().filter_map(|line| line.strip_prefix("Repeat: "));
    let repeated: Vec<_> = commands.map(|command| verdicts(&in_shell(command))).collect();
    assert_eq!(repeated, [["FAIL second note"], ["FAIL quoted"]]);
}

#[test]
fn no_cache_repeats_set_up() {
    let project = project("[[setup]]\nrun = 'true'\ninputs = []", TESTS).with_own_home();
    project.sandtest(&["test", "first"]).succeeds().says("Set-up");
    project.sandtest(&["test", "first"]).succeeds().never_says("Set-up");
    project.sandtest(&["test", "first", "--no-cache"]).succeeds().says("Set-up");
}

#[test]
fn ctrl_c_exits_130_with_complete_reports_and_nothing_left() {
    for keep in [&[][..], &["--keep"]] {
        let marker = marker();
        let hangs = format!("  - {{ name: hangs, steps: [{{ run: \"trap '' TERM; sleep {marker}\" }}] }}\n");
        let project = project("", &(TESTS.to_owned() + &hangs)).with_own_home();
        let arguments = [&["test", "--json", "--junit", "junit.xml", "first", "hangs"], keep].concat();
        let running = project.command(&arguments).start();
        wait_until("the step to start", || !processes_with(&marker).is_empty());
        running.signal(Signal::INT);

        let summary = events(&running.finish().exits(130)).pop().unwrap();
        assert_eq!(summary["verdict"], "interrupted");
        assert_eq!([&summary["passed"], &summary["not_run"]], [1, 1]);
        assert!(project.read("junit.xml").contains(r#"<error message="interrupted""#));
        assert!(processes_with(&marker).is_empty());
        project.sandtest(&["ls", "--json"]).prints("[]\n");
    }
}
