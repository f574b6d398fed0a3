//! MCP and the exec-server, with their sandboxes in pods.

use serde_json::json;

use super::{project, remaining};
use crate::support::node::Namespace;
use crate::{exec_server, mcp};

#[test]
#[ignore = "tier: kubernetes"]
fn mcp_creates_uses_and_removes_a_sandbox() {
    let Some(namespace) = Namespace::new("mcp") else { return };
    let project = project(&namespace.image, "", &[]);
    let mut client =
        mcp::client::Client::of(&mut namespace.command(&project, &["mcp", "--backend", "kubernetes"]));
    client.ok("sandbox_create", json!({ "name": "in-a-pod", "image": namespace.image }));
    assert_eq!(remaining(&namespace).len(), 1);
    client.ok("sandbox_fs_write", json!({ "name": "in-a-pod", "path": "/tmp/file", "content": "sent" }));
    assert_eq!(client.sh("in-a-pod", "cat /tmp/file"), "sent");
    client.ok("sandbox_remove", json!({ "name": "in-a-pod", "force": true }));
    assert!(remaining(&namespace).is_empty());
}

#[test]
#[ignore = "tier: kubernetes"]
fn the_exec_server_works_on_a_copy_of_the_project() {
    let Some(namespace) = Namespace::new("exec-server") else { return };
    let project = project(&namespace.image, "writes = 'private'", &[("file", "sent")]);
    let server = exec_server::client::Server::of(&mut namespace.command(&project, &["exec-server"]));
    assert_eq!(server.client().run("cat file; rm file"), "sent");
    assert_eq!((remaining(&namespace).len(), project.read("file").as_str()), (1, "sent"));
}
