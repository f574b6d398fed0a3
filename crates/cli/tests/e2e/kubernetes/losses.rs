//! Pods that are taken away at other moments than in [`scale`](super::scale).

use serde_json::json;

use super::{Gate, events, name, project, remaining};
use crate::support::Run;
use crate::support::node::Namespace;

/// With `--keep`, the pod belongs to a keeper, which has to pass on why it is gone.
#[test]
#[ignore = "tier: kubernetes"]
fn a_pod_is_replaced_while_its_stack_starts_and_under_a_keeper() {
    let Some(namespace) = Namespace::new("losses") else { return };
    let gate = Gate::new();
    let service = json!(format!("{}; exec python3 -m http.server 8080", gate.wait()));
    let rest = format!("[services.web]\nrun = {service}\nport = 8080\ntimeout = '10m'\n{}", gate.allow());
    let tests =
        json!({ "tests": [{ "name": "waits", "steps": [{ "run": gate.wait(), "timeout": "10m" }] }] });
    let project = project(&namespace.image, &rest, &[("tests/a.sandtest.yaml", &tests.to_string())]);
    let delete_the_pod = || {
        let [pod] = &remaining(&namespace)[..] else { panic!("there is one at a time") };
        namespace.kubectl(&["delete", "pod", name(pod), "--wait=false"]);
        format!("pod {} was deleted", name(pod))
    };

    // A keeper does not work in this folder.
    std::fs::copy(&namespace.kubeconfig, project.beside("kubeconfig")).unwrap();
    let mut run = project.command(&["test", "--keep", "--json"]).env("KUBECONFIG", "../kubeconfig").start();
    let _first_service = gate.hold(&mut run);
    let while_starting = delete_the_pod();
    drop(gate.hold(&mut run));
    let _first_attempt = gate.hold(&mut run);
    let under_the_test = delete_the_pod();
    gate.open();

    let outcome = run.finish().succeeds().says(&format!("{while_starting}; starting another"));
    let [loss] = &events(&outcome.stdout, "stack_lost")[..] else { panic!("{}", outcome.stdout) };
    assert_eq!(json!([loss["test"]["name"], loss["reason"]]), json!(["waits", under_the_test]));
    let summary = &events(&outcome.stdout, "summary")[0];
    assert_eq!(json!([summary["passed"], summary["failed"]]), json!([1, 0]));
    assert!(remaining(&namespace).is_empty());
}
