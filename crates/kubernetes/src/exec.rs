//! A command in a container, with its input and output as byte streams.
//!
//! kube's `AttachedProcess` reads nothing while it waits to write, which two peers that both send
//! would deadlock on.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{SinkExt, Stream, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::api::AttachParams;
use kube::core::Status;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::Error;
use crate::cluster::Cluster;

/// The first byte of a message names its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
/// The last message, which says how the command ended.
const STATUS: u8 = 3;
const CLOSE: u8 = 255;
const CHUNK_BYTES: usize = 64 << 10;

pub(crate) struct Exec {
    socket: WebSocketStream<TokioIo<Upgraded>>,
    can_close_input: bool,
    /// Output that has been received and not passed on.
    peeked: Bytes,
}

impl Exec {
    pub async fn start(
        cluster: &Cluster,
        pod: &str,
        container: &str,
        command: &[String],
    ) -> Result<Self, Error> {
        let streams = AttachParams::default().container(container).stdin(true).stderr(false);
        let requests = kube::core::Request::new(cluster.pods.resource_url());
        let attempt = || async {
            let request = requests.exec(pod, command.iter().cloned(), &streams);
            cluster.client.connect(request.map_err(kube::Error::BuildRequest)?).await
        };
        let connection = cluster.call("run a command in a pod", attempt).await?;
        let can_close_input = connection.supports_stream_close();
        Ok(Self { socket: connection.into_stream(), can_close_input, peeked: Bytes::new() })
    }

    /// Waits for the first byte of output, which shows that the command runs, and leaves it to be read.
    pub async fn peek(&mut self) -> io::Result<u8> {
        while self.peeked.is_empty() {
            self.peeked = next_output(&mut self.socket).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        }
        Ok(self.peeked[0])
    }

    /// Moves bytes both ways until the command or the connection has ended.
    pub async fn join(
        self,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let Self { socket, can_close_input, peeked } = self;
        let (mut sink, mut messages) = socket.split();
        let send = async {
            let mut chunk = BytesMut::new();
            loop {
                chunk.reserve(CHUNK_BYTES);
                chunk.put_u8(STDIN);
                if input.read_buf(&mut chunk).await? == 0 {
                    break;
                }
                sink.send(Message::Binary(chunk.split().freeze())).await.map_err(io::Error::other)?;
            }
            // Before Kubernetes 1.30, input ends only with the whole connection.
            let end = if can_close_input {
                Message::Binary(Bytes::from_static(&[CLOSE, STDIN]))
            } else {
                Message::Close(None)
            };
            sink.send(end).await.map_err(io::Error::other)?;
            std::future::pending().await
        };
        let receive = async {
            output.write_all(&peeked).await?;
            while let Some(bytes) = next_output(&mut messages).await? {
                output.write_all(&bytes).await?;
            }
            Ok(())
        };
        tokio::select! {
            failed = send => failed,
            ended = receive => ended,
        }
    }
}

/// The next chunk of output, or `None` at the end. A command that failed, or could not be started, is an
/// error with the node's reason.
pub(crate) async fn next_output(
    messages: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> io::Result<Option<Bytes>> {
    while let Some(message) = messages.next().await {
        let Message::Binary(bytes) = message.map_err(io::Error::other)? else { continue };
        match bytes.split_first() {
            Some((&STDOUT, _)) => return Ok(Some(bytes.slice(1..))),
            // Each channel is announced with an empty message.
            Some((&STATUS, status)) if !status.is_empty() => {
                let status: Status = serde_json::from_slice(status)?;
                let failure =
                    || io::Error::other(sandtest_spec::escape_controls(&status.message).into_owned());
                return if status.is_success() { Ok(None) } else { Err(failure()) };
            }
            _ => {}
        }
    }
    Ok(None)
}
