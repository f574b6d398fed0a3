//! Whole stacks in a pod.

use std::io::Write;
use std::net::TcpListener;

use super::{project, remaining};
use crate::support::images::Fixture;
use crate::support::node::Namespace;
use crate::support::{Project, Run, Tester};

#[test]
#[ignore = "tier: kubernetes"]
fn notes_passes() {
    let Some(namespace) = Namespace::new("notes") else { return };
    let project = Project::example(Tester::Caller, "notes");
    // Other tests here take a pod for each test. This one's packages would take minutes to send ten times.
    let arguments = ["test", "--backend", "kubernetes", "--image", &namespace.image, "--reset=database"];
    let outcome = namespace.command(&project, &arguments).run();
    outcome.succeeds().says("\n10 passed, 0 failed\n").never_says("warning").never_says("got no response");
    assert!(remaining(&namespace).is_empty() && !project.path().join(".venv").exists());
}

#[test]
#[ignore = "tier: kubernetes"]
fn the_other_resources_run_and_are_reset_beside_an_image_with_no_c_library() {
    let Some(namespace) = Namespace::new("resources") else { return };
    let steps = "[{ sql: insert into t values (1) }, { mongodb: { insert: t, documents: [{ _id: 1 }] } }, \
                 { valkey: [INCR, n], expect: { json: 1 } }, { s3: files, expect: { count: 0 } }, { s3: files/a, body: x }]";
    let tests = format!("tests: [{{ name: a, steps: {steps} }}, {{ name: b, steps: {steps} }}]");
    let files = [("t.sql", "create table t (n int unique);"), ("tests/a.sandtest.yaml", &tests)];
    let helper = namespace.node.registry.add("resources-helper", Fixture::Python);
    let config = format!(
        "[mysql]\nmigrations = 't.sql'\n[mongodb]\n[valkey]\n[s3]\nbuckets = ['files']\n[kubernetes]\nhelper_image = '{helper}'"
    );
    let project = project(&namespace.node.registry.add("resources", Fixture::NoLibc), &config, &files);
    namespace
        .command(&project, &["test", "--reset=database"])
        .run()
        .succeeds()
        .says("\n2 passed, 0 failed\n");
}

const CONFIG: &str = "
mounts = ['../data:/data:ro']
[[setup]]
run = 'echo built > built; echo at home > ~/note'
inputs = []
[[setup]]
run = 'cp version copied'
inputs = ['version']
[postgres]
migrations = { run = 'psql -c \"create table t as select pg_postmaster_start_time() as at\"', inputs = [] }
[services.web]
run = 'python3 -m http.server 8080'
port = 8080
[kubernetes]
ports = [8443]
";

const TESTS: &str = r#"
reset: restart
stubs:
  - { name: api, request: 'GET https://api.example.test:8443/*', respond: { body: stubbed } }
tests:
  - name: set-up and the migration were done elsewhere
    steps:
      - run: cat built ~/note /data/file /workspace/built; id -u
        expect: { stdout: "built\nat home\nmounted\nbuilt\n1000\n" }
      - sql: select at < pg_postmaster_start_time() as earlier from t
        expect: { rows: [{ earlier: true }] }
      - run: touch new /tmp/new ~/new; echo changed > built; rm ~/note
  - name: a restart puts every folder back, and the rest cannot change
    steps:
      - run: test ! -e new -a ! -e /tmp/new -a ! -e ~/new && cat built ~/note
        expect: { stdout: "built\nat home\n" }
      - run: touch /data/new /etc/new 2>&1 | grep -c Read-only
        expect: { stdout: "2\n" }
      - request: GET /built
        expect: { body: "built\n" }
  - name: stubs and allow work by name
    steps:
      - run: env -i curl -sS https://api.example.test:8443/
        expect: { stdout: stubbed }
      - run: python3 -c "import socket; print(socket.create_connection(('host.sandtest.internal', PORT)).recv(9))"
        expect: { stdout: "b'allowed'\n" }
"#;

#[test]
#[ignore = "tier: kubernetes"]
fn an_ordinary_users_long_lived_stack_resets_and_keeps_its_writes_until_it_ends() {
    let Some(namespace) = Namespace::new("long-lived") else { return };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.accept().unwrap().0.write_all(b"allowed"));
    let image = namespace.node.registry.add("user", Fixture::PythonUser);
    let config =
        project(&image, &format!("{CONFIG}[network]\nallow = ['host.sandtest.internal:{port}']"), &[]);
    let tests = TESTS.replace("PORT", &port.to_string());
    let files = [
        ("sandtest.toml", &*config.read("sandtest.toml")),
        ("tests/a.sandtest.yaml", &tests),
        ("../data/file", "mounted\n"),
        ("version", "1\n"),
    ];
    let project = Project::of(Tester::Ordinary, &files);
    let sandtest = |arguments: &[&str]| namespace.command(&project, arguments).run();

    let up = sandtest(&["up", "--name", "pod"]);
    let tested = sandtest(&["test", "--name", "pod"]);
    let exec = |script: &str| sandtest(&["exec", "--name", "pod", "--", "sh", "-ec", script]);
    let written = exec("for file in upload page ~/own /tmp/own; do echo inside > $file; done");
    project.write("page", "edited");
    let (restarted, page) =
        (sandtest(&["restart", "--name", "pod"]), sandtest(&["request", "--name", "pod", "GET", "/page"]));
    project.write("version", "2\n");
    project.write("../data/file", "newer\n");
    let restarted_after_setup = sandtest(&["restart", "--name", "pod"]);
    let kept = exec("cat copied /data/file upload ~/own /tmp/own .sandtest-overridden/*/page");
    project.write(
        "tests/a.sandtest.yaml",
        "reset: restart\ntests: [{ name: a, steps: [run: test ! -e upload] }]",
    );
    let fresh = sandtest(&["test", "--name", "pod"]);
    let stopped = sandtest(&["stop", "--name", "pod"]);
    sandtest(&["down", "--name", "pod"]);

    up.succeeds().says("a pod keeps nothing once it ends");
    tested.succeeds().says("\n3 passed, 0 failed\n");
    written.succeeds();
    restarted
        .succeeds()
        .says("the checkout wins over what was written inside")
        .says("/page; the stack's versions");
    restarted_after_setup.succeeds().never_says("the checkout wins");
    assert_eq!(kept.succeeds().stdout, format!("2\nnewer\n{}", "inside\n".repeat(4)));
    fresh.succeeds();
    page.succeeds().says("edited");
    stopped.exits(2).says("is in a pod, whose files cannot be kept");
    assert!(remaining(&namespace).is_empty());
}

#[test]
#[ignore = "tier: kubernetes"]
fn a_stopped_stacks_files_are_not_given_up_for_a_pod() {
    let Some(namespace) = Namespace::new("moved") else { return };
    let project = project(&namespace.image, "", &[]);
    let sandtest = |arguments: &[&str]| namespace.command(&project, arguments).run();
    sandtest(&["up", "--backend", "namespace"]).succeeds();
    sandtest(&["stop"]).succeeds();
    sandtest(&["up", "--backend", "kubernetes"])
        .exits(2)
        .says("has files that belong to this machine, and not to a pod");
}
