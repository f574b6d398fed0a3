//! Cached set-up steps. Each step stamps its output with a fresh id, which shows whether it ran.

mod bytecode;
mod databases;
mod files;
mod portable;
mod reads;
mod restored;

use rustix::process::Signal;

use super::{Site, is_running, marker, wait_until};
use crate::support::Tester;

const STAMP: &str = "cat /proc/sys/kernel/random/uuid";

fn stamps(site: &Site, files: &str) -> Vec<String> {
    site.sh(&format!("cat {files}")).lines().map(str::to_owned).collect()
}

fn changed(before: &[String], after: &[String]) -> Vec<bool> {
    assert_eq!(before.len(), after.len());
    before.iter().zip(after).map(|(before, after)| before != after).collect()
}

#[test]
fn an_edit_repeats_exactly_the_steps_that_depend_on_it() {
    let config = |env: &str| {
        format!(
            "[env]\nMODE = '{env}'\n\
             [[setup]]\nrun = '{STAMP} > one'\ninputs = ['a.txt']\n\
             [[setup]]\nrun = '{STAMP} > $HOME/two'\ninputs = ['src/**/*.py']\n\
             [[setup]]\nrun = 'cat README; {STAMP} > three'\n"
        )
    };
    let site = Site::new(&config("a"));
    site.write("a.txt", "1").write("src/x.py", "1").write("README", "1").write(".gitignore", "*.log\n");
    let mut last = stamps(&site, "one $HOME/two three");
    let mut expect = |what: &str, repeated: [bool; 3]| {
        let now = stamps(&site, "one $HOME/two three");
        assert_eq!(changed(&last, &now), repeated, "after {what}");
        last = now;
    };

    expect("nothing", [false; 3]);
    site.write("a.txt", "1").write("debug.log", "x").write("tests/a.sandtest.yaml", "x");
    expect("a rewrite, an ignored file and a test", [false; 3]);
    site.write("README", "2");
    expect("a file that only the last step reads", [false, false, true]);
    site.write("src/deep/y.py", "1");
    expect("a new file under a glob", [false, true, true]);
    site.write("a.txt", "2");
    expect("an edit of the same size", [true; 3]);
    site.write("sandtest.toml", &config("b"));
    expect("a change to [env]", [true; 3]);
    assert!(!site.path().join("one").exists());
}

#[test]
fn a_step_sees_no_ignored_file_and_its_folders_hide_the_hosts() {
    let site =
        Site::new("[[setup]]\nrun = 'test ! -e .venv && mkdir .venv && echo ours > .venv/a'\ninputs = []");
    site.write(".gitignore", ".venv\n").write(".venv/a", "theirs").write(".venv/b", "theirs");
    assert_eq!(site.sh("ls .venv; cat .venv/a"), "a\nours\n");
    site.write(".venv/c", "later");
    assert_eq!(site.sh("ls .venv"), "a\n");
}

#[test]
fn a_project_file_that_a_layer_shadows_is_an_input() {
    let site = Site::new(
        "[[setup]]\nrun = 'echo built >> src/notes; mkdir -p out; touch out/made; rm -f gone'\ninputs = []",
    );
    site.write("src/notes", "one\n").write("src/other", "a\n").write("gone", "");
    assert_eq!(site.sh("cat src/notes src/other; ls out"), "one\nbuilt\na\nmade\n");
    site.write("src/notes", "two\n").write("src/other", "b\n");
    assert_eq!(site.sh("cat src/notes src/other"), "two\nbuilt\nb\n");
    site.write("out/added", "");
    assert_eq!(site.sh("ls out; test ! -e gone"), "added\nmade\n");
}

#[test]
fn a_failed_step_shows_its_output_and_is_not_cached() {
    let site = Site::new(&format!("[[setup]]\nrun = '{STAMP}; exit 7'"));
    let [first, second] = [(); 2].map(|()| site.fails(125, &["run", "--", "true"]));
    assert!(first.contains("exited with code 7") && first.contains("  | "), "{first}");
    assert_ne!(first, second);

    site.write("sandtest.toml", "[[setup]]\nrun = 'sleep 600'\ntimeout = '100ms'");
    assert!(site.fails(125, &["run", "--", "true"]).contains("within its `timeout` of 100ms"));
}

