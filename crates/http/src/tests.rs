//! The client against a server that plays back exact bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::*;

/// Gives each request the next response. It hangs up after one that ends in [`HANG_UP`].
#[derive(Clone, Default)]
struct Server {
    responses: Arc<Mutex<VecDeque<Vec<u8>>>>,
    /// For each connection, the requests that came over it.
    connections: Arc<Mutex<Vec<Vec<String>>>>,
}

const HANG_UP: &[u8] = b"<hang up>";
const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

impl Server {
    fn start<A: AsRef<[u8]>>(responses: impl IntoIterator<Item = A>) -> (Self, Client) {
        let server = Self::default();
        server.responses.lock().extend(responses.into_iter().map(|response| response.as_ref().to_vec()));
        (server.clone(), Client::new(Arc::new(server)))
    }

    async fn serve(self, index: usize, stream: DuplexStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                if stream.read_line(&mut request).await? == 0 {
                    return Ok(());
                }
            }
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
            let length = length.map_or(0, |length| length.parse().unwrap());
            (&mut stream).take(length).read_to_string(&mut request).await?;
            self.connections.lock()[index].push(request.replace("\r\n", "|"));
            let response = self.responses.lock().pop_front().unwrap();
            match response.strip_suffix(HANG_UP) {
                Some(last) => return stream.write_all(last).await,
                None => stream.write_all(&response).await?,
            }
        }
    }

    fn requests_per_connection(&self) -> Vec<usize> {
        self.connections.lock().iter().map(Vec::len).collect()
    }

    fn requests(&self) -> Vec<String> {
        self.connections.lock().concat()
    }
}

impl Dial for Server {
    fn dial<'a>(&'a self, _: &'a Url) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let mut connections = self.connections.lock();
        tokio::spawn(self.clone().serve(connections.len(), theirs));
        connections.push(Vec::new());
        async { Ok(Box::new(ours) as Box<dyn Transport>) }.boxed()
    }
}

fn request(method: Method, path: &str) -> Request {
    let url = Url::parse("http://localhost:8080").unwrap().join(path).unwrap();
    Request { cookies: true, ..Request::new(method, url) }
}

fn bodiless(status: u16, headers: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}\r\ncontent-length: 0\r\n\r\n")
}

async fn fetch(client: &Client, request: Request) -> Result<String, Error> {
    let mut response = client.send(request).await?;
    let mut body = Vec::new();
    response.body.read_into(&mut body, 1000).await?;
    Ok(response.head.decode(&body).text)
}

async fn get(client: &Client, path: &str) -> Result<String, Error> {
    fetch(client, request(Method::GET, path)).await
}

#[tokio::test]
async fn a_connection_is_kept_except_after_an_error_status() {
    let (server, client) = Server::start([OK, &bodiless(500, "a: b"), OK]);
    for _ in 0..3 {
        get(&client, "/a?b=1#c").await.unwrap();
    }
    assert_eq!(server.requests_per_connection(), [2, 1]);
    assert_eq!(server.requests()[0], "GET /a?b=1 HTTP/1.1|host: localhost:8080||");
}

#[tokio::test]
async fn a_request_that_went_out_is_never_sent_again() {
    let (server, client) = Server::start([OK, "<hang up>", OK]);
    get(&client, "/").await.unwrap();
    let error = get(&client, "/").await.unwrap_err();
    assert_eq!(error.to_string(), "no response came: the server closed the connection");
    assert_eq!(server.requests_per_connection(), [2]);
}

#[tokio::test]
async fn a_connection_that_the_server_closed_is_replaced() {
    let (server, client) = Server::start([&format!("{OK}<hang up>"), OK]);
    get(&client, "/").await.unwrap();
    assert_eq!(get(&client, "/").await.unwrap(), "ok");
    assert_eq!(server.requests_per_connection(), [1, 1]);
}

