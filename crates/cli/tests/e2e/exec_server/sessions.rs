//! What a session holds, and when that ends.

use rustix::process::Signal;
use serde_json::json;

use super::client::{Server, decode};
use crate::support::{Project, wait_until};

const DETACH: &str = "setsid sleep 600 >/dev/null 2>&1 & printf $!";

#[test]
fn even_a_detached_process_ends_with_the_resume_period() {
    let project = Project::new(&[]);
    let server = Server::start(&project, &["--resume-period", "100ms"]);
    let (mut client, mut observer) = (server.client(), server.client());
    let look = format!("ls -d /proc/{} 2>/dev/null; true", client.run(DETACH));
    assert_ne!(observer.run(&look), "");
    drop(client);
    wait_until("the process to end", || observer.run(&look).is_empty());
}

#[test]
fn a_named_stack_outlives_the_server_but_its_sessions_do_not() {
    let project = Project::new(&[]).with_own_home();
    project.sandtest(&["up", "--name", "served", "--env", "WHO=named"]).succeeds();
    let mut server = Server::start(&project, &["--name", "served"]);
    server.running.wait_for_text("edits are refused");
    let mut client = server.client();
    client.run("echo $WHO >note");
    let check = format!("test ! -e /proc/{} && cat note", client.run(DETACH));
    server.running.signal(Signal::INT);
    server.running.finish().exits(130);
    project.sandtest(&["exec", "--name", "served", "--", "sh", "-c", &check]).prints("named\n");

    let server = Server::start(&project, &["--name", "served"]);
    project.sandtest(&["stop", "--name", "served"]).succeeds();
    server.running.finish().exits(3);
}

#[test]
fn a_handle_keeps_to_its_file_when_the_path_is_replaced() {
    let project = Project::new(&[("file", "first")]);
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    client.call("fs/open", json!({ "handleId": "h", "path": "/workspace/file" })).unwrap();
    client.run("echo second >other && mv other file");
    let block = client.call("fs/readBlock", json!({ "handleId": "h", "offset": 0, "len": 9 })).unwrap();
    assert_eq!(decode(&block["chunk"]), "first");
}

#[test]
fn a_walk_that_follows_links_visits_each_folder_once() {
    let project = Project::new(&[("a/file", "")]);
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    client.run("ln -s .. a/up && ln -s nowhere a/dangling");
    let options =
        json!({ "maxDepth": 64, "maxDirectories": 99, "maxEntries": 99, "followDirectorySymlinks": true });
    let found = client.call("fs/walk", json!({ "path": "/workspace", "options": options })).unwrap();
    let paths: Vec<_> =
        found["entries"].as_array().unwrap().iter().map(|entry| entry["path"].clone()).collect();
    assert_eq!(paths, ["a", "a/file", "a/up"].map(|name| format!("file:///workspace/{name}")));
    assert_eq!(found["truncated"], false);
}
