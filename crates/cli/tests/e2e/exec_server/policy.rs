//! The `sandbox` field.

use serde_json::{Value, json};

use super::client::{Server, assert_fails, decode};
use crate::support::{Project, Tester, wait_until};

fn special(kind: &str, subpath: Option<&str>, access: &str) -> Value {
    json!({ "path": { "type": "special", "value": { "kind": kind, "subpath": subpath } }, "access": access })
}

fn in_project(subpath: &str, access: &str) -> Value {
    special("project_roots", Some(subpath), access)
}

fn policy(entries: &[Value]) -> Value {
    let file_system = json!({ "type": "restricted", "entries": entries });
    let permissions = json!({ "type": "managed", "network": "restricted", "file_system": file_system });
    json!({ "permissions": permissions, "cwd": "file:///workspace", "workspaceRoots": ["file:///workspace"] })
}

pub(super) fn workspace_write() -> Value {
    let writable = ["project_roots", "slash_tmp", "tmpdir"].map(|kind| special(kind, None, "write"));
    let protected = [".git", ".codex"].map(|name| in_project(name, "read"));
    policy(&[&[special("root", None, "read")][..], &writable, &protected].concat())
}

#[test]
fn workspace_write_allows_the_project_and_nothing_else() {
    for tester in Tester::both() {
        let project = Project::of(tester, &[(".git/config", "kept")]);
        let server = Server::start(&project, &[]);
        let mut client = server.client();
        let free = client.run("sleep 600 >/dev/null 2>&1 & printf $!");
        let allowed = client.run_under(&workspace_write(), "echo edit >new && touch /tmp/scratch");
        assert_eq!((allowed.code, project.read("new").as_str()), (0, "edit\n"), "{allowed:?}");
        let through_another_process = format!("echo >/proc/{free}/cwd/.git/config");
        for script in [
            "echo >.git/config",
            "mkdir -p .codex && touch .codex/a",
            "touch /var/tmp/a",
            &through_another_process,
        ] {
            let ran = client.run_under(&workspace_write(), script);
            assert!(ran.code != 0 && ran.denied, "{script}: {ran:?}");
        }
        assert_eq!(project.read(".git/config"), "kept");
        assert!(!project.path().join(".codex").exists());
    }
}

#[test]
fn a_missing_path_stays_protected_until_its_last_process_has_gone() {
    let project = Project::new(&[]);
    let server = Server::start(&project, &[]);
    let (mut first, mut second) = (server.client(), server.client());
    let process = first.start("sleep 600", &workspace_write()).unwrap();
    second.run_under(&workspace_write(), "true");
    assert!(project.path().join(".codex").exists());
    assert_eq!(first.call("process/terminate", process).unwrap()["running"], true);
    wait_until("the placeholder to go", || !project.path().join(".codex").exists());
}

#[test]
fn what_is_denied_or_not_granted_is_hidden() {
    let project = Project::new(&[("key", "secret"), ("vault/key", "secret"), ("vault/open/note", "public")]);
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    client.run("echo secret >/var/tmp/key");
    let sandbox = policy(&[
        special("minimal", None, "read"),
        special("project_roots", None, "write"),
        in_project("key", "deny"),
        in_project("vault", "none"),
        in_project("vault/open", "read"),
    ]);
    let script = "cat key vault/key /var/tmp/key vault/open/note; touch new vault/new vault/open/new; find . -name new";
    assert_eq!(client.run_under(&sandbox, &format!("({script}) 2>/dev/null")).output, "public./new\n");
    let mut read = |path| client.call("fs/readFile", json!({ "path": path, "sandbox": sandbox }));
    assert_eq!(decode(&read("/workspace/vault/open/note").unwrap()["dataBase64"]), "public");
    for path in ["/workspace/key", "/workspace/vault/key", "/var/tmp/key"] {
        assert_fails(read(path), -32600, "denies");
    }
}

#[test]
fn a_restricted_network_leaves_out_the_databases_socket() {
    let project = Project::new(&[]);
    let server = Server::start(&project, &["--postgres"]);
    let mut client = server.client();
    let connect = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('/run/postgresql/.s.PGSQL.5432')\"";
    for (network, connects) in [("enabled", true), ("restricted", false)] {
        let ran =
            client.run_under(&json!({ "permissions": { "type": "external", "network": network } }), connect);
        assert_eq!(ran.code == 0, connects, "{ran:?}");
    }
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let project = Project::new(&[]);
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    let pattern = json!({ "path": { "type": "glob_pattern", "pattern": "**/.env" }, "access": "deny" });
    for entry in [pattern, special("unknown", None, "deny"), in_project("../up", "write")] {
        let sandbox = policy(&[special("root", None, "write"), entry]);
        assert_fails(client.start("touch ran", &sandbox), -32600, "cannot enforce");
        let write = json!({ "path": "/workspace/ran", "dataBase64": "", "sandbox": sandbox });
        assert_fails(client.call("fs/writeFile", write), -32600, "cannot enforce");
    }
    assert_fails(client.start("touch ran", &json!({ "permissions": { "type": "new" } })), -32602, "new");
    assert!(!project.path().join("ran").exists());
}
