//! One suite over many pods.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Gate, events, name, project, remaining};
use crate::support::node::Namespace;
use crate::support::{Run, wait_for, wait_until};

const CONFIG: &str = "
[postgres]
migrations = 'schema.sql'
[services.web]
run = 'python3 -m http.server 8080'
port = 8080
[tests]
reset = 'database'
";

/// Every seventh fails, and each fails if it meets another's rows. The first eight wait at a gate.
fn test(number: u32, gate: &Gate) -> Value {
    let steps = [
        json!({ "sql": format!("insert into rows values ({number})") }),
        json!({ "run": if number <= 8 { gate.wait() } else { "true".into() }, "timeout": "10m" }),
        json!({ "sql": "select number from rows", "expect": { "rows": [{ "number": number }] } }),
        json!({ "request": if number.is_multiple_of(7) { "GET /missing" } else { "GET /schema.sql" }, "expect": { "status": 200 } }),
    ];
    json!({ "name": format!("test {number}"), "steps": steps })
}

/// Each test's outcome, and the step that it failed at.
fn results(output: &str) -> BTreeMap<String, Value> {
    let finished = events(output, "test_finished");
    assert_eq!(finished.len(), 200, "{output}");
    finished.iter().map(|test| (test["name"].to_string(), json!([test["outcome"], test["step"]]))).collect()
}

#[test]
#[ignore = "tier: kubernetes"]
fn two_hundred_tests_over_eight_pods_give_what_namespaces_give_though_a_pod_is_deleted() {
    let Some(namespace) = Namespace::new("scale") else { return };
    let gate = Gate::new();
    let tests =
        json!({ "tests": (1..=200).map(|number| test(number, &gate)).collect::<Vec<_>>() }).to_string();
    let files = [("schema.sql", "create table rows (number int)"), ("tests/all.sandtest.yaml", &tests)];
    let project = project(&namespace.image, &(CONFIG.to_owned() + &gate.allow()), &files);

    // With eight tests at the gate, each pod is in the middle of one.
    let mut run = namespace.command(&project, &["test", "--jobs=8", "--json"]).start();
    let held = [(); 8].map(|()| gate.hold(&mut run));
    let pods = remaining(&namespace);
    assert_eq!(pods.len(), 8);
    namespace.kubectl(&["delete", "pod", name(&pods[0]), "--wait=false"]);
    let eviction = wait_for("the loss", || events(&run.stdout(), "stack_lost").pop());
    drop(held);
    gate.open();

    let on_pods = run.finish().exits(1).stdout;
    let on_namespaces =
        project.sandtest(&["test", "--backend=namespace", "--jobs=2", "--json"]).exits(1).stdout;
    assert_eq!(results(&on_pods), results(&on_namespaces));
    let summary = &events(&on_pods, "summary")[0];
    assert_eq!(json!([summary["passed"], summary["failed"]]), json!([172, 28]));

    assert_eq!(events(&on_pods, "stack_lost").len(), 1);
    assert!(
        eviction["reason"].as_str().unwrap().contains(&format!("pod {} was deleted", name(&pods[0]))),
        "{eviction}"
    );
    let started = events(&on_pods, "test_started");
    assert_eq!(started.iter().filter(|test| test["name"] == eviction["test"]["name"]).count(), 2);
    assert!(started.iter().map(|test| test["worker"].as_u64()).collect::<BTreeSet<_>>().len() >= 8);
    wait_until("the pods to go", || remaining(&namespace).is_empty());
}
