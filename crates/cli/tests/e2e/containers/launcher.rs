//! The macOS launcher, built for Linux and run against real engines.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::engine::{Engine, Engines, built_launcher};
use crate::support::{Project, Run, Tester, processes_with, repository, wait_until};

/// One test for each thing that has to cross the launcher's stream.
const SAMPLE: [&str; 13] = [
    "exec_server::access::a_secret_is_needed_by_default",
    "mcp::protocol::bad_input_is_explained",
    "outside::policy::only_what_is_allowed_leaves",
    "plugins::api::serve_says_where_it_is",
    "run::nothing_outlives_a_run",
    "run::pipes_carry_bytes",
    "run::returns_the_commands_own_code",
    "run::signals_reach_the_command",
    "runner::selection::ctrl_c_exits_130",
    "runner::watch::an_edit_stops_the_run",
    "stack::lifecycle::a_published_port_leads_to_the_service",
    "stack::working::exec_gives_a_shell_a_real_terminal",
    "outside::secrets::a_secret_that_is_not_set",
];

/// The tests of `test`, `run`, `up`, `exec`, `--watch`, MCP, secrets, the exec-server and the control API.
const MODULES: [&str; 16] = [
    "run::",
    "runner::examples::breaking_notes",
    "runner::long_lived::",
    "runner::reports::",
    "runner::selection::",
    "runner::watch::",
    "stack::up::",
    "stack::working::",
    "stack::lifecycle::",
    "mcp::cancelling::",
    "mcp::commands::",
    "mcp::protocol::",
    "mcp::stacks::",
    "outside::secrets::",
    "exec_server::access::",
    "plugins::api::",
];

/// These look into the store, which is on a volume here.
const NEED_THE_STORE: [&str; 5] = [
    "stack::lifecycle::a_stack_keeps_its_files_over_a_stop",
    "stack::lifecycle::another_user_is_turned_away",
    "stack::lifecycle::state_of_another_format",
    "stack::lifecycle::the_sockets_are_private",
    "stack::working::logs_have_every_line",
];

/// These are about the host's own programs, mounts and cgroups, and a run through the launcher has the helper's.
const NEED_THE_HOST: [&str; 4] = [
    "run::a_file_that_is_bound_under_usr",
    "run::more_mounts_than_the_soft_limit",
    "run::tools_on_the_path",
    "stack::lifecycle::ls_shows_a_limit",
];

