//! A step runs again when anything that it read has changed, and only then.

use super::{STAMP, Site, Tester, wait_until};
use crate::support::Run;

fn step(tester: Tester, script: &str) -> Site {
    let site = Site::of(tester, &format!("[[setup]]\nrun = '''\n{script}\n{STAMP} > $HOME/stamp'''"));
    site.write(".gitignore", "*.log\n");
    site
}

/// Runs `script` in the project on the host, as the site's tester.
fn edit(site: &Site, script: &str) {
    site.project.program("sh").args(["-ec", script]).run().succeeds();
}

/// Makes each edit in turn. The step must run again and give the reason, or not run if that is empty.
#[track_caller]
fn expect_after(site: &Site, edits: &[(&str, &str)]) {
    let mut last = site.sh("cat $HOME/stamp");
    for (script, reason) in edits {
        edit(site, script);
        let now = site.project.shell("cat $HOME/stamp").succeeds();
        assert_eq!(now.stdout != last, !reason.is_empty(), "after `{script}`: {}", now.stderr);
        assert!(
            reason.is_empty() || now.stderr.contains(&format!("runs again: {reason}\n")),
            "{}",
            now.stderr
        );
        last = now.stdout;
    }
}

#[test]
fn every_way_of_looking_at_a_file_counts_and_other_edits_do_not() {
    let script =
        "cat /workspace/lock current/name; [ -f conf/rc ]; [ -x tool ]; [ -s sized ]; ls list; rm -f old
        mkdir own; ln -s ../libs own/link; (cd own; cat link/../libs/a) & wait";
    for tester in Tester::both() {
        let site = step(tester, script);
        edit(
            &site,
            "mkdir v1 v2 conf list libs src; ln -s v1 current; touch lock v1/name v2/name tool sized list/a libs/a libs/b src/app",
        );
        expect_after(
            &site,
            &[
                (
                    "echo 1 | tee src/app src/new new list/a list/x.log libs/b conf/other v2/name; touch lock",
                    "",
                ),
                ("echo 1 > lock", "`lock` has changed"),
                ("touch conf/rc", "`conf/rc` is new"),
                ("chmod +x tool", "`tool` has changed"),
                ("echo 1 > sized", "`sized` has changed"),
                ("mkdir list/b", "the list of files in `list` has changed"),
                ("ln -sfn v2 current", "`current` has changed"),
                ("echo 1 > libs/a", "`libs/a` has changed"),
                ("touch old", "`old` is new"),
                ("echo lock >> .gitignore", "`lock` is gone"),
                ("sed -i s/wait/wait\\;/ sandtest.toml", "its command or variables have changed"),
            ],
        );
    }
}

#[test]
fn a_program_in_the_project_and_a_name_that_is_not_text_count() {
    let site = Site::new("[[setup]]\nrun = ['./script']");
    site.write("script", &format!("#!./shell\ncat odd/$(printf '\\377'); {STAMP} > $HOME/stamp"));
    edit(&site, "chmod +x script; cp /bin/sh shell; mkdir odd; touch odd/$(printf '\\377')");
    expect_after(
        &site,
        &[
            ("echo >> shell", "`shell` has changed"),
            ("echo 1 > odd/$(printf '\\377')", "something in `odd` has changed"),
        ],
    );
    edit(&site, "chmod -x script");
    assert!(site.fails(125, &["run", "--", "true"]).contains("Permission denied"));
}

#[test]
fn a_step_that_asks_git_follows_the_commits_also_in_a_worktree() {
    let commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m";
    let site = Site::new("[[setup]]\nrun = 'git log -1 --format=%s > version'");
    edit(&site, &format!("git init -q; git add .; {commit} one"));
    assert_eq!(site.sh("cat version"), "one\n");
    edit(&site, &format!("{commit} two; git worktree add -q ../other"));
    assert_eq!(site.sh("cat version"), "two\n");

    let other = site.project.beside("other");
    let version = || site.command(&["run", "--", "cat", "version"]).current_dir(&other).run();
    version().prints("two\n");
    edit(&site, &format!("cd ../other; {commit} three"));
    version().prints("three\n");
}

#[test]
fn going_back_to_an_earlier_version_finds_its_layer() {
    let site = step(Tester::Caller, "cat lock");
    let [first, second, third] = ["a", "b", "a"].map(|lock| site.write("lock", lock).sh("cat $HOME/stamp"));
    assert!(first != second && first == third);
}

#[test]
fn a_file_that_is_edited_after_the_step_has_read_it_is_read_again() {
    let site = Site::new(
        "[sandbox]\ncache = ['/gate']\n[[setup]]\n\
         run = 'cat in > $HOME/out; touch /gate/waiting; until test -e /gate/open; do sleep 0.01; done'",
    );
    let run = site.write("in", "old").spawn(&["run", "--", "sh", "-c", "cat $HOME/out"]);
    let find_gate =
        || walkdir::WalkDir::new(site.home()).into_iter().flatten().find(|it| it.file_name() == "waiting");
    wait_until("the step to wait", || find_gate().is_some());
    site.write("in", "new");
    std::fs::write(find_gate().unwrap().path().with_file_name("open"), "").unwrap();
    run.finish().prints("old");
    site.project.shell("cat $HOME/out").prints("new").says("edited during its last run");
}

#[test]
fn a_step_that_cannot_be_observed_depends_on_the_whole_project() {
    // Nobody may read the memory of a process that is not dumpable.
    let script = "python3 -Ic 'import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.stat(\"/\")'";
    let site = step(Tester::Ordinary, script);
    let changed = "something in the project's folder has changed";
    expect_after(
        &site,
        &[("touch a.log", ""), ("mkdir src; touch src/a", changed), ("echo 1 > src/a", changed)],
    );
}

#[test]
fn signals_and_threads_work_as_they_do_unobserved() {
    let script = "set -e; for i in $(seq 100); do true & test -f lock; done; wait
        sh -c 'kill -TERM $$' || test $? = 143
        python3 -Ic 'import threading as t; t.Thread(target=lambda: open(\"in-thread\")).start()'";
    let site = step(Tester::Caller, script);
    site.write("lock", "").write("in-thread", "");
    expect_after(&site, &[("echo 1 > in-thread", "`in-thread` has changed")]);
}

#[test]
fn a_step_may_trace_processes_of_its_own() {
    let trace = "python3 -Ic 'import ctypes; assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0'";
    let site = step(Tester::Caller, &format!("set -e; echo once >> runs; {trace}"));
    expect_after(&site, &[("touch unread", "something in the project's folder has changed")]);
    assert_eq!(site.sh("cat runs"), "once\n");
}
