//! `http/request`. The first three tests are what OpenClaw asks of its own server.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use super::client::{Client, Server, assert_fails, decode, encode};
use crate::support::{PATIENCE, Project, wait_until};

const STUBS: &str = r#"
stubs:
  - name: mcp
    request: POST https://example.test/mcp
    when: { headers: { authorization: Bearer test }, body: body }
    respond: { status: 201, headers: { content-type: text/plain }, body: sandbox-http }
  - name: sse
    request: GET https://example.test/sse
    respond: { status: 202, headers: { content-type: text/event-stream }, body: "event: ok\n\n" }
  - name: hang
    request: GET https://example.test/hang
    respond: { fail: hang }
"#;

fn stubbed() -> Project {
    Project::new(&[("sandtest.toml", "[network]\nstubs = 'stubs.yaml'"), ("stubs.yaml", STUBS)])
}

fn stream(url: &str) -> Value {
    json!({ "requestId": "stream", "method": "GET", "url": url, "streamResponse": true })
}

#[track_caller]
fn assert_answer(answer: &Value, status: u16, content_type: &str, body: &str) {
    assert_eq!((&answer["status"], decode(&answer["bodyBase64"]).as_str()), (&json!(status), body));
    let header = json!({ "name": "content-type", "value": content_type });
    assert!(answer["headers"].as_array().unwrap().contains(&header), "{answer}");
}

#[test]
fn a_request_goes_through_the_sandboxs_network() {
    let project = stubbed();
    let mut server = Server::start(&project, &[]);
    let mut client = server.client();
    let mut request = json!({
        "requestId": "one", "method": "POST", "url": "https://example.test/mcp",
        "headers": [{ "name": "authorization", "value": "Bearer test" }], "bodyBase64": encode("body"),
    });
    assert_answer(&client.call("http/request", request.clone()).unwrap(), 201, "text/plain", "sandbox-http");

    request["url"] = "https://other.test/mcp".into();
    assert_fails(client.call("http/request", request), -32603, "refused");
    server.running.wait_for_text("other.test");
}

#[test]
fn a_streamed_body_comes_as_deltas_with_an_empty_last_one() {
    let project = stubbed();
    let server = Server::start(&project, &[]);
    let mut client = server.client();
    let answer = client.call("http/request", stream("https://example.test/sse")).unwrap();
    assert_answer(&answer, 202, "text/event-stream", "");
    for (seq, bytes, done) in [(1, "event: ok\n\n", false), (2, "", true)] {
        let delta = json!({ "requestId": "stream", "seq": seq, "deltaBase64": encode(bytes), "done": done, "error": null });
        assert_eq!(client.notification(), ("http/request/bodyDelta".to_owned(), delta));
    }
}

#[test]
fn a_stub_sees_its_connection_close_when_the_socket_does() {
    let project = stubbed();
    let server = Server::start(&project, &[]);
    let (mut client, mut observer) = (server.client(), server.client());
    // The stub's ends are the sandbox's only sockets on the agent's port, 61053.
    let mut stub_is_connected =
        || observer.run("grep -E ':EE7D [0-9A-F:]+ 0[18] ' /proc/net/tcp; true").contains("EE7D");
    client.send(&json!({ "id": 1, "method": "http/request", "params": stream("https://example.test/hang") }));
    wait_until("the stub to be called", &mut stub_is_connected);
    drop(client);
    wait_until("the stub's connection to close", || !stub_is_connected());
}

/// A stream from a server on the host, which has sent its head.
fn stream_from_the_host(project: &Project) -> (Server, Client, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("host.sandtest.internal:{}", listener.local_addr().unwrap().port());
    let upstream = std::thread::spawn(move || {
        let (mut upstream, _) = listener.accept().unwrap();
        upstream.set_read_timeout(Some(PATIENCE / 10)).unwrap();
        BufReader::new(&upstream).lines().find(|line| line.as_ref().unwrap().is_empty());
        upstream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").unwrap();
        upstream
    });
    let server = Server::start(project, &["--allow", &host]);
    let mut client = server.client();
    assert_answer(
        &client.call("http/request", stream(&format!("http://{host}/sse"))).unwrap(),
        200,
        "text/event-stream",
        "",
    );
    (server, client, upstream.join().unwrap())
}

#[test]
fn an_allowed_upstream_sees_its_connection_close_when_the_socket_does() {
    let project = stubbed();
    let (_server, mut client, mut upstream) = stream_from_the_host(&project);
    upstream.write_all(b"live").unwrap();
    assert_eq!(decode(&client.notification().1["deltaBase64"]), "live");
    drop(client);
    let end = upstream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}

#[test]
fn a_slow_reader_holds_the_upstream_back_and_loses_nothing() {
    let project = stubbed();
    let (_server, mut client, mut upstream) = stream_from_the_host(&project);
    upstream.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    let mut sent = 0;
    while let Ok(length) = upstream.write(&vec![b'x'; 1 << 16]) {
        sent += length;
        assert!(sent < 128 << 20, "far more than the sockets on the way can hold was taken");
    }
    drop(upstream);
    let deltas =
        std::iter::repeat_with(|| client.notification().1).take_while(|delta| delta["done"] == false);
    assert_eq!(deltas.map(|delta| decode(&delta["deltaBase64"]).len()).sum::<usize>(), sent);
}
