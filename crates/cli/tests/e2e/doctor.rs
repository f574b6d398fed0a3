//! `sandtest doctor` tries the real steps, and names the one that fails.

use std::fs;

use serde_json::Value;

use crate::support::{Project, Run, Tester, repository};

#[test]
fn a_working_machine_passes() {
    for tester in Tester::both() {
        let report = Project::of(tester, &[]).sandtest(&["doctor", "--json"]).succeeds().stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        let findings = report["findings"].as_array().unwrap();
        let checks: Vec<_> = findings.iter().map(|finding| finding["check"].as_str().unwrap()).collect();
        assert_eq!(
            checks,
            [
                "store",
                "namespaces",
                "overlays",
                "commands",
                "interception",
                "memory limit",
                "cpus limit",
                "processes limit"
            ]
        );
        assert!(findings[..5].iter().all(|finding| finding["status"] == "ok"), "{report}");
    }
}

/// Runs `script` as root of a user and mount namespace of its own, whose settings touch nothing else.
fn on_a_changed_machine(project: &Project, script: &str) -> crate::support::Outcome {
    project.program("unshare").args(["--map-root-user", "--mount", "sh", "-ec", script]).run()
}

#[test]
fn without_user_namespaces_it_prints_the_setting() {
    let project = Project::new(&[]).with_own_home();
    let run = |command| {
        on_a_changed_machine(
            &project,
            &format!(r#"echo 0 > /proc/sys/user/max_user_namespaces; "$SANDTEST" {command}"#),
        )
    };
    run("doctor")
        .exits(1)
        .says("fault   namespaces: cannot create namespaces")
        .says("user.max_user_namespaces=");
    run("run -- touch ran").exits(125).says("run `sandtest doctor` for the fix");
    assert!(!project.path().join("ran").exists());
}

#[test]
fn with_a_masked_proc_it_names_that_step() {
    let script = r#"mount -t tmpfs masked /proc/tty; "$SANDTEST" doctor"#;
    on_a_changed_machine(&Project::new(&[]).with_own_home(), script)
        .exits(1)
        .says("namespaces: cannot mount /proc");
}

/// The tests' kernel may lack Ubuntu's setting, so a file stands in for it. Masking `/proc` makes the sandbox fail.
#[test]
fn the_workflows_step_is_what_it_advises_on_ubuntu() {
    const RESTRICTED: &str = r#"
mount -t tmpfs settings /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
export GITHUB_ACTIONS=true PATH="$PATH:/usr/sbin"
sudo() { "$@"; }
"#;
    let page = fs::read_to_string(repository().join("docs/guides/ci.md")).unwrap();
    let step = page.lines().map(str::trim).find(|line| line.starts_with("- run: sudo sysctl")).unwrap();
    let project = Project::new(&[]).with_own_home();
    let after = |typed| on_a_changed_machine(&project, &format!("{RESTRICTED}{typed}\n\"$SANDTEST\" doctor"));
    after("").says(step);
    after(step.trim_start_matches("- run: ")).says("cannot mount /proc").never_says("AppArmor");
}

#[test]
fn without_the_packet_filter_it_warns() {
    let outcome = Project::new(&[]).command(&["doctor"]).env("SANDTEST_INTERCEPT", "ports").run();
    outcome.succeeds().says("warning interception: stubs and `allow` work only by name").says("modprobe");
}

#[test]
fn a_switch_with_an_unknown_value_is_pointed_out() {
    let project = Project::new(&[]);
    let with = |value| project.command(&["schema", "config"]).env("SANDTEST_KVM", value).run().succeeds();
    with("0").says("warning: SANDTEST_KVM=0 has no effect; its one value is `off`");
    with("off").never_says("warning:");
}
