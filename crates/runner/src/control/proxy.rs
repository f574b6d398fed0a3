//! An HTTP proxy on the host, for the processes that a runner starts and that its plug-in cannot patch.

use std::io::{self, ErrorKind};

use http::Uri;
use sandtest_gateway::Gateway;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Connection, Destination};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::host;
use super::session::Session;
use crate::Result;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

/// Serves until the session ends, and returns the proxy's URL.
pub(super) async fn serve(session: &Session) -> Result<String> {
    let ((listener, port), gateway, ended) =
        (host::bind().await?, session.gateway.clone(), session.ended.clone());
    tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
        loop {
            let (client, gateway) = (host::accept(&listener).await, gateway.clone());
            tokio::spawn(
                ended
                    .clone()
                    .run_until_cancelled_owned(async { forward(client, gateway).await.log_ignored() }),
            );
        }
    }));
    Ok(format!("http://127.0.0.1:{port}"))
}

async fn forward(mut client: Connection, gateway: Gateway) -> io::Result<()> {
    // What follows the head is not ours to read.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        head.push(client.read_u8().await?);
    }
    let (destination, request) = parse(&head).ok_or(ErrorKind::InvalidData)?;
    if request.is_empty() {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    gateway.forward(client, destination, request).await;
    Ok(())
}

/// The destination, and the head to send there unless the client asks for a tunnel.
fn parse(head: &[u8]) -> Option<(Destination, Vec<u8>)> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok().filter(httparse::Status::is_complete)?;
    let (method, uri) = (request.method?, request.path?.parse::<Uri>().ok()?);
    let host = uri.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
    let destination = Destination { host, port: uri.port_u16().unwrap_or(80) };
    if method == "CONNECT" {
        return Some((destination, Vec::new()));
    }
    // On a connection that stayed open, the client's next request could be for another host.
    let mut head =
        format!("{method} {} HTTP/1.1\r\nConnection: close\r\n", uri.path_and_query()?).into_bytes();
    for header in request.headers.iter().filter(|it| !it.name.to_ascii_lowercase().ends_with("connection")) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    Some((destination, [&head[..], b"\r\n"].concat()))
}
