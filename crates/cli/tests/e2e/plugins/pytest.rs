//! The pytest plug-in, in a sandbox and on the host.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{fixture, outcomes, results};
use crate::support::{Project, Run, Tester, marker, processes_with, repository, tools, wait_until};

/// The fixture, with the plug-in installed in the virtual environment `venv`.
pub fn project(tester: Tester, config: &str) -> Project {
    let project = fixture(tester, config);
    // The caller's Python may be in a folder that another user cannot enter, so each makes an environment.
    let tools = tools::cached_in(&tester.shared_home(), "pytest", project.read("requirements.txt"), |venv| {
        tester.own(venv);
        let script = r#"python3 -m venv "$0" && "$0/bin/pip" install -qr requirements.txt"#;
        project.program("sh").args(["-c", script]).arg(venv).run().succeeds();
    });
    project.add_folder(&repository().join("plugins/python"), "plugin".as_ref());
    let script =
        r#"cp -a "$0" venv && venv/bin/python -m pip install -q --no-build-isolation --no-index ./plugin"#;
    project.program("sh").args(["-c", script]).arg(tools).run().succeeds();
    project
}

fn suite(arguments: &str) -> String {
    format!("[suites.py]\nrun = 'venv/bin/python -m pytest {arguments}'\n")
}

fn on_host(project: &Project, arguments: &str) -> Command {
    super::on_host(project, &format!("venv/bin/python -m pytest {arguments}"))
}

#[test]
#[ignore = "tier: plugins"]
fn each_case_starts_fresh_and_the_runners_connections_and_shared_fixtures_last() {
    for tester in Tester::both() {
        let project = project(tester, &suite("python"));
        project.sandtest(&["test"]).succeeds().says("\n11 passed, 0 failed");
        on_host(&project, "python").run().succeeds().says("11 passed");
    }
}

#[test]
#[ignore = "tier: plugins"]
fn each_xdist_worker_has_its_own_stack_also_with_snapshots() {
    let config =
        format!("{}[tests]\nsnapshot = true", suite("-n 2 python/test_fresh.py python/in_process.py"));
    let project = project(Tester::Ordinary, &config);
    project
        .sandtest(&["test"])
        .succeeds()
        .says("\n11 passed, 0 failed")
        .never_says("Starting each stack anew");
    on_host(&project, "-n 2 python/test_fresh.py").run().succeeds().says("5 passed").never_says("error");
    let command = ["run", "--", "venv/bin/python", "-m", "pytest", "python/in_process.py"];
    project.sandtest(&command).succeeds().says("6 passed");
}

#[test]
#[ignore = "tier: plugins"]
fn the_runners_own_calls_are_stubbed_on_the_host_and_on_stacks_that_may_be_kept() {
    let project = project(Tester::Caller, &suite("python/in_process.py"));
    on_host(&project, "-p no:randomly python/in_process.py python/outages.py")
        .run()
        .succeeds()
        .says("9 passed");
    project
        .sandtest(&[
            "test",
            "--keep",
            "py::python/in_process.py::test_so_does_one_that_it_makes_with_asyncio",
        ])
        .succeeds();
}

#[test]
#[ignore = "tier: plugins"]
fn each_case_finds_what_shared_set_up_left_in_a_services_memory_and_files() {
    let project = project(Tester::Ordinary, &suite("-p no:randomly python/remembered.py"));
    project.sandtest(&["test"]).succeeds().says("\n4 passed, 0 failed");
    // A stack that can write to the host cannot be saved, and no case may run without what set-up left.
    project.edit("sandtest.toml", "[sandbox]", "[sandbox]\ncache = ['/tmp/kept']");
    project.sandtest(&["test"]).exits(3).says("cannot keep what shared set-up left").never_says("pass  ");
}

#[test]
#[ignore = "tier: plugins"]
fn a_case_fails_if_it_commits_rows_that_cannot_be_undone() {
    let project = project(Tester::Caller, &suite("-p no:randomly python/committing.py"));
    let outcome = project.sandtest(&["test", "--json"]).exits(1).says("cannot be undone while shared set-up");
    assert_eq!(outcomes(&outcome), ["failed test_commits", "failed test_truncates", "passed test_reads"]);
}

#[test]
#[ignore = "tier: plugins"]
fn a_runner_that_fails_after_the_chosen_case_fails_the_run() {
    let project = project(Tester::Caller, &suite("late.py"));
    project.write("late.py", "import atexit, os\natexit.register(os._exit, 9)\ndef test_fine(): pass");
    project
        .sandtest(&["test", "py::late.py::test_fine"])
        .exits(1)
        .says("code 9, although no chosen case failed");
}

#[test]
#[ignore = "tier: plugins"]
fn a_connection_to_mysql_lasts_too() {
    let project = project(Tester::Caller, &format!("[mysql]\n{}", suite("python/with_mysql.py")));
    project.sandtest(&["test"]).succeeds().says("\n3 passed, 0 failed");
    on_host(&project, "python/with_mysql.py").run().succeeds().says("3 passed");
}

