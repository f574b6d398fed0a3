//! Many streams over one connection, framed by HTTP/2.

use std::io;

use bytes::Bytes;
use h2::RecvStream;
use http::{Request, Response, StatusCode, Uri};
use sandtest_logging::LogIgnored;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::stream::{Source, Stream, io_error};

const STREAM_WINDOW: u32 = 256 << 10;
/// As large as HTTP/2 allows, so that streams which nobody reads cannot starve the others.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const MAX_STREAMS: u32 = CONNECTION_WINDOW / STREAM_WINDOW;
const MAX_FRAME: u32 = 64 << 10;
const PROTOCOL_HEADER: &str = "protocol";

/// The side that opens streams. The connection closes when the last clone and stream are dropped.
#[derive(Clone, Debug)]
pub struct Client {
    sender: h2::client::SendRequest<Bytes>,
    protocol: &'static str,
    closed: CancellationToken,
}

impl Client {
    /// Starts speaking `protocol`, a name with a version, without waiting for the other side.
    pub async fn connect<Io>(io: Io, protocol: &'static str) -> io::Result<Self>
    where
        Io: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_local_error_reset_streams(None)
            .handshake(io)
            .await
            .map_err(io_error)?;
        let closed = CancellationToken::new();
        let on_end = closed.clone().drop_guard();
        tokio::spawn(async move {
            // Each open stream reports a failed connection itself.
            connection.await.log_ignored();
            drop(on_end);
        });
        Ok(Self { sender, protocol, closed })
    }

    /// Opens a stream whose first message is `request`.
    pub async fn open(&self, request: &impl Serialize) -> io::Result<Stream> {
        let frame = crate::message::frame(request)?;
        let head = Request::post(Uri::from_static("http://sandtest/"))
            .header(PROTOCOL_HEADER, self.protocol)
            .body(())
            .map_err(io::Error::other)?;
        let mut sender = self.sender.clone().ready().await.map_err(io_error)?;
        let (response, mut sink) = sender.send_request(head, false).map_err(io_error)?;
        // A write would wait for the head to go out, and wake the other side a second time.
        sink.send_data(frame.into(), false).map_err(io_error)?;
        Ok(Stream::new(Source::Opening(response), sink))
    }

    /// Waits until the connection has ended.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

/// The body of a stream that the server accepted, or an error that names the server's protocol.
pub(crate) fn accepted(response: Response<RecvStream>) -> io::Result<RecvStream> {
    if response.status() == StatusCode::OK {
        return Ok(response.into_body());
    }
    let theirs = response.headers().get(PROTOCOL_HEADER).and_then(|name| name.to_str().ok());
    let problem = format!(
        "the sandbox was started by another version of sandtest and speaks {}; stop it and start it again",
        theirs.unwrap_or("an unknown protocol")
    );
    Err(io::Error::new(io::ErrorKind::Unsupported, problem))
}

/// The side that accepts streams.
#[derive(Debug)]
pub struct Server<Io> {
    connection: h2::server::Connection<Io, Bytes>,
    protocol: &'static str,
}

impl<Io: AsyncRead + AsyncWrite + Unpin> Server<Io> {
    /// Waits for a client. Its streams are refused unless it speaks `protocol` too.
    pub async fn handshake(io: Io, protocol: &'static str) -> io::Result<Self> {
        let connection = h2::server::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
            .handshake(io)
            .await
            .map_err(io_error)?;
        Ok(Self { connection, protocol })
    }

