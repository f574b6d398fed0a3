//! An edit that the server acknowledges is in the checkout.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::client::{Server, assert_fails, encode};
use crate::support::Project;

const REFUSAL: &str = "would not reach the checkout";

fn write(path: &str) -> Value {
    json!({ "path": path, "dataBase64": encode("new") })
}

#[test]
fn a_change_that_would_stay_in_the_sandbox_is_refused() {
    let config = "sandbox.cache = ['target']\n[[setup]]\nrun = 'mkdir -p app/built && touch app/built/old'\ninputs = []";
    let project = Project::new(&[
        ("sandtest.toml", config),
        (".env", "A=1"),
        ("app/main", ""),
        ("draft/built/new", ""),
    ]);
    for (link, target) in [("linked", "app/built"), ("dangling", "app/built/missing"), ("outside", "/tmp")] {
        symlink(target, project.path().join(link)).unwrap();
    }
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    let copy = |from: &str, to: &str| json!({ "sourcePath": from, "destinationPath": to, "recursive": true });
    for path in ["app/built/new", "target/new", ".env", "linked/new", "dangling", "outside/new"] {
        let path = format!("/workspace/{path}");
        for (method, params) in [
            ("fs/writeFile", write(&path)),
            ("fs/createDirectory", json!({ "path": path })),
            ("fs/open", json!({ "path": path, "handleId": "h", "mode": "replace" })),
            ("fs/copy", copy("/workspace/app/main", &path)),
        ] {
            assert_fails(client.call(method, params), -32600, REFUSAL);
        }
    }
    assert_fails(client.call("fs/copy", copy("/workspace/draft", "/workspace/app")), -32600, REFUSAL);
    for path in ["/workspace/app/built/old", "/workspace/app"] {
        assert_fails(client.call("fs/remove", json!({ "path": path })), -32600, REFUSAL);
    }

    client.call("fs/remove", json!({ "path": "/workspace/linked" })).unwrap();
    client.call("fs/writeFile", write("/tmp/scratch")).unwrap();
    client.call("fs/writeFile", write("/workspace/app/main")).unwrap();
    assert_eq!((project.read("app/main"), project.path().join("linked").is_symlink()), ("new".into(), false));
}

#[test]
fn a_stack_that_keeps_its_writes_takes_edits_only_if_that_was_asked_for() {
    let project = Project::new(&[]).with_own_home();
    project.sandtest(&["up", "--name", "served"]).succeeds();
    let server = Server::start(&project, &["--name", "served"]);
    assert_fails(server.client().call("fs/writeFile", write("/workspace/note")), -32600, REFUSAL);

    project.write("sandtest.toml", "sandbox.writes = 'private'");
    let server = Server::start(&project, &[]);
    server.client().call("fs/writeFile", write("/workspace/note")).unwrap();
    assert!(!project.path().join("note").exists());
}