#[test]
#[ignore = "tier: plugins"]
fn a_failure_has_its_own_trace_in_both_reports_and_can_be_repeated_alone() {
    let config = suite("-p no:randomly python/failing.py --junitxml /tmp/a.xml") + "junit = '/tmp/a.xml'";
    let project = project(Tester::Caller, &config);
    for reset in ["restart", "database"] {
        let outcome = project.sandtest(&["test", "--json", "--reset", reset]).exits(1);
        let expected = [
            "failed test_crashes_the_app",
            "failed test_fails",
            "failed test_swallows_a_refused_call",
            "passed test_fails_not",
            "skipped test_skipped",
        ];
        assert_eq!(outcomes(&outcome), expected, "{}", outcome.stdout);
        let results = results(&outcome);
        assert_eq!(results[0]["problems"][0]["message"], "assert (1 + 1) == 3");
        assert!(results[0]["trace"]["rows"].to_string().contains("evidence"));
        assert_eq!(
            results[0]["repeat"],
            format!("sandtest test --reset {reset} py::python/failing.py::test_fails")
        );
        assert_eq!((&results[2]["trace"]["rows"], &results[4]["reason"]), (&json!([]), &json!("not today")));
    }
    let alone = project.sandtest(&["test", "--json", "py::python/failing.py::test_fails"]).exits(1);
    assert_eq!(outcomes(&alone), ["failed test_fails"]);
    assert_eq!(
        outcomes(&project.sandtest(&["test", "--json", "--fail-fast"]).exits(1)),
        ["failed test_fails"]
    );
    project.sandtest(&["test", "py::python/failing.py::test_typo"]).exits(1).says("ran no case called");

    let outcome = on_host(&project, "python/failing.py").run().exits(1).says("3 failed, 1 passed, 1 skipped");
    let outcome = outcome.says("sandtest trace").says(r#"inserted into notes: id = 1, title = "evidence""#);
    outcome.says("service `api` exited with code 7").says("a call to api.pay.test got no response");
}

#[test]
#[ignore = "tier: plugins"]
fn a_crash_or_a_refused_call_fails_the_case_that_caused_it_and_no_other() {
    let project = project(Tester::Caller, &suite("-p no:randomly python/crashing.py"));
    let expected = [
        "failed TestSetUp::test_crashes",
        "failed TestTeardown::test_crashes",
        "failed test_crashes",
        "failed test_crashes_and_resets",
        "failed test_last_teardown_crashes",
        "failed test_swallows_a_refused_call_and_resets",
        "failed test_teardown_crashes",
        "failed test_teardown_swallows_a_refused_call",
        "passed TestSetUp::test_next",
        "passed test_after_a_crash",
        "passed test_after_a_late_crash",
        "passed test_after_a_shared_teardown",
    ];
    for reset in ["restart", "database"] {
        let outcome = project.sandtest(&["test", "--json", "--reset", reset]).exits(1);
        assert_eq!(outcomes(&outcome), expected, "{}", outcome.stdout);
    }
    let outcome = on_host(&project, "-p no:randomly python/crashing.py").run().exits(1);
    let failure = |line: &str| {
        let (_, rest) = line.split_once(" python/crashing.py::")?;
        Some(format!("failed {}", rest.split(' ').next()?))
    };
    let mut failures = Vec::from_iter(outcome.stdout.lines().filter_map(failure));
    failures.sort();
    assert_eq!(failures, expected[..8], "{}", outcome.stdout);
}

#[test]
#[ignore = "tier: plugins"]
fn a_case_is_shown_while_the_suite_runs_and_one_that_kills_the_runner_fails() {
    let project = project(Tester::Caller, &suite("-p no:randomly slow.py"));
    let word = marker();
    project.write(
        "slow.py",
        format!(
            "import os\ndef test_quick(): pass\ndef test_slow(): os.execvp('sleep', ['sleep', '{word}'])"
        ),
    );
    let mut run = project.command(&["test"]).start();
    run.wait_for_text("pass  slow.py::test_quick");
    // The new program has none of the runner's sockets, so the session ends.
    run.wait_for_text("FAIL  slow.py::test_slow");
    run.signal(Signal::INT);
    run.finish().exits(130).says("the runner left this case without a result");
}

#[test]
#[ignore = "tier: plugins"]
fn nothing_is_left_of_a_runner_that_is_killed() {
    let word = marker();
    let project = project(Tester::Caller, &format!("[services.marked]\nrun = ['sleep', '{word}']"));
    // The child keeps the pipe and the sockets open, for as long as the test lets it.
    let test = "import os, signal, sys\ndef test_waits():\n    os.fork() or os._exit(len(sys.stdin.read()))\n    print('waiting', flush=True)\n    signal.pause()";
    project.write("waits.py", test);
    let (input, _keep_open) = std::io::pipe().unwrap();
    let mut runner = on_host(&project, "-s waits.py").start_with(input.into());
    runner.wait_for_text("waiting");
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", runner.id())).unwrap();
    let server = format!("/proc/{}/exe", children.split_whitespace().next().unwrap());
    assert!(!processes_with(&word).is_empty() && fs::read_link(&server).unwrap().ends_with("sandtest"));
    runner.signal(Signal::KILL);
    wait_until("the stack and its server are gone", || {
        processes_with(&word).is_empty() && fs::read_link(&server).is_err()
    });
}

#[test]
#[ignore = "tier: plugins"]
fn what_keeps_the_stack_from_starting_is_one_error_and_no_case_runs() {
    let project = project(Tester::Caller, "");
    let refuses = |binary: &str, message: &str| {
        let outcome = on_host(&project, "python").env("BINARY", binary).run().exits(4).never_says("passed");
        assert_eq!(outcome.stderr.matches(message).count(), 1, "{outcome:?}");
    };
    refuses("/no/sandtest", "cannot run `/no/sandtest`: No such file or directory; install sandtest");
    refuses("false", "`false` is too old for this plug-in");
    project.edit("sandtest.toml", "exec python3 app.py", "echo no config; exit 3");
    refuses("", "service `api` exited with code 3");

    fs::remove_file(project.path().join("sandtest.toml")).unwrap();
    project.write("plain.py", "def test_needs_no_stack(): pass");
    on_host(&project, "plain.py").env("BINARY", "false").run().succeeds();
}
