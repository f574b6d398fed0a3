//! What the `[kubernetes]` table does to a pod, and what is said of one that cannot start.

use serde_json::json;

use super::{project, remaining};
use crate::support::images::{Fixture, PASSWORD, Registry, USER};
use crate::support::node::Namespace;
use crate::support::{Run, wait_until};

fn runtime_class(name: &str, handler: &str) -> String {
    json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": name }, "handler": handler }).to_string()
}

/// The image has no shell, no C library and no account; the helper is on a registry with a login.
#[test]
#[ignore = "tier: kubernetes"]
fn each_setting_reaches_the_pod_and_postgres_runs_beside_any_image() {
    let Some(namespace) = Namespace::new("settings") else { return };
    let private = Registry::with_login();
    namespace.node.offer(&private);
    let login = [("server", &*private.host()), ("username", USER), ("password", PASSWORD)];
    let login = login.map(|(key, value)| format!("--docker-{key}={value}"));
    namespace.kubectl(&["create", "secret", "docker-registry", "login", &login[0], &login[1], &login[2]]);
    namespace.apply(&runtime_class("plain", "runc"));
    let rest = format!(
        "memory = '1GiB'\nprocesses = 100\n[postgres]\nmigrations = 'schema.sql'\n\
         [kubernetes]\ncontext = 'tests'\nnamespace = 'settings'\nruntime_class = 'plain'\ndeadline = '1h'\n\
         node_selector = {{ 'kubernetes.io/hostname' = 'node1' }}\npull_secrets = ['login']\nhelper_image = '{}'",
        private.add("helper", Fixture::Python)
    );
    let schema = "create table words (word text); insert into words values ('b'), ('C'), ('a');";
    let project =
        project(&namespace.node.registry.add("bare", Fixture::NoLibc), &rest, &[("schema.sql", schema)]);
    let sandtest = |arguments: &[&str]| namespace.command(&project, arguments).run();

    let up = sandtest(&["up"]);
    let pods = namespace.pods();
    let query = "select string_agg(word, '' order by word), extract(hour from timestamptz '2030-01-01 0:00Z' at time zone 'Asia/Tokyo') from words";
    let (answer, sockets) =
        (sandtest(&["psql", "-Atc", query]), sandtest(&["exec", "--", "/bin/cat", "/proc/net/tcp"]));
    let token = sandtest(&["exec", "--", "/bin/cat", "/run/secrets/kubernetes.io/serviceaccount/token"]);
    sandtest(&["down"]).succeeds();

    up.succeeds().says("the processes limit is not in force");
    answer.prints("abC|9\n");
    sockets.says("0100007F:1538").never_says("00000000:1538");
    token.exits(1).says("No such file");
    let spec = &pods[0]["spec"];
    assert_eq!(
        json!([
            spec["runtimeClassName"],
            spec["nodeSelector"]["kubernetes.io/hostname"],
            spec["activeDeadlineSeconds"]
        ]),
        json!(["plain", "node1", 3600])
    );
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({ "memory": "1073741824" }));
    assert!(spec["containers"][0]["image"].as_str().unwrap().ends_with(&Fixture::NoLibc.digest()));
    assert_eq!(spec["automountServiceAccountToken"], false);
    assert!(remaining(&namespace).is_empty());

    let unconfined = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "x" }, "spec": { "containers": [{ "name": "x", "image": "x" }] } });
    namespace.try_to_apply(&unconfined.to_string()).exits(1).says("violates PodSecurity \"restricted");
}

#[test]
#[ignore = "tier: kubernetes"]
fn a_helper_needs_only_sh_and_tar() {
    let Some(namespace) = Namespace::new("helper") else { return };
    let rest = "[kubernetes]\nhelper_image = 'localhost/sh-and-tar:1'";
    let project = project(&namespace.image, rest, &[("file", "sent")]);
    let script = "cat file; head -c 70000000 /dev/zero > /dev/shm/more-than-a-containers";
    namespace.command(&project, &["run", "--", "sh", "-c", script]).run().prints("sent");
    assert!(remaining(&namespace).is_empty());
}

#[test]
#[ignore = "tier: kubernetes"]
fn doctor_runs_a_pod_and_finds_out_a_limit_that_does_not_hold() {
    let Some(namespace) = Namespace::new("doctor") else { return };
    let rest = "memory = '1GiB'\n[kubernetes]\nhelper_image = 'localhost/busybox:1'";
    let project = project(&namespace.image, rest, &[]);
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let outcome = namespace.command(&project, &["doctor"]).run().succeeds();
    outcome.says(&format!("pod: one ran on Linux {kernel}")).says("warning memory limit in the pod");
    assert!(remaining(&namespace).is_empty());
}

#[test]
#[ignore = "tier: kubernetes"]
fn a_pod_that_cannot_start_gives_the_clusters_reason_and_is_deleted() {
    let Some(namespace) = Namespace::new("reasons") else { return };
    namespace.apply(&runtime_class("absent", "absent"));
    let missing = format!("helper_image = '{}/missing'", namespace.node.registry.host());
    let cases = [
        ("node_selector = { pool = 'none' }", "didn't match Pod's node affinity/selector"),
        (&missing, "missing:latest"),
        ("helper_image = 'localhost/pause:1'", "an image with `sh` and `tar`"),
        ("runtime_class = 'unknown'", "RuntimeClass \"unknown\" not found"),
        ("runtime_class = 'absent'", "no runtime for \"absent\""),
        ("namespace = 'default'", "the Role in deploy/kubernetes.yaml"),
        ("context = 'other'", "cannot find a Kubernetes cluster"),
    ];
    let projects = cases.map(|(line, _)| project(&namespace.image, &format!("[kubernetes]\n{line}"), &[]));
    let runs = projects.each_ref().map(|project| namespace.command(project, &["run", "--", "true"]).start());
    for (run, (_, reason)) in runs.into_iter().zip(cases) {
        run.finish().exits(125).says(reason).never_says("start_timeout");
    }
    wait_until("the pods to go", || remaining(&namespace).is_empty());
}
