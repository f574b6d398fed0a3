use std::io::ErrorKind::ConnectionReset;

use super::*;

#[tokio::test]
async fn allowed_bytes_pass_untouched_in_each_direction_until_it_ends() {
    let fixture = Fixture::new(false).await;
    let mut client = fixture.connect().await;
    let request = "GET / HTTP/1.1\r\nodd-CASE:  kept \r\n\r\n";
    send(&mut client, request).await;
    client.shutdown().await.unwrap();

    let mut server = fixture.accept().await;
    assert_eq!(read_rest(&mut server).await.unwrap(), request);
    send(&mut server, "not even HTTP").await;
    drop(server);
    assert_eq!(read_rest(&mut client).await.unwrap(), "not even HTTP");
    assert_eq!(fixture.journal(), ["SERVER -> forwarded"]);
}

#[tokio::test]
async fn a_server_may_speak_first_even_where_a_stub_could_apply() {
    for stub in ["GET https://elsewhere.example/", "GET /on-any-host"] {
        let fixture = Fixture::new(false).await;
        fixture.stub(stub);
        let mut client = fixture.connect().await;
        let mut server = fixture.accept().await;
        send(&mut server, "greeting\n").await;
        read_until(&mut client, "greeting\n").await;
        send(&mut client, "GET /on-any-host HTTP/1.1\n").await;
        read_until(&mut server, "HTTP/1.1\n").await;
    }
}

#[tokio::test]
async fn a_client_that_waits_for_a_greeting_is_refused() {
    let fixture = Fixture::new(false).await;
    fixture.stub("GET /on-any-host");
    for port in [587, 12345] {
        let mut client = fixture.connect_to(Destination::new("mail.example", port)).await;
        assert_eq!(read_rest(&mut client).await, Err(ConnectionReset));
    }
    let journal = fixture.journal();
    assert!(journal[0].contains("send it to SMTP_HOST"), "{journal:?}");
    assert!(journal[1].starts_with("mail.example:12345 -> refused"), "{journal:?}");
}

#[tokio::test]
async fn a_client_that_is_slow_to_speak_does_not_slip_past_a_stub() {
    let fixture = Fixture::new(false).await;
    fixture.stub("GET /stubbed");
    let mut client = fixture.connect().await;
    let mut server = fixture.accept().await;
    send(&mut client, "GET /stubbed HTTP/1.1\r\n\r\n").await;
    read_until(&mut client, "\r\n\r\nstubbed").await;
    assert_eq!(read_rest(&mut server).await.unwrap(), "");
}

#[tokio::test]
async fn a_kept_connection_is_cut_when_a_new_stub_could_apply_to_it() {
    let fixture = Fixture::new(false).await;
    let mut connections = Vec::new();
    for opening in ["GET / HTTP/1.1\r\n", "PING\r\n"] {
        let mut client = fixture.connect().await;
        let mut server = fixture.accept().await;
        send(&mut client, opening).await;
        read_until(&mut server, opening).await;
        connections.push((client, server));
    }
    fixture.stub("GET /stubbed");
    assert_eq!(read_rest(&mut connections[0].0).await, Err(ConnectionReset));
    send(&mut connections[1].1, "PONG").await;
    read_until(&mut connections[1].0, "PONG").await;
}

#[tokio::test]
async fn a_server_that_is_down_is_a_failure_and_not_a_refusal() {
    let mut fixture = Fixture::new(false).await;
    fixture.server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    assert_eq!(read_rest(&mut fixture.connect().await).await, Err(ConnectionReset));
    assert!(fixture.journal()[0].starts_with("SERVER -> failed: the host cannot reach it"));
}
