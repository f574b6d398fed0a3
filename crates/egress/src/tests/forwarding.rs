use async_compression::tokio::bufread::GzipEncoder;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::*;

/// Sends a request with the placeholder, and returns both ends once the server has seen the real key.
async fn ask(fixture: &Fixture, more_headers: &str) -> (TcpStream, TcpStream) {
    let mut client = fixture.connect().await;
    let host = &fixture.destination;
    send(
        &mut client,
        format!("GET / HTTP/1.1\r\nHost: {host}\r\nX-Key: {PLACEHOLDER}\r\n{more_headers}\r\n"),
    )
    .await;
    let mut server = fixture.accept().await;
    assert!(read_until(&mut server, "\r\n\r\n").await.contains(&format!("X-Key: {REAL_KEY}\r\n")));
    (client, server)
}

#[tokio::test]
async fn what_no_stub_matches_is_streamed_on_over_one_connection() {
    let fixture = Fixture::new(false).await;
    fixture.stub("GET /stubbed");
    let mut client = fixture.connect().await;
    send(&mut client, "POST /up HTTP/1.1\r\nContent-Length: 8\r\n\r\nhalf").await;
    let mut server = fixture.accept().await;
    read_until(&mut server, "half").await;
    send(&mut client, "rest").await;
    read_until(&mut server, "rest").await;
    send(&mut server, "HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\nreal").await;
    read_until(&mut client, "real").await;

    send(&mut client, "GET /stubbed HTTP/1.1\r\n\r\n").await;
    read_until(&mut client, "stubbed").await;
    send(&mut client, "GET /again HTTP/1.1\r\n\r\n").await;
    read_until(&mut server, "GET /again").await;
    assert_eq!(
        fixture.journal(),
        ["POST http://SERVER/up -> 201 (forwarded)", "GET http://SERVER/stubbed -> 200 (stub stub)"]
    );
}

#[tokio::test]
async fn an_echoed_secret_is_scrubbed_from_every_part_of_a_compressed_response() {
    let fixture = Fixture::new(true).await;
    let (mut client, mut server) = ask(&fixture, "Connection: close\r\n").await;
    let mut packed = Vec::new();
    GzipEncoder::new(format!("body {REAL_KEY}").as_bytes()).read_to_end(&mut packed).await.unwrap();
    let head = format!("HTTP/1.1 401 {REAL_KEY}\r\nX-Echo: {REAL_KEY}\r\nContent-Encoding: gzip\r\n");
    send(&mut server, format!("{head}Content-Length: {}\r\n\r\n", packed.len())).await;
    send(&mut server, packed).await;

    let response = read_rest(&mut client).await.unwrap();
    assert!(
        response.contains(&format!("x-echo: {PLACEHOLDER}"))
            && response.contains(&format!("body {PLACEHOLDER}"))
    );
    assert!(!response.contains(REAL_KEY) && !response.contains("gzip"), "{response}");
}

#[tokio::test]
async fn a_response_that_cannot_be_searched_for_secrets_is_withheld() {
    let fixture = Fixture::new(true).await;
    let (mut client, mut server) = ask(&fixture, "").await;
    send(&mut server, "HTTP/1.1 200 OK\r\nContent-Encoding: rot13\r\nContent-Length: 1\r\n\r\nx").await;
    assert!(read_rest(&mut client).await.is_err());
    assert!(fixture.journal()[0].contains("unknown Content-Encoding `rot13`"));
}

#[tokio::test]
async fn an_upgraded_connection_works_until_the_server_echoes_a_secret() {
    let fixture = Fixture::new(true).await;
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n";
    let (mut client, mut server) = ask(&fixture, upgrade).await;
    send(&mut server, format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\nhello")).await;
    assert!(read_until(&mut client, "hello").await.contains("connection: upgrade"));
    send(&mut client, "frame").await;
    read_until(&mut server, "frame").await;
    send(&mut server, REAL_KEY).await;
    assert_eq!(read_rest(&mut client).await.unwrap_or_default(), "");
}

#[tokio::test]
async fn http2_stays_http2() {
    let fixture = Fixture::new(true).await;
    let client = TokioIo::new(fixture.connect().await);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), client).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(format!("http://{}/?key={PLACEHOLDER}", fixture.destination));
    let response = sender.send_request(request.body(Full::new(Bytes::new())).unwrap());

    let echo = service_fn(async |request: http::Request<_>| {
        assert_eq!(request.uri().query().unwrap(), format!("key={REAL_KEY}"));
        http::Response::builder().body(Full::new(Bytes::from(request.uri().to_string())))
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::spawn(server.serve_connection(TokioIo::new(fixture.accept().await), echo));
    let body = response.await.unwrap().into_body().collect().await.unwrap().to_bytes();
    assert_eq!(body, format!("http://{}/?key={PLACEHOLDER}", fixture.destination));
}
