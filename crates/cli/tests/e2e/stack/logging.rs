//! `-v` and `SANDTEST_LOG`.

use super::Site;
use crate::support::{Run, Tester};

#[test]
fn each_phase_is_logged_with_its_time_and_only_when_asked() {
    let site = Site::new("[services.app]\nrun = 'echo up; sleep 600'\nready = { log = 'up' }");
    site.outcome(&["run", "--", "echo", "out"]).succeeds().never_says("start sandbox");
    let flag = site.outcome(&["-v", "run", "--", "echo", "out"]);
    let variable = site.command(&["run", "--", "echo", "out"]).env("SANDTEST_LOG", "debug").run();
    for outcome in [flag, variable] {
        let log = outcome.succeeds().prints("out\n").stderr;
        for phase in ["start sandbox", "start services", "close sandbox"] {
            assert!(log.lines().any(|line| line.contains(phase) && line.contains("time.busy")), "{log}");
        }
    }
    site.command(&["ls"]).env("SANDTEST_LOG", "verbose").run().exits(2).says("write `debug` or `trace`");
}

#[test]
fn the_log_of_a_hang_ends_in_the_phase_that_hangs() {
    let site = Site::new("[[setup]]\nrun = 'sleep 600'");
    let mut running = site.spawn(&["-v", "run", "--", "true"]);
    running.wait_for_text("set-up step");
    assert!(!running.stderr().contains("start services"));
}

#[test]
fn psql_keeps_its_own_v() {
    let site = Site::sharing_caches(Tester::Caller, "[postgres]");
    site.ok(&["up"]);
    site.outcome(&["psql", "-v", "n=7", "-qAt", "-c", r"\echo :n"])
        .succeeds()
        .prints("7\n")
        .never_says("DEBUG");
}
