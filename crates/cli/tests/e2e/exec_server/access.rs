//! Who is let in, and what they may send.

use std::io::{BufRead, BufReader, Seek, Write};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::client::{Server, decode, encode};
use crate::support::{Project, Run};

const OVERSIZED: usize = (64 << 20) + 2;

fn status(server: &Server, target: &str, header: &str) -> String {
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
                   sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==";
    let mut socket = server.socket();
    write!(socket, "GET {target} HTTP/1.1\r\nhost: test\r\n{upgrade}\r\n{header}\r\n\r\n").unwrap();
    BufReader::new(socket).lines().next().unwrap().unwrap().split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn a_secret_is_needed_by_default_in_the_url_or_as_a_bearer_token() {
    let project = Project::new(&[]);
    let server = Server::start(&project, &[]);
    assert_eq!(server.url.host_str(), Some("127.0.0.1"));
    let (_, token) = server.url.query_pairs().next().unwrap();
    let (in_url, bearer) = (format!("/?token={token}"), format!("authorization: Bearer {token}"));
    for (target, header, expected) in [
        ("/", "a: b", "401"),
        ("/?token=", "authorization: Bearer wrong", "401"),
        (&in_url, "a: b", "101"),
        ("/", &bearer, "101"),
        (&in_url, "origin: http://localhost", "403"),
        ("/other", &bearer, "404"),
        ("/readyz", "a: b", "200"),
    ] {
        assert_eq!(status(&server, target, header), expected, "{target} {header}");
    }
    assert_ne!(Server::start(&project, &[]).url.query(), server.url.query());
    assert_eq!(status(&Server::start(&project, &["--no-auth"]), "/", "a: b"), "101");
}

#[test]
fn options_that_are_unsafe_or_would_be_ignored_are_refused() {
    let project = Project::new(&[("empty", "\n")]);
    for (options, complaint) in [
        (&["--listen", "ws://0.0.0.0:0", "--no-auth"][..], "needs a secret"),
        (&["--listen", "http://127.0.0.1:0"], "expected ws://IP:PORT or stdio"),
        (&["--listen", "stdio", "--no-auth"], "need a ws:// address"),
        (&["--token-file", "empty"], "one word"),
        (&["--name", "any", "--postgres"], "cannot be used with"),
    ] {
        project
            .offline("sh")
            .args(["-c", r#""$SANDTEST" exec-server "$@""#, "sh"])
            .args(options)
            .run()
            .exits(2)
            .says(complaint);
    }
}

#[test]
fn an_oversized_message_gets_an_error_before_the_socket_closes() {
    let project = Project::new(&[]);
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    let header = [&[0x82, 0xff][..], &(OVERSIZED as u64).to_be_bytes(), &[0; 4]].concat();
    client.socket.get_mut().write_all(&[header, vec![b' '; OVERSIZED]].concat()).unwrap();
    let reply = client.receive();
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(-1), &json!(-32600)));
    assert!(matches!(client.socket.read(), Ok(Message::Close(Some(frame))) if u16::from(frame.code) == 1009));
}

#[test]
fn stdio_answers_every_line_and_ends_with_its_input() {
    let project = Project::new(&[("old", "kept")]);
    let mut input = tempfile::tempfile().unwrap();
    for line in [
        json!({ "id": 1, "method": "initialize", "params": { "clientName": "test" } }).to_string(),
        json!({ "method": "initialized" }).to_string(),
        "x".repeat(OVERSIZED),
        json!({ "id": 2, "method": "fs/readFile", "params": { "path": "/workspace/old", "followSymlinks": false } }).to_string(),
        json!({ "id": 3, "method": "fs/writeFile", "params": { "path": "/workspace/new", "dataBase64": encode("edit") } }).to_string(),
    ] {
        writeln!(input, "{line}").unwrap();
    }
    input.rewind().unwrap();
    let outcome =
        project.command(&["exec-server", "--listen", "stdio"]).start_with(input.into()).finish().succeeds();
    let mut replies: Vec<Value> = outcome.stdout.lines().map(|line| line.parse().unwrap()).collect();
    replies.sort_by_key(|reply| reply["id"].as_i64());
    let [oversized, _, read, _] = &replies[..] else { panic!("{replies:?}") };
    assert!(oversized["error"]["message"].as_str().unwrap().contains("over the limit"));
    assert_eq!([decode(&read["result"]["dataBase64"]), project.read("new")], ["kept", "edit"]);
}
