//! Long-lived stacks whose clients die, whose keeper is leaving or is of another version, or whose disk is full.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Site, is_running, marker, wait_until};
use crate::support::{Run, processes_with};

#[test]
fn a_killed_client_takes_its_command_along_but_not_what_an_ended_one_left() {
    let (site, [left, run]) = (Site::new(""), [marker(), marker()]);
    site.ok(&["up"]);
    site.exec(&format!("sleep {left} >/dev/null 2>&1 &"));
    let client = site.spawn(&["exec", "--", "sleep", &run]);
    wait_until("the command to start", || site.exec("cat /proc/[0-9]*/cmdline || true").contains(&run));
    client.signal(Signal::KILL);
    wait_until("the command to end", || !is_running(&run));
    assert!(is_running(&left));
}

#[test]
fn up_waits_for_a_keeper_that_is_leaving_and_starts_another() {
    let config = "[services.a]\nready = { log = 'up' }\nrun = \"trap 'echo bye' TERM; echo up; while :; do sleep 1; done\"";
    let site = Site::new(config);
    site.ok(&["up"]);
    site.signal_keeper(Signal::TERM);
    let log = site.home().join("state/sandboxes").join(site.name().as_str()).join("log.jsonl");
    wait_until("the keeper to wind down", || std::fs::read_to_string(&log).unwrap().contains("bye"));
    assert_eq!(site.json(&["up", "--json"])["up"], "resumed");
}

#[test]
fn the_folder_of_a_start_that_got_nowhere_goes_at_the_next_down() {
    let site = Site::new("");
    let all = site.home().join("state/sandboxes");
    for folder in ["stillborn", "recordless/files"] {
        std::fs::create_dir_all(all.join(folder)).unwrap();
    }
    site.fails(2, &["down", "--name", "stillborn"]);
    assert_eq!([all.join("stillborn").exists(), all.join("recordless").exists()], [false, true]);
}

#[test]
fn a_keeper_of_another_version_says_so_and_can_be_stopped_and_resumed() {
    let site = Site::new("");
    for protocol in ["keeper", "agent"] {
        let patch = format!(
            "LC_ALL=C sed 's|sandtest-{protocol}/[0-9a-f]\\{{8\\}}|sandtest-{protocol}/00000000|g' \"$SANDTEST\""
        );
        let script = format!("{patch} > ../other && chmod +x ../other && ../other up && rm ../other");
        site.project.program("sh").args(["-c", &script]).run().succeeds();
        let refusal = site.fails(125, &["exec", "--", "true"]);
        assert!(
            refusal.contains(&format!("speaks sandtest-{protocol}/00000000; stop it and start it")),
            "{refusal}"
        );
        assert_eq!(site.status(), "running");
        site.ok(&["stop"]);
    }
    site.ok(&["up"]);
    site.exec("true");
}

#[test]
fn a_full_disk_is_named_and_costs_a_stack_nothing_that_it_had() {
    const SCRIPT: &str = r#"
        mkdir "$SANDTEST_HOME" && mount -t tmpfs -o size=8m none "$SANDTEST_HOME" || exit
        ballast=$SANDTEST_HOME/ballast
        try() { "$SANDTEST" "$@" >&2; echo "$1 $?"; }
        try up
        try exec -- sh -c 'echo kept > /tmp/a'
        cat /dev/zero > "$ballast"
        try exec -- sh -c 'echo lost > /tmp/b'
        try stop
        try up
        rm "$ballast"
        try up
        "$SANDTEST" exec -- cat /tmp/a
        cat /dev/zero > "$ballast"
        try down
        ls -A "$SANDTEST_HOME/state/sandboxes""#;
    let site = Site::new("");
    let outcome = site.project.program("unshare").args(["-Urm", "sh", "-c", SCRIPT]).run();
    let outcome = outcome.prints("up 0\nexec 0\nexec 1\nstop 0\nup 3\nup 0\nkept\ndown 0\n");
    outcome.says("did not stop cleanly").says("free some space");
}

#[test]
fn a_keeper_that_dies_under_a_test_breaks_the_run() {
    let site = Site::new("[services.a]\nrun = 'sleep 600'");
    site.write(
        "tests/a.sandtest.yaml",
        "tests: [{ name: a, steps: [{ mail: a@example.com, timeout: 10m }] }]",
    );
    let mut run = site.spawn(&["test", "--json", "--keep"]);
    run.wait_for_text("test_started");
    let stacks: Value = serde_json::from_str(&site.ok(&["ls", "--json"])).unwrap();
    for keeper in processes_with(stacks[0]["name"].as_str().unwrap()) {
        kill_process(Pid::from_raw(keeper.cast_signed()).unwrap(), Signal::KILL).unwrap();
    }
    run.finish().exits(3).says("was stopped or killed during the run");
}

#[test]
fn up_starts_a_resource_that_has_ended_and_keeps_its_data() {
    let site = Site::new("[postgres]");
    site.ok(&["up"]);
    site.ok(&["psql", "-c", "create table t as select 1"]);
    site.outcome(&["psql", "-c", "copy (select) to program 'cat; kill -9 $(head -1 postmaster.pid)'"]);
    wait_until("`restart` to refuse", || site.outcome(&["restart"]).stderr.contains("`up` starts it again"));
    site.outcome(&["up", "--json"]).succeeds().says(r#""resumed""#).says("service `postgres` was killed");
    assert_eq!(site.ok(&["psql", "-Atc", "select count(*) from t"]), "1\n");
    assert_eq!(site.json(&["up", "--json"])["up"], "already_running");
}

#[test]
fn a_database_resumes_whatever_its_killed_server_left() {
    let site = Site::new("[postgres]");
    site.ok(&["up"]);
    // A rollback that never reached the log leaves an unlogged table like this, with only the file of its rows.
    let path = site.ok(&["psql", "-qAtc", "create unlogged table t (); select pg_relation_filepath('t')"]);
    let damage = format!("copy (select) to program 'cat; rm {}_init'", path.trim());
    site.ok(&["psql", "-c", "select pg_switch_wal()", "-c", &damage]);
    // The lock file now names a process that any sandbox has.
    site.ok(&["psql", "-c", "copy (select) to program 'cat; sed -i 1c1 postmaster.pid'"]);
    site.signal_keeper(Signal::KILL);
    wait_until("the keeper to end", || site.status() == "stopped");
    site.ok(&["up"]);
    assert_eq!(site.ok(&["psql", "-Atc", "select count(*) from t"]), "0\n");
    assert!(site.ok(&["logs", "postgres"]).contains("File exists"));
}
