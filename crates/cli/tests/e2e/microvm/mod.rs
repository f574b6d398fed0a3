//! The microvm backend, mostly as an ordinary user. Without KVM each boot takes seconds, so a test
//! shows all that it can with one.

mod confinement;
mod failures;
mod stacks;

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::behaviour;
use crate::support::microvm::{Tools, release};
use crate::support::{Outcome, Project, Run, Tester};

/// A project, and the means to run sandtest on it in a microVM.
struct Subject {
    project: Project,
    tools: Tools,
}

impl Subject {
    /// `config` continues the `[sandbox]` table.
    fn new(config: &str) -> Self {
        Self::configured(Tester::Ordinary, config)
    }

    fn configured(tester: Tester, config: &str) -> Self {
        let config = format!("[sandbox]\nbackend = 'microvm'\n{config}");
        Self::of(tester, Project::of(tester, &[("sandtest.toml", &config)]))
    }

    fn of(tester: Tester, project: Project) -> Self {
        Self { project, tools: Tools::of(tester) }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.project.command(arguments);
        self.tools.equip(&mut command);
        command
    }

    #[track_caller]
    fn sandtest(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).run()
    }
}

/// A process and all beneath it.
fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children = lists.collect::<Vec<_>>().join(" ");
    children.split_whitespace().flat_map(|child| family(child.parse().unwrap())).chain([pid]).collect()
}

/// The one among `processes` whose program's name holds `word`.
#[track_caller]
fn named(processes: &[u32], word: &str) -> u32 {
    let has_word = |pid: &u32| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.split('\0').next().unwrap().contains(word)
    };
    processes.iter().copied().filter(has_word).min().unwrap()
}

fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL).unwrap();
}

#[test]
#[ignore = "tier: qemu"]
fn the_behaviour_suite_passes() {
    let Subject { project, tools } = &Subject::new("");
    // That one looks for the cgroup on the host. `confinement` measures the limit instead.
    let mut suite = behaviour::suite(project, "microvm", &["enforced_cpus_set_the_quota"]);
    let outcome = tools.equip(&mut suite).env("CI", "true").run().succeeds();
    outcome.says("behaviour::limits::enforced_memory").says(" 0 failed");
}

#[test]
#[ignore = "takes minutes under emulation"]
fn thirty_boots_in_a_row_succeed() {
    let subject = Subject::new("");
    for _ in 0..30 {
        subject.sandtest(&["run", "--", "uname", "-r"]).prints(&format!("{}\n", release()));
    }
}