#[tokio::test]
async fn cookies_follow_their_path_and_expiry_and_secure_ones_come_back() {
    let set = bodiless(200, "set-cookie: a=1; Secure\r\nset-cookie: b=2; Path=/admin");
    let (server, client) = Server::start([&set, OK, &bodiless(200, "set-cookie: a=; Max-Age=0; Path=/"), OK]);
    for path in ["/", "/admin/x", "/", "/"] {
        get(&client, path).await.unwrap();
    }
    let sent: Vec<_> =
        server.requests().iter().map(|text| text.split('|').nth(2).unwrap().to_owned()).collect();
    assert_eq!(sent, ["", "cookie: b=2; a=1", "cookie: a=1", ""]);
}

#[tokio::test]
async fn redirects_change_the_method_and_drop_credentials_as_browsers_do() {
    let (server, client) = Server::start([
        &bodiless(307, "location: /b"),
        &bodiless(303, "location: c"),
        &bodiless(302, "location: http://localhost:9/d"),
        OK,
    ]);
    let mut post = Request { body: "hi".into(), follow: true, ..request(Method::POST, "/a") };
    post.headers.insert("authorization", "s".parse().unwrap());
    post.headers.insert("x-api-key", "k".parse().unwrap());
    assert_eq!(fetch(&client, post).await.unwrap(), "ok");
    assert_eq!(
        server.requests()[1..],
        [
            "POST /b HTTP/1.1|host: localhost:8080|authorization: s|x-api-key: k|content-length: 2||hi",
            "GET /c HTTP/1.1|host: localhost:8080|authorization: s|x-api-key: k||",
            "GET /d HTTP/1.1|host: localhost:9||",
        ]
    );
}

#[tokio::test]
async fn the_eleventh_redirect_fails() {
    let (server, client) = Server::start(vec![bodiless(302, "location: /again"); 20]);
    let error = fetch(&client, Request { follow: true, ..request(Method::GET, "/") }).await.unwrap_err();
    assert!(matches!(error, Error::TooManyRedirects { .. }), "{error}");
    assert_eq!(server.requests().len(), 11);
}

