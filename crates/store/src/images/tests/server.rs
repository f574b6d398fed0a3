//! A registry that misbehaves on request. Like Docker Hub, it wants a token even for public images.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::Blobs;

#[derive(Clone, Copy)]
pub(super) enum Failure {
    /// Hangs up after so many bytes of the body.
    Cut(usize),
    Status(u16),
    IgnoreRange,
    FlipAByte,
    SendMore,
    /// A body of so many blanks.
    Flood(usize),
    /// The token stops being valid.
    Expire,
    /// This status, headers and body.
    Respond(u16, &'static str, &'static str),
    /// It takes a second redirect there.
    RedirectTo(SocketAddr),
}

#[derive(Default)]
pub(super) struct State {
    /// By digest or tag.
    pub blobs: Blobs,
    /// What happens to the next requests for a digest, a tag or `token`.
    pub failures: HashMap<String, VecDeque<Failure>>,
    /// The digest or tag of each request, and the offset that it asked for.
    pub requests: Vec<(String, usize)>,
    /// The head of every request.
    pub heads: Vec<String>,
    /// Each request for a token, whole.
    pub logins: Vec<String>,
    expired_tokens: usize,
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

    pub(super) fn plan(&self, name: &str, failures: &[Failure]) {
        self.state.lock().failures.insert(name.to_owned(), failures.iter().copied().collect());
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
        if stream.fill_buf().await?.first().is_some_and(u8::is_ascii_uppercase) {
            while stream.read_line(&mut head).await? > "\r\n".len() {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut head).await?;
            stream.write_all(&self.respond(&head)).await?;
        }
        Ok(())
    }

    fn respond(&self, head: &str) -> Vec<u8> {
        let path = head.split(' ').nth(1).unwrap();
        let mut state = self.state.lock();
        let token = format!("pass{}", state.expired_tokens);
        state.heads.push(head.to_owned());
        if let Some(rest) = path.strip_prefix("/hop") {
            return response(302, &format!("location: {rest}\r\n"), b"");
        }
        if path.starts_with("/token") {
            state.logins.push(head.to_owned());
            return match state.failures.get_mut("token").and_then(VecDeque::pop_front) {
                Some(Failure::Respond(status, headers, body)) => response(status, headers, body.as_bytes()),
                Some(Failure::Flood(size)) => response(200, "", &vec![b' '; size]),
                _ => response(200, "", format!(r#"{{"token": "", "access_token": "{token}"}}"#).as_bytes()),
            };
        }
        let bearer = format!("Bearer realm=\"http://{}/token\",service=\"a,b\"", self.address);
        let challenge =
            response(401, &format!("www-authenticate: Other\r\nwww-authenticate: {bearer}\r\n"), b"");
        if !head.contains(&format!("authorization: Bearer {token}")) {
            return challenge;
        }
        let name = path.rsplit('/').next().unwrap();
        let range = head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
        let offset = range.map_or(0, |offset| offset.parse().unwrap());
        state.requests.push((name.to_owned(), offset));
        let Some(mut blob) = state.blobs.0.get(name).cloned() else { return response(404, "", b"") };
        let mut unsent = 0;
        match state.failures.get_mut(name).and_then(VecDeque::pop_front) {
            Some(Failure::Status(status)) => return response(status, "", b""),
            Some(Failure::IgnoreRange) => return response(200, "", &blob),
            Some(Failure::Cut(sent)) => unsent = blob.len() - offset - sent,
            Some(Failure::FlipAByte) => blob[offset + 20] ^= 1,
            Some(Failure::SendMore) => blob.push(0),
            Some(Failure::Flood(size)) => blob = vec![b' '; size],
            Some(Failure::Expire) => {
                state.expired_tokens += 1;
                return challenge;
            }
            Some(Failure::Respond(status, headers, body)) => {
                return response(status, headers, body.as_bytes());
            }
            Some(Failure::RedirectTo(other)) => {
                return response(307, &format!("location: http://{other}/hop{path}\r\n"), b"");
            }
            None => {}
        }
        let mut bytes = response(if offset == 0 { 200 } else { 206 }, "", &blob[offset..]);
        bytes.truncate(bytes.len() - unsent);
        bytes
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
