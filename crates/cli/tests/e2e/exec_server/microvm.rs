//! The server on the microvm backend, where it shares the checkout with the host.

use super::client::Server;
use super::policy::workspace_write;
use crate::support::{Project, Tester, microvm};

#[test]
#[ignore = "tier: qemu"]
fn edits_are_seen_both_ways_at_once_and_policies_hold() {
    let project = Project::of(Tester::Ordinary, &[(".git/config", "kept"), ("file", "first")]);
    let mut command = project.command(&["exec-server", "--backend", "microvm"]);
    let server = Server::of(microvm::Tools::of(Tester::Ordinary).equip(&mut command));
    let mut client = server.client();
    assert_eq!(client.run("uname -r; cat file; test ! -e later"), format!("{}\nfirst", microvm::release()));
    project.write("file", "other");
    project.write("later", ", and more");
    assert_eq!(client.run("cat file later"), "other, and more");

    let allowed = client.run_under(&workspace_write(), "echo edit >new && rm later");
    assert_eq!((allowed.code, project.read("new").as_str()), (0, "edit\n"), "{allowed:?}");
    assert!(!project.path().join("later").exists());
    let refused = client.run_under(&workspace_write(), "echo >.git/config");
    assert!(refused.denied && project.read(".git/config") == "kept", "{refused:?}");
}
