//! What is said, and what is left, when a machine cannot start or dies.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::{Subject, family, kill, named};
use crate::support::microvm::release;
use crate::support::{Run, wait_until};

impl Subject {
    /// With a store of its own, to see what is left in it.
    fn apart() -> Self {
        let Self { project, tools } = Self::new("");
        Self { project: project.with_own_home(), tools }
    }

    fn run(&self, launcher: &str, script: &str) -> std::process::Command {
        let mut command = self.command(&["run", "--", "sh", "-c", script]);
        command
            .env("SANDTEST_QEMU", self.tools.launcher(launcher))
            .env("SANDTEST_KERNEL", self.tools.kernel());
        command
    }

    #[track_caller]
    fn assert_no_scratch(&self) {
        assert_eq!(fs::read_dir(self.project.home().join("cache/v1/scratch")).unwrap().count(), 0);
    }
}

fn is_running(pid: &u32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
#[ignore = "tier: qemu"]
fn a_panic_and_a_boot_that_hangs_show_the_console() {
    let subject = Subject::apart();
    let panicked = subject.run("qemu-without-init", "true").run().exits(125);
    panicked.says("the microVM's kernel panicked\nThe end of its console:").says("Unable to mount root");
    subject.assert_no_scratch();

    let mut hanging = subject.run("qemu-that-never-starts", "true");
    let hung = hanging.env("SANDTEST_BOOT_TIMEOUT", "3s").run().exits(125);
    hung.says("did not boot within 3s; set SANDTEST_BOOT_TIMEOUT").says("console");
    subject.assert_no_scratch();
}

#[test]
#[ignore = "tier: qemu"]
fn nothing_outlives_a_killed_qemu_or_a_killed_caller() {
    let subject = Subject::apart();
    for victim in ["qemu-system", "sandtest"] {
        let mut running = subject.run("qemu", "echo written > file; echo ready; sleep 1000").start();
        running.wait_for_text("ready");
        let processes = family(running.child.id());
        if victim == "sandtest" {
            running.signal(Signal::KILL);
            wait_until("the machine's end", || !processes.iter().any(is_running));
            subject.sandtest(&["ls"]).succeeds();
        } else {
            kill(named(&processes, victim));
            running.finish().exits(125).says("the microVM's QEMU was killed by signal 9\n").says("console");
            assert!(!processes.iter().any(is_running));
        }
        subject.assert_no_scratch();
        assert!(!subject.project.path().join("file").exists());
    }
}

#[test]
#[ignore = "tier: qemu"]
fn a_long_lived_stack_takes_relative_paths_from_where_it_was_started() {
    let subject = Subject::apart();
    subject.project.write("kernel", "no kernel");
    std::os::unix::fs::symlink(subject.tools.launcher("qemu"), subject.project.path().join("qemu")).unwrap();
    let mut up = subject.command(&["up"]);
    up.env("SANDTEST_QEMU", "./qemu").env("SANDTEST_KERNEL", "kernel").run().says("not a bzImage");
}

#[test]
#[ignore = "tier: qemu"]
fn doctor_says_what_is_missing() {
    let subject = Subject::new("");
    let with = |name: &str, value: &Path| subject.command(&["doctor"]).env(name, value).run();
    let mut without_qemu = subject.command(&["doctor"]);
    let without_qemu = without_qemu.env_remove("SANDTEST_QEMU").env("PATH", "/nowhere").run().exits(1);
    without_qemu.says("no qemu-system-x86_64 on PATH").says("apt install qemu-system-x86");
    let text = subject.project.path().join("sandtest.toml");
    with("SANDTEST_QEMU", &text).exits(1).says("sandtest.toml, which is not a program");
    with("SANDTEST_KERNEL", &text).exits(1).says("guest kernel: cannot use").says("not a bzImage");
    let emulated = with("SANDTEST_KVM", Path::new("off")).succeeds();
    emulated.says("KVM: the microVM is emulated in software").says(&format!("ran on Linux {}", release()));
    subject.sandtest(&["doctor", "--backend", "namespace"]).succeeds().never_says("QEMU");
}
