use sandtest_sandbox::{Command, Exit, LimitKind, Limits, Options};

use super::{Subject, in_pod, output, perl, sh, sh_fails};
use crate::support::skip;

const GROW: &str = "my $text = 'x' x (300 << 20); print length $text";

async fn limited(limits: Limits) -> Subject {
    Subject::with(Options { limits, ..Options::default() }).await
}

/// The subject, if this user may have its limit here.
async fn in_force(limits: Limits) -> Option<Subject> {
    let subject = limited(limits).await;
    let refusal = subject.sandbox.limits()[0].not_in_force.clone();
    // The tests' node applies no limit, and must be found out.
    if in_pod() {
        assert!(refusal.as_ref().is_some_and(|reason| reason.contains("pod")), "{refusal:?}");
        return None;
    }
    refusal.inspect(|reason| skip(reason)).is_none().then_some(subject)
}

#[tokio::test]
async fn reported_as_in_force_exactly_when_it_is() {
    let subject = limited(Limits { memory: Some(64 << 20), ..Limits::default() }).await;
    let [limit] = subject.sandbox.limits() else { panic!("one limit was asked for") };
    let expected = if limit.not_in_force.is_some() { Exit::Code(0) } else { Exit::OutOfMemory };
    assert_eq!((limit.kind, output(&subject.view, perl(GROW)).await.exit), (LimitKind::Memory, expected));
}

#[tokio::test]
async fn enforced_memory_kills_the_command_and_not_the_sandbox() {
    let Some(subject) = in_force(Limits { memory: Some(64 << 20), ..Limits::default() }).await else {
        return;
    };
    assert_eq!(output(&subject.view, perl(GROW)).await.exit, Exit::OutOfMemory);
    assert_eq!(output(&subject.view, Command::shell("kill -KILL $$")).await.exit, Exit::Signal(9));
}

#[tokio::test]
async fn enforced_processes_stop_forks() {
    let Some(subject) = in_force(Limits { processes: Some(20), ..Limits::default() }).await else { return };
    let script = "for i in $(seq 40); do sleep 1000 & done";
    assert!(sh_fails(&subject.view, script).await.to_lowercase().contains("fork"));
}

#[tokio::test]
async fn enforced_cpus_set_the_quota_in_a_cgroup_that_goes_with_the_sandbox() {
    let Some(subject) = in_force(Limits { cpus: Some(0.5), ..Limits::default() }).await else { return };
    let membership = sh(&subject.view, "grep sandtest- /proc/self/cgroup").await;
    let (controllers, path) = membership.trim().split_once(':').unwrap().1.split_once(':').unwrap();
    let folder = std::path::PathBuf::from(format!("/sys/fs/cgroup/{controllers}{path}"));
    let quota = ["cpu.max", "cpu.cfs_quota_us"]
        .iter()
        .find_map(|file| std::fs::read_to_string(folder.join(file)).ok());
    assert_eq!(quota.unwrap().split_whitespace().next(), Some("50000"));
    subject.sandbox.close().await;
    assert!(!folder.exists());
}
