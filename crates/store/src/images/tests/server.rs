//! A registry that misbehaves on request. Like Docker Hub, it wants a token even for public images.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::Blobs;

#[derive(Clone, Copy)]
pub(super) enum Mishap {
    /// Hangs up after so many bytes of the body.
    Cut(usize),
    Status(u16),
    IgnoreRange,
    FlipAByte,
    SendMore,
}

#[derive(Default)]
pub(super) struct State {
    /// By digest or tag.
    pub blobs: Blobs,
    /// What happens to the next requests for a digest or tag.
    pub mishaps: HashMap<String, VecDeque<Mishap>>,
    /// The digest or tag of each request, and the offset that it asked for.
    pub requests: Vec<(String, usize)>,
}

#[derive(Clone)]
pub(super) struct Server {
    pub address: SocketAddr,
    pub state: Arc<Mutex<State>>,
}

impl Server {
    pub(super) async fn start(blobs: Blobs) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = Arc::new(Mutex::new(State { blobs, ..State::default() }));
        let server = Self { address: listener.local_addr().unwrap(), state };
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(stream));
            }
        });
        server
    }

    pub(super) fn plan(&self, name: &str, mishaps: &[Mishap]) {
        self.state.lock().mishaps.insert(name.to_owned(), mishaps.iter().copied().collect());
    }

    /// The offset of each request for `name`.
    pub(super) fn requests_for(&self, name: &str) -> Vec<usize> {
        self.state
            .lock()
            .requests
            .iter()
            .filter(|(asked, _)| asked == name)
            .map(|(_, offset)| *offset)
            .collect()
    }

    async fn serve(self, stream: TcpStream) -> std::io::Result<()> {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        // Anything else is the client trying TLS.
        if stream.fill_buf().await?.starts_with(b"G") {
            while stream.read_line(&mut head).await? > "\r\n".len() {}
            stream.write_all(&self.answer(&head)).await?;
        }
        Ok(())
    }

    fn answer(&self, head: &str) -> Vec<u8> {
        let path = head.split(' ').nth(1).unwrap();
        if path.starts_with("/token?scope=repository") {
            return response(200, "", br#"{"token": "pass"}"#);
        }
        if !head.contains("authorization: Bearer pass") {
            return response(
                401,
                &format!("www-authenticate: Bearer realm=\"http://{}/token\"\r\n", self.address),
                b"",
            );
        }
        let name = path.rsplit('/').next().unwrap();
        let range = head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
        let offset = range.map_or(0, |offset| offset.parse().unwrap());
        let mut state = self.state.lock();
        state.requests.push((name.to_owned(), offset));
        let Some(mut blob) = state.blobs.0.get(name).cloned() else { return response(404, "", b"") };
        let mut unsent = 0;
        match state.mishaps.get_mut(name).and_then(VecDeque::pop_front) {
            Some(Mishap::Status(status)) => return response(status, "", b""),
            Some(Mishap::IgnoreRange) => return response(200, "", &blob),
            Some(Mishap::Cut(sent)) => unsent = blob.len() - offset - sent,
            Some(Mishap::FlipAByte) => blob[offset + 20] ^= 1,
            Some(Mishap::SendMore) => blob.push(0),
            None => {}
        }
        let mut answer = response(if offset == 0 { 200 } else { 206 }, "", &blob[offset..]);
        answer.truncate(answer.len() - unsent);
        answer
    }
}

fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    [
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n")
            .as_bytes(),
        body,
    ]
    .concat()
}