async fn encoded(coding: &str, mut encoder: impl AsyncRead + Unpin, lost: usize) -> Vec<u8> {
    let mut body = Vec::new();
    encoder.read_to_end(&mut body).await.unwrap();
    body.truncate(body.len() - lost);
    let head =
        format!("HTTP/1.1 200 OK\r\ncontent-encoding: {coding}\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.into_bytes(), body].concat()
}

#[tokio::test]
async fn compressed_bodies_are_decoded_and_truncated_ones_refused() {
    let text = "a body that is long enough to lose its end".as_bytes();
    for lost in [0, 3] {
        let responses = [
            encoded("gzip", GzipEncoder::new(text), lost).await,
            encoded("br", BrotliEncoder::new(text), lost).await,
            encoded("deflate", ZlibEncoder::new(text), lost).await,
            encoded("zstd", ZstdEncoder::new(text), lost).await,
            encoded("br, GZIP", GzipEncoder::new(BufReader::new(BrotliEncoder::new(text))), lost).await,
        ];
        let (_, client) = Server::start(&responses);
        for index in 0..responses.len() {
            match get(&client, "/").await {
                Ok(body) => assert_eq!((lost, body.as_bytes()), (0, text), "response {index}"),
                Err(error) => assert!(lost > 0 && matches!(error, Error::Malformed(_)), "{index}: {error}"),
            }
        }
    }
}

#[tokio::test]
async fn the_cap_counts_decompressed_bytes() {
    let (_, client) = Server::start([encoded("gzip", GzipEncoder::new(&[0; 5000][..]), 0).await]);
    assert!(matches!(get(&client, "/").await, Err(Error::TooLarge { limit: 1000, .. })));
}

#[tokio::test]
async fn too_many_or_too_large_headers_are_refused() {
    for headers in ["a: b\r\n".repeat(100) + "c: d", format!("a: {}", "b".repeat(1 << 20))] {
        let error = get(&Server::start([bodiless(200, &headers)]).1, "/").await.unwrap_err();
        assert!(error.to_string().contains("limit of 100 headers or 408 KiB"), "{error}");
    }
}

#[tokio::test]
async fn charsets_are_decoded() {
    let response =
        b"HTTP/1.1 200 OK\r\ncontent-type: text/plain; charset=\"ISO-8859-1\"\r\n\r\nGr\xfc\xdfe<hang up>";
    assert_eq!(get(&Server::start([response]).1, "/").await.unwrap(), "Grüße");
}

#[tokio::test]
async fn a_short_body_is_an_error() {
    for framing in ["content-length: 9\r\n\r\nok", "transfer-encoding: chunked\r\n\r\n2\r\nok\r\n"] {
        let (_, client) = Server::start([format!("HTTP/1.1 200 OK\r\n{framing}<hang up>")]);
        let error = get(&client, "/").await.unwrap_err();
        assert_eq!(error.to_string(), "the response was cut off: the server closed the connection");
    }
}

async fn read_events(stream: &str) -> (Vec<Value>, Result<(), Error>) {
    let (_, client) = Server::start([format!("HTTP/1.1 200 OK\r\n\r\n{stream}<hang up>")]);
    let mut events = client.send(request(Method::GET, "/")).await.unwrap().body.events();
    let mut seen = Vec::new();
    loop {
        match events.next().await {
            Ok(Some(event)) => seen.push(Value::from(event)),
            end => return (seen, end.map(drop)),
        }
    }
}

#[tokio::test]
async fn events_carry_their_id_forward() {
    let stream =
        "\u{feff}id: 1\n\ndata: a\ndata: b\r\n\r\nevent: done\rdata: {\"n\":1}\r\rid\nevent: bye\n\n: ping\n";
    let (events, end) = read_events(stream).await;
    end.unwrap();
    assert_eq!(
        events,
        [
            json!({"event": "message", "id": "1", "data": "a\nb"}),
            json!({"event": "done", "id": "1", "data": "{\"n\":1}", "json": {"n": 1}}),
            json!({"event": "bye", "data": ""}),
        ]
    );
}

#[tokio::test]
async fn a_stream_that_ends_inside_an_event_was_cut() {
    for tail in ["data: b", "data: b\n", "data: b\r", "event: error\n"] {
        let (events, end) = read_events(&format!("data: a\n\n{tail}")).await;
        assert_eq!(events.len(), 1);
        assert!(matches!(end, Err(Error::Cut(_))), "{tail:?}");
    }
}

#[tokio::test]
async fn an_endless_event_is_refused() {
    let (_, end) = read_events(&format!("data: {}", "x".repeat(17 << 20))).await;
    assert!(matches!(end, Err(Error::TooLarge { what: "an event", .. })));
}

#[test]
fn a_field_name_cannot_break_out_of_its_header() {
    let part = Part { name: "a\"\r\nb".into(), file_name: None, media_type: None, content: "c".into() };
    let form = Multipart::encode(&[part]);
    let boundary = form.content_type.split_once("boundary=").unwrap().1;
    assert_eq!(
        form.body,
        format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"a%22%0D%0Ab\"\r\n\r\nc\r\n--{boundary}--\r\n"
        )
    );
}

#[test]
fn a_content_type_may_have_spaces_and_odd_parameters() {
    for (rest, charset) in
        [(" ; charset=utf-8", Some("utf-8")), (";;charset=utf-8;", Some("utf-8")), ("; odd", None)]
    {
        let headers = [(header::CONTENT_TYPE, format!("Text/Event-Stream{rest}").parse().unwrap())]
            .into_iter()
            .collect();
        let url = "http://localhost".parse().unwrap();
        let head = Head {
            site: "http://localhost/".parse().unwrap(),
            method: Method::GET,
            url,
            status: StatusCode::OK,
            headers,
            decompressed: false,
            redirects: Vec::new(),
        };
        assert!(head.is_event_stream(), "{rest}");
        assert_eq!(head.media_type().unwrap().get_param("charset").map(|name| name.as_str()), charset);
    }
}