    /// The next stream, or `None` once the client is gone, however it went.
    ///
    /// This also drives the I/O of all earlier streams, so call it again at once.
    pub async fn accept(&mut self) -> Option<Stream> {
        // Yielding lets the last stream's task reply first, so that its head and reply go out in one write.
        tokio::task::yield_now().await;
        loop {
            let (request, mut responder) = self.connection.accept().await?.ok()?;
            let understood = request.headers().get(PROTOCOL_HEADER).is_some_and(|name| name == self.protocol);
            let status = if understood { StatusCode::OK } else { StatusCode::UPGRADE_REQUIRED };
            let head =
                Response::builder().status(status).header(PROTOCOL_HEADER, self.protocol).body(()).ok()?;
            // A stream that its client has already reset needs no response.
            if let Ok(sink) = responder.send_response(head, !understood)
                && understood
            {
                return Some(Stream::new(Source::Open(request.into_body()), sink));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::sync::mpsc;

    use super::*;

    async fn pair(client_protocol: &'static str) -> (Client, mpsc::UnboundedReceiver<Stream>) {
        let (near, far) = tokio::io::duplex(4096);
        let (accepted, streams) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut server = Server::handshake(far, "test/1").await.unwrap();
            while let Some(stream) = server.accept().await {
                accepted.send(stream).unwrap();
            }
        });
        (Client::connect(near, client_protocol).await.unwrap(), streams)
    }

    /// Both ends of a new stream, after its first message.
    async fn open(client: &Client, streams: &mut mpsc::UnboundedReceiver<Stream>) -> (Stream, Stream) {
        let (near, mut far) = (client.open(&()).await.unwrap(), streams.recv().await.unwrap());
        crate::receive::<()>(&mut far).await.unwrap();
        (near, far)
    }

    async fn read_all(mut stream: Stream) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).await.map(|_| bytes)
    }

    #[tokio::test]
    async fn a_dropped_stream_delivers_all_that_was_written() {
        let (client, mut streams) = pair("test/1").await;
        let (mut near, far) = open(&client, &mut streams).await;
        tokio::spawn(async move { near.write_all(&vec![7; 1 << 20]).await.unwrap() });
        assert_eq!(read_all(far).await.unwrap().len(), 1 << 20);
    }

    #[tokio::test]
    async fn a_first_message_beyond_the_window_arrives_before_what_follows_it() {
        let (client, mut streams) = pair("test/1").await;
        let request = "x".repeat(4 * STREAM_WINDOW as usize);
        let mut near = client.open(&request).await.unwrap();
        tokio::spawn(async move { near.write_all(b"rest").await.unwrap() });
        let mut far = streams.recv().await.unwrap();
        assert_eq!(crate::receive::<String>(&mut far).await.unwrap(), request);
        assert_eq!(read_all(far).await.unwrap(), b"rest");
    }

    #[tokio::test]
    async fn an_unread_stream_blocks_its_writer_and_no_other() {
        let (client, mut streams) = pair("test/1").await;
        let (mut unread, _held) = open(&client, &mut streams).await;
        let flood = tokio::spawn(async move { unread.write_all(&vec![0; 8 << 20]).await });
        let (mut other, far) = open(&client, &mut streams).await;
        tokio::spawn(async move { other.write_all(&vec![1; 16 << 20]).await.unwrap() });
        assert_eq!(read_all(far).await.unwrap().len(), 16 << 20);
        assert!(!flood.is_finished());
    }

    #[tokio::test]
    async fn many_tiny_unread_writes_do_not_break_the_connection() {
        let (client, mut streams) = pair("test/1").await;
        let (near, mut far) = open(&client, &mut streams).await;
        for _ in 0..20_000 {
            far.write_all(b"x").await.unwrap();
            tokio::task::yield_now().await;
        }
        drop(far);
        assert_eq!(read_all(near).await.unwrap().len(), 20_000);
    }

    #[tokio::test]
    async fn a_reset_is_an_error_and_not_an_end() {
        let (client, mut streams) = pair("test/1").await;
        let (near, mut far) = open(&client, &mut streams).await;
        far.reset();
        assert_eq!(read_all(near).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }

    #[tokio::test]
    async fn another_protocol_version_is_named() {
        let (client, _streams) = pair("test/2").await;
        let error = read_all(client.open(&()).await.unwrap()).await.unwrap_err();
        assert!(error.to_string().contains("speaks test/1"), "{error}");
    }
}