#[test]
fn what_a_killed_step_wrote_is_never_used_and_goes_at_the_next_run() {
    let nap = marker();
    let site =
        Site::new("[[setup]]\nrun = 'echo half > out; sleep $(cat nap); echo whole > out'\ninputs = []");
    let run = site.write("nap", &nap).spawn(&["run", "--", "true"]);
    wait_until("the step", || is_running(&nap));
    run.signal(Signal::KILL);
    run.finish();
    wait_until("the step's end", || !is_running(&nap));

    assert_eq!(site.write("nap", "0").sh("cat out"), "whole\n");
    let files = walkdir::WalkDir::new(site.home()).into_iter().flatten();
    assert_eq!(files.filter(|file| file.file_name() == "out").count(), 1);
}

#[test]
fn a_layer_whose_inputs_changed_under_it_is_not_reused() {
    let site = Site::new(
        "[sandbox]\ncache = ['/gate']\n\
         [[setup]]\nrun = 'touch /gate/waiting; until test -e /gate/open; do sleep 0.01; done; cp in out'\n\
         inputs = ['in']",
    );
    site.write("in", "old");
    let run = site.spawn(&["run", "--", "cat", "out"]);
    let find_gate =
        || walkdir::WalkDir::new(site.home()).into_iter().flatten().find(|it| it.file_name() == "waiting");
    wait_until("the step to wait", || find_gate().is_some());
    site.write("in", "new");
    std::fs::write(find_gate().unwrap().path().with_file_name("open"), "").unwrap();
    run.finish().prints("new");

    site.write("in", "old");
    assert_eq!(site.sh("cat out"), "old");
}

#[test]
fn going_back_does_not_trust_a_cache_folder_that_has_moved_on() {
    let site = Site::new(&format!(
        "[sandbox]\ncache = ['target']\n[[setup]]\nrun = 'cp main target/app; {STAMP} >> target/builds'"
    ));
    for (source, builds) in [("a", 1), ("a", 1), ("b", 2), ("a", 3)] {
        site.write("main", source);
        assert_eq!(site.sh("cat target/app; wc -l < target/builds"), format!("{source}{builds}\n"));
    }
    assert!(!site.path().join("target").exists());
}

#[test]
fn a_misspelt_input_is_pointed_out() {
    let site = Site::new("[[setup]]\nrun = 'true'\ninputs = ['uv.lokc']");
    assert!(site.outcome(&["run", "--", "true"]).stderr.contains("the input `uv.lokc` of `true` matches no"));
}

#[test]
fn python_is_compiled_once_and_a_quick_edit_is_still_seen() {
    let site = Site::new("");
    let import =
        "python3 -v -c 'import app; print(app.N)' 2>&1 | grep -E '^[0-9]$|code object from .*/app\\.'";
    site.write("app.py", "N = 1");
    let written = site.path().join("app.py").metadata().unwrap().modified().unwrap();
    assert!(site.sh(import).ends_with("app.py\n1\n"));
    assert!(site.sh(import).ends_with(".pyc'\n1\n"));

    // The same size and the same second, which is all that Python compares.
    site.write("app.py", "N = 2");
    std::fs::File::open(site.path().join("app.py")).unwrap().set_modified(written).unwrap();
    assert!(site.sh(import).ends_with("2\n"));
    assert!(!site.path().join("__pycache__").exists());
}

#[test]
fn with_shared_writes_edits_reach_the_checkout_and_set_up_does_not() {
    let site = Site::new(
        "[sandbox]\nwrites = 'shared'\n[[setup]]\nrun = 'mkdir .venv; echo ours > .venv/a; touch made'\ninputs = []",
    );
    site.write(".env", "KEY=1");
    let outcome =
        site.outcome(&["run", "--", "sh", "-c", "cat .venv/a .env; echo x > edit; echo y > .venv/b"]);
    assert_eq!(outcome.stdout, "ours\n", "{}", outcome.stderr);
    assert!(outcome.stderr.contains("best effort: .env") && outcome.stderr.contains("changes to made"));
    assert_eq!(site.read("edit"), "x\n");
    assert_eq!(site.path().join(".venv").read_dir().unwrap().count(), 0);
}

#[test]
fn a_step_may_leave_a_closed_folder_in_the_project() {
    let site = Site::of(Tester::Ordinary, "[[setup]]\nrun = 'mkdir closed && chmod 0 closed'\ninputs = []");
    assert_eq!(site.ok(&["run", "--", "stat", "-c", "%a", "closed"]), "0\n");
}
