//! Limits and the AppArmor profile on a machine with systemd and cgroup v2, which the tests' own may not be.

use std::fs;

use crate::support::{Project, desktop, repository};

const CONFIG: &str = "[sandbox]\nmemory = '64MiB'\ncpus = 0.9\nprocesses = 20\n";
const TESTS: &str = r#"
defaults: { timeout: 5m }
tests:
  - name: memory
    steps:
      - run: perl -e '$text = "x" x (300 << 20)'; test $? = 137
  - name: processes
    steps:
      - run: perl -e 'for (1..40) { (fork // exit) or exec "sleep", 1000 } die'
"#;

#[test]
#[ignore = "tier: qemu"]
fn limits_hold_in_a_scope_and_only_warn_in_a_terminal() {
    let page = fs::read_to_string(repository().join("docs/reference/sandbox.md")).unwrap();
    let manuals = page.lines().find(|line| line.starts_with("systemd-run ")).unwrap();
    let in_scope = |arguments| manuals.replace("sandtest test", &format!("sandtest {arguments}"));
    let project = Project::new(&[("sandtest.toml", CONFIG), ("tests/limits.sandtest.yaml", TESTS)]);
    let [doctor, run, terminals_controllers, test, up, exec] = desktop::type_in(
        &project,
        [
            "sandtest doctor",
            "sandtest run -- cat /proc/self/attr/current",
            "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cgroup.subtree_control",
            manuals,
            &in_scope("up"),
            r#"sandtest exec -- perl -e '$text = "x" x (300 << 20)'"#,
        ],
    );
    doctor.succeeds().says("warning cpus limit: not in force").says("systemd-run --user --scope");
    run.succeeds().says("the processes limit is not in force").says("sandtest (unconfined)");
    terminals_controllers.prints("");
    test.succeeds().says("2 passed").never_says("not in force");
    up.succeeds().never_says("not in force");
    exec.exits(137).says("memory limit");
}
