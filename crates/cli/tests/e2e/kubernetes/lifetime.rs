//! No pod outlives its client.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{name, project, remaining, wait_beside};
use crate::support::node::Namespace;
use crate::support::{Run, processes_with, wait_until};

#[test]
#[ignore = "tier: kubernetes"]
fn a_killed_clients_pod_ends_and_prune_finds_it_and_no_other() {
    let Some(namespace) = Namespace::new("killed") else { return };
    let project = project(&namespace.image, "", &[]);
    let start = |mark: &str| {
        let script = format!("trap '' TERM HUP; echo ready; sleep 1000; : {mark}");
        namespace.command(&project, &["run", "--", "sh", "-c", &script]).start()
    };
    let mark = project.beside("doomed").display().to_string();
    let mut clients = [start(&mark), start("spared")];
    clients.iter_mut().for_each(|client| client.wait_for_text("ready"));
    let [doomed, mut spared] = clients;

    doomed.signal(Signal::KILL);
    let killed = Instant::now();
    wait_until("the pod's processes to end", || processes_with(&mark).is_empty());
    // The one time that a test asserts, since it is a promise. It takes some milliseconds.
    assert!(killed.elapsed() < Duration::from_secs(10));
    wait_beside(&mut spared, || namespace.pods().iter().any(|pod| pod["status"]["phase"] == "Succeeded"));

    // Another home, so as not to prune the caches that all tests share.
    let mut prune = namespace.command(&project, &["prune"]);
    prune.env("SANDTEST_HOME", project.beside("empty")).run().succeeds().says("Deleted 1 leftover pod\n");
    let [running] = &remaining(&namespace)[..] else { panic!("one pod was to be spared") };
    assert_eq!(running["status"]["phase"], "Running");

    namespace.kubectl(&["delete", "pod", name(running), "--wait=false"]);
    spared.finish().exits(125).says(&format!("pod {} was deleted", name(running)));
}

#[test]
#[ignore = "tier: kubernetes"]
fn an_interrupt_deletes_a_pod_that_is_still_waiting_for_a_node() {
    let Some(namespace) = Namespace::new("interrupted") else { return };
    let rest = "[kubernetes]\nnode_selector = { pool = 'none' }\nwait_for_nodes = true\n";
    let project = project(&namespace.image, rest, &[]);
    let mut client = namespace.command(&project, &["run", "--", "true"]).start();
    wait_beside(&mut client, || namespace.pods().iter().any(|pod| pod.to_string().contains("Unschedulable")));
    client.signal(Signal::INT);
    client.finish().exits(130);
    assert!(remaining(&namespace).is_empty());
}
