//! One message in each WebSocket message.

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
use crate::server::Shared;

/// How long a client that is sent away gets to read why.
const FAREWELL: Duration = Duration::from_secs(10);
/// This much is zeroed before every read, however little arrives.
const READ_BYTES: usize = 32 << 10;

pub(super) async fn serve(server: &Arc<Shared>, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let limit = Some(MAX_MESSAGE_BYTES);
    let config =
        WebSocketConfig::default().max_frame_size(limit).max_message_size(limit).read_buffer_size(READ_BYTES);
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
    let (outbox, mut queue) = Outbox::new();
    let (mut sink, source) = (&mut socket).split();
    let complaint = tokio::select! {
        biased;
        complaint = read(source, Connection::new(server, outbox)) => complaint,
        _ = write(&mut queue, &mut sink) => None,
    };
    queue.close();
    let Some(complaint) = complaint else {
        // This answers the client's own close frame, if it sent one.
        tokio::time::timeout(FAREWELL, sink.close()).await.log_ignored();
        return;
    };
    let explain = async {
        write(&mut queue, &mut sink).await?;
        sink.send(Message::Close(Some(complaint))).await
    };
    tokio::time::timeout(FAREWELL, explain).await.log_ignored();
    drop(sink);
    // Closing with unread input would reset the connection, and the client would lose the explanation.
    let hang_up = async {
        socket.get_mut().shutdown().await?;
        tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await
    };
    tokio::time::timeout(FAREWELL, hang_up).await.log_ignored();
}

/// Returns when the client has left, or with the reason to send it away.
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
