//! `sandtest prune`. Each test has a store of its own.

use std::process::Stdio;

use serde_json::Value;

use crate::support::images::Fixture;
use crate::support::{Project, Run, Tester};

fn prune(project: &Project) -> [u64; 3] {
    let report: Value =
        serde_json::from_str(&project.sandtest(&["prune", "--json"]).succeeds().stdout).unwrap();
    ["removed", "kept", "freed_bytes"].map(|count| report[count].as_u64().unwrap())
}

#[test]
fn what_a_running_sandbox_uses_goes_only_afterwards() {
    let project = Project::of(Tester::Ordinary, &[("greeting", "hello\n")]).with_own_home();
    project.sandtest(&["prune"]).prints("Freed 0 B: removed 0 cache entries, kept 0 in use\n");
    let image = Fixture::NoLibc.in_layout(&project);
    let arguments = ["run", "--image", &image, "--", "/bin/cat", "greeting", "-", "/bin/cat"];
    let mut cat = project.command(&arguments).start_with(Stdio::piped());
    cat.wait_for_text("hello");

    let [removed, kept, _] = prune(&project);
    assert!(removed == 0 && kept >= 2, "{removed} removed, {kept} kept");
    drop(cat.child.stdin.take());
    assert!(cat.finish().succeeds().stdout.starts_with("hello\n\x7fELF"));

    let [removed, still_kept, freed] = prune(&project);
    assert!((removed, still_kept) == (kept, 0) && freed > 1_000_000, "{removed}, {still_kept}, {freed}");
    project.program("find").arg(project.home()).args(["-not", "-type", "d"]).run().prints("");
}

#[test]
fn a_stopped_sandbox_keeps_its_image_and_set_up() {
    const CONFIG: &str =
        "[[setup]]\nrun = 'mkdir -p /closed/in && cp /proc/sys/kernel/random/uuid /id && chmod 0 /closed'";
    let project = Project::of(Tester::Ordinary, &[("sandtest.toml", CONFIG)]).with_own_home();
    let up = ["up", "--image", &Fixture::Python.in_layout(&project)];
    project.sandtest(&up).succeeds();
    let id = project.sandtest(&["exec", "--", "cat", "/id"]).succeeds().stdout;
    project.sandtest(&["stop"]).succeeds();

    prune(&project);
    project.sandtest(&up).succeeds().never_says("Fetching");
    project.sandtest(&["exec", "--", "cat", "/id"]).prints(&id);

    project.sandtest(&["down"]).succeeds();
    let [_, kept, freed] = prune(&project);
    assert!(kept == 0 && freed > 50_000_000, "{kept} kept, {freed} freed");
}
