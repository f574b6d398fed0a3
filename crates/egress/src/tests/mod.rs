//! Whole connections over real sockets, for what the usual clients cannot be made to do on cue.

mod files;
mod forwarding;
mod tunnels;

use std::time::Duration;

use sandtest_spec::config::HOST_LOOPBACK;
use sandtest_spec::stub::{Responder, Response, ResponseBody, When};
use sandtest_spec::{Span, Stub};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::{Cursor, Destination, Egress, Policy, Reach, Secret};

const DEADLINE: Duration = Duration::from_secs(30);
const REAL_KEY: &str = "the-real-key-0123456789";
const PLACEHOLDER: &str = "sandtest-secret-KEY-placeholder";

/// An `Egress` that allows one server on loopback. The test plays that server.
struct Fixture {
    egress: Egress,
    server: TcpListener,
    destination: Destination,
}

impl Fixture {
    async fn new(with_secret: bool) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let destination = Destination::new(HOST_LOOPBACK, server.local_addr().unwrap().port());
        let policy = Policy::new(&[destination.to_string().parse().unwrap()], Reach::Public);
        let hosts = vec![destination.to_string().parse().unwrap()];
        let secret = with_secret.then(|| Secret { name: "KEY".into(), value: Some(REAL_KEY.into()), hosts });
        Self { egress: Egress::new(policy, Vec::from_iter(secret)), server, destination }
    }

    async fn connect(&self) -> TcpStream {
        self.connect_to(self.destination.clone()).await
    }

    /// The client's end of a connection that has left a sandbox.
    async fn connect_to(&self, destination: Destination) -> TcpStream {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (egress, (stream, _)) = (self.egress.clone(), listener.accept().await.unwrap());
        tokio::spawn(async move {
            egress.serve(destination, stream, |stream| stream.set_zero_linger().unwrap()).await
        });
        client
    }

    async fn accept(&self) -> TcpStream {
        timeout(DEADLINE, self.server.accept()).await.unwrap().unwrap().0
    }

    fn stub(&self, request: &str) {
        self.stub_with(request, ResponseBody::Text("stubbed".into()));
    }

    fn stub_with(&self, request: &str, body: ResponseBody) {
        let response = Response { body, ..Response::default() };
        let stub = Stub {
            name: "stub".into(),
            span: Span::NONE,
            request: Some(request.parse().unwrap()),
            when: When::default(),
            responder: Responder::Respond(vec![response]),
        };
        self.egress.set_stubs(vec![stub], None);
    }

    /// The journal's lines, with `SERVER` for the allowed server.
    fn journal(&self) -> Vec<String> {
        let calls = self.egress.calls().since(Cursor::default()).entries;
        calls.iter().map(|call| call.to_string().replace(&self.destination.to_string(), "SERVER")).collect()
    }
}

async fn send(stream: &mut TcpStream, bytes: impl AsRef<[u8]>) {
    stream.write_all(bytes.as_ref()).await.unwrap();
}

async fn read_until(stream: &mut TcpStream, ending: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(ending.as_bytes()) {
        let byte = timeout(DEADLINE, stream.read_u8()).await.unwrap();
        bytes.push(byte.unwrap_or_else(|error| panic!("{error} after {}", bytes.escape_ascii())));
    }
    String::from_utf8(bytes).unwrap()
}

/// Reads to the end. Panics if data arrives before an error, so that an `Err` never hides delivered bytes.
async fn read_rest(stream: &mut TcpStream) -> Result<String, std::io::ErrorKind> {
    let mut rest = Vec::new();
    let read = timeout(DEADLINE, stream.read_to_end(&mut rest)).await.unwrap();
    assert!(read.is_ok() || rest.is_empty(), "{read:?} after {}", rest.escape_ascii());
    read.map(|_| String::from_utf8(rest).unwrap()).map_err(|error| error.kind())
}
