//! The WebSocket transport, with one JSON-RPC message in each WebSocket message.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use sandtest_logging::LogIgnored;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::connection::{Connection, Violation};
use crate::rpc::{MAX_MESSAGE_BYTES, Outbox, Queue};
use crate::state::ServerState;

/// The time limit for each step of closing a connection, during which the client can read the reason.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// The read buffer is small because tungstenite zeroes all of it before every read.
const READ_BYTES: usize = 32 << 10;

pub(super) async fn serve(server: &Arc<ServerState>, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let limit = Some(MAX_MESSAGE_BYTES);
    let config =
        WebSocketConfig::default().max_frame_size(limit).max_message_size(limit).read_buffer_size(READ_BYTES);
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
    let (outbox, mut queue) = Outbox::new();
    let (mut sink, source) = (&mut socket).split();
    let close_frame = tokio::select! {
        biased;
        close_frame = read(source, Connection::new(server, outbox)) => close_frame,
        _ = write(&mut queue, &mut sink) => None,
    };
    queue.close();
    let Some(close_frame) = close_frame else {
        // This replies to the client's close frame, if it sent one.
        tokio::time::timeout(CLOSE_TIMEOUT, sink.close()).await.log_ignored();
        return;
    };
    let explain = async {
        write(&mut queue, &mut sink).await?;
        sink.send(Message::Close(Some(close_frame))).await
    };
    tokio::time::timeout(CLOSE_TIMEOUT, explain).await.log_ignored();
    drop(sink);
    // Closing with unread input would reset the connection, and the client would lose the explanation.
    let hang_up = async {
        socket.get_mut().shutdown().await?;
        tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await
    };
    tokio::time::timeout(CLOSE_TIMEOUT, hang_up).await.log_ignored();
}

/// Returns `None` when the client disconnects, or a close frame if the server must close the connection.
async fn read(
    mut source: impl Stream<Item = Result<Message, Error>> + Unpin,
    mut connection: Connection,
) -> Option<CloseFrame> {
    loop {
        let json = match source.next().await? {
            Ok(message @ (Message::Text(_) | Message::Binary(_))) => message.into_data(),
            Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => continue,
            Err(Error::Capacity(_)) => {
                connection.refuse_oversized().await;
                return Some(CloseFrame { code: CloseCode::Size, reason: "the message is too large".into() });
            }
            Ok(Message::Close(_)) | Err(_) => return None,
        };
        if let Err(Violation(reason)) = connection.receive(json).await {
            return Some(CloseFrame { code: CloseCode::Policy, reason: reason.into() });
        }
    }
}

async fn write(
    queue: &mut Queue,
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
) -> Result<(), Error> {
    while let Some(json) = queue.recv().await {
        sink.feed(Message::text(json)).await?;
        if queue.is_empty() {
            sink.flush().await?;
        }
    }
    Ok(())
}
