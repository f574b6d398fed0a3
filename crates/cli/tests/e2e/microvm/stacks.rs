//! Whole stacks in a microVM.

use serde_json::json;

use super::{Subject, family, kill, named};
use crate::support::microvm::release;
use crate::support::{Project, Run, Tester, processes_with, wait_until};

#[test]
#[ignore = "tier: qemu"]
fn notes_passes_on_the_guests_kernel() {
    let subject = Subject::of(Tester::Ordinary, Project::example(Tester::Ordinary, "notes"));
    let step = json!({ "run": "uname -r", "expect": { "stdout": format!("{}\n", release()) } });
    subject
        .project
        .write("kernel", json!({ "tests": [{ "name": "its own kernel", "steps": [step] }] }).to_string());
    // Emulated, compiling its packages takes minutes. Set-up in a guest has a smaller test below.
    subject.sandtest(&["run", "--", "true"]).succeeds();
    // Emulated, on a busy machine, Python can take longer than the defaults to load the app and its SDK.
    subject.project.write(
        "sandtest.toml",
        subject.project.read("sandtest.toml")
            + "timeout = '5m'\n[tests]\ntimeout = '5m'\nreset = 'database'\n",
    );
    subject
        .sandtest(&["test", "--backend", "microvm", "tests", "kernel"])
        .succeeds()
        .says("\n11 passed, 0 failed\n");
}

#[test]
#[ignore = "tier: qemu"]
fn a_resource_is_reached_by_name_and_traced_and_snapshots_fall_back() {
    let subject = Subject::new("[valkey]\n[tests]\nsnapshot = true\ntimeout = '5m'");
    let tests = "tests: [{ name: a, steps: [run: valkey-cli -h valkey get a; false] }, { name: b, steps: [valkey: [PING]] }]";
    subject.project.write("tests/a.sandtest.yaml", tests);
    let outcome = subject.sandtest(&["test", "--jobs=1"]).exits(1).says("1 passed, 1 failed");
    outcome.says("GET a → miss").says("the processes of a microVM cannot be saved");
}

#[test]
#[ignore = "tier: qemu"]
fn a_long_lived_stack_has_its_set_up_sees_edits_and_keeps_its_files_through_a_crash() {
    let step = "[[setup]]\nrun = 'rm old; mkdir built; uname -r > built/by'\ninputs = ['old']\n";
    let subject = Subject::new(step);
    let project = &subject.project;
    for (file, text) in [("old", ""), ("edited", "before\n"), ("files.sh", include_str!("files.sh"))] {
        project.write(file, text);
    }
    let inside = |script: &str| subject.sandtest(&["exec", "--", "sh", "-c", script]);

    let mark = project.path().to_str().unwrap();
    subject.command(&["up"]).env("MARK", mark).run().succeeds().says("Set-up");
    inside("test ! -e old && cat built/by edited && echo kept > ~/file")
        .prints(&format!("{}\nbefore\n", release()));
    inside("sh files.sh").prints("fine\n");
    project.write("edited", "after\n");
    subject.sandtest(&["restart"]).succeeds();
    inside("cat edited; rm edited").prints("after\n");

    let is_ours = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| String::from_utf8_lossy(&all).contains(mark))
    };
    let keeper = processes_with(sandtest_stack::KEEPER_NAME).into_iter().find(is_ours).unwrap();
    let mut under_way = subject.command(&["exec", "--", "sh", "-c", "echo ready; sleep 1000"]).start();
    under_way.wait_for_text("ready");
    kill(named(&family(keeper), "qemu-system"));
    under_way.finish().exits(125).says("the microVM's QEMU was killed by signal 9\n").says("console");
    wait_until("the keeper's end", || !is_ours(&keeper));
    subject.sandtest(&["logs"]).says("the microVM's QEMU was killed by signal 9");

    // The host mounted the layers, so nothing is lost, and they are the same on either backend.
    subject.sandtest(&["up", "--backend", "namespace"]).succeeds().never_says("Set-up");
    inside("test ! -e edited && cat ~/file built/by").prints(&format!("kept\n{}\n", release()));
    assert_eq!(project.read("edited"), "after\n");
}