/// Runs this binary's other tests with the launcher in the place of sandtest.
fn others_pass(filters: &[&str], skipped: &[&str]) {
    let Some(engines) = Engines::shared() else { return };
    let this = || Command::new(std::env::current_exe().unwrap());
    let all = this().arg("--list").run().succeeds().stdout;
    let all: Vec<_> = all.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let starts = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    for start in filters.iter().chain(skipped) {
        assert!(all.iter().any(|name| name.starts_with(start)), "{start} is gone");
    }
    let mut tests = this();
    tests.arg("--exact").args(all.iter().filter(|name| starts(name, filters) && !starts(name, skipped)));
    // Each of them has a deadline, and together they may outlast ours.
    let output = engines.equip(&mut tests).env("SANDTEST_TEST_BINARY", engines.launcher()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
#[ignore = "tier: containers"]
fn a_sample_of_the_other_tests_passes_through_it() {
    others_pass(&SAMPLE, &[]);
}

#[test]
#[ignore = "before a release"]
fn the_front_ends_pass_through_it() {
    others_pass(&MODULES, &[&NEED_THE_STORE[..], &NEED_THE_HOST].concat());
}

/// A shell script in the project, with `$SANDTEST` naming the launcher.
fn script(engines: &Engines, project: &Project, script: &str) -> Command {
    let mut shell = project.program("sh");
    engines.equip(&mut shell).env("SANDTEST", engines.launcher()).args(["-ec", script]);
    shell
}

#[test]
#[ignore = "tier: containers"]
fn the_helper_sees_the_project_and_what_is_named_and_keeps_no_variable() {
    let Some(engines) = Engines::shared() else { return };
    let config = "sandbox.mounts = ['../data:/data:ro']\nenv.WORD = '${host:LAUNCHER_WORD}'\n";
    let tests = "tests: [{ name: a, steps: [{ run: test -e /data/file && env | grep -q WORD=made-up }] }]";
    let project = Project::new(&[("sandtest.toml", config), ("tests/a.sandtest.yaml", tests)]);
    for folder in ["data", "reports", "private"] {
        fs::create_dir(project.beside(folder)).unwrap();
        fs::write(project.beside(folder).join("file"), "").unwrap();
    }
    let home = project.beside("data").parent().unwrap().to_owned();
    let run =
        |line| script(&engines, &project, line).env("HOME", &home).env("LAUNCHER_WORD", "made-up").run();
    run(r#"cd ../private; "$SANDTEST" -C ../my* test --junit ../reports/junit.xml"#).succeeds();
    assert!(fs::read_to_string(project.beside("reports/junit.xml")).unwrap().contains("<testcase"));
    run(r#""$SANDTEST" test --junit ../junit.xml"#).exits(2).says("your whole home folder");

    let inspect = r#""$SANDTEST_ENGINE" inspect $("$SANDTEST_ENGINE" ps -q --filter "volume=$HOME/reports")"#;
    let containers: serde_json::Value =
        serde_json::from_str(&run(inspect).succeeds().never_says("made-up").stdout).unwrap();
    let mounts = containers[0]["HostConfig"]["Mounts"].as_array().unwrap().iter();
    let shown = mounts.map(|mount| (mount["Source"].as_str().unwrap().into(), mount["ReadOnly"] == true));
    let expected = [("data", true), ("my projé", false), ("reports", false)];
    assert_eq!(Vec::from_iter(shown), expected.map(|(name, read_only)| (home.join(name), read_only)));
}

#[test]
#[ignore = "tier: containers"]
fn a_stack_is_reached_from_anywhere_and_resumes_after_its_broker_is_killed() {
    let Some(engines) = Engines::shared() else { return };
    let project = Project::new(&[("sandtest.toml", "")]).with_own_home();
    let run = |line| script(&engines, &project, line).run();
    run(r#""$SANDTEST" up --name one; "$SANDTEST" exec --name one -- sh -c 'echo kept > file'"#).succeeds();
    run(r#"cd /; "$SANDTEST" stop --name one; "$SANDTEST" ls"#).succeeds().says("stopped");
    run(r#""$SANDTEST" up --name one"#).succeeds();

    let log_of = |pid: u32| Some((pid, fs::read_link(format!("/proc/{pid}/fd/2")).ok()?));
    let mut brokers = processes_with("sandtest-broker").into_iter().filter_map(log_of);
    let (broker, log) = brokers.find(|(_, log)| log.starts_with(project.home())).unwrap();
    kill_process(Pid::from_raw(broker.cast_signed()).unwrap(), Signal::KILL).unwrap();
    let list = format!(r#""$SANDTEST_ENGINE" ps -aq --filter name={}"#, log.file_stem().unwrap().display());
    wait_until("the containers' end", || {
        script(&engines, &project, &list).run().succeeds().stdout.is_empty()
    });
    run(r#""$SANDTEST" up --name one >&2; "$SANDTEST" exec --name one -- cat file"#).prints("kept\n");
}

#[test]
#[ignore = "before a release"]
fn it_works_with_rootless_podman() {
    let Some(engines) = Engines::shared() else { return };
    let project = Project::of(Tester::Ordinary, &[("sandtest.toml", "sandbox.writes = 'shared'")]);
    engines.import_base(Engine::Podman);
    let line = r#""$0" up >&2; "$0" exec -- sh -c 'echo written > file; exit 7' || echo $?; cd /; "$0" down --all >&2"#;
    let mut shell = engines.program(Engine::Podman, project.path(), "sh");
    shell.args(["-ec", line]).arg(engines.launcher()).env("SANDTEST_ENGINE", "podman").run().prints("7\n");
    assert_eq!(project.read("file"), "written\n");
}

#[test]
#[ignore = "before a release"]
fn its_row_of_the_benchmark_gives_a_result() {
    let Some(engines) = Engines::shared() else { return };
    let mut bench = Command::new("python3");
    bench.args(["-B", "bench/run.py", "--quick", "launcher", "--binary", env!("CARGO_BIN_EXE_sandtest")]);
    built_launcher();
    engines.equip(&mut bench).current_dir(repository()).run().succeeds().says("| launcher |");
}

#[test]
#[ignore = "tier: containers"]
fn without_a_running_engine_it_says_what_to_do() {
    let project = Project::new(&[("sandtest-linux", "")]).with_own_home();
    Command::new("cp").arg(built_launcher()).arg(project.path().join("sandtest")).run().succeeds();
    let run = || {
        let mut launcher = project.program(project.path().join("sandtest"));
        launcher.arg("test").env("PATH", project.path()).env_remove("SANDTEST_ENGINE").run().exits(125)
    };
    run().says("install one of these").says("OrbStack").says("Colima").says("podman");
    std::os::unix::fs::symlink("/bin/false", project.path().join("docker")).unwrap();
    run().says("no container engine answers");
}
