//! An open WebSocket, whose messages are read as events.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::stream::{self, BoxStream, SplitSink};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::{Error, Event, root_cause};

const MESSAGE_LIMIT: usize = 16 << 20;
/// The code that stands for a close without one.
const NO_CODE: u16 = 1005;
/// The codes of a proper end.
const NORMAL_CODES: [u16; 3] = [1000, 1001, NO_CODE];

/// Both directions of a WebSocket.
pub struct WebSocket {
    /// What sends.
    pub sender: WebSocketSender,
    /// A `message` with `data` and perhaps `json`, or with `base64`; and last a `close` with `code` and `data`.
    /// It ends in an error unless that code is a normal one.
    pub events: BoxStream<'static, Result<Value, Error>>,
}

/// The sending half of a [`WebSocket`].
pub struct WebSocketSender(SplitSink<WebSocketStream<TokioIo<Upgraded>>, Message>);

impl WebSocket {
    pub(crate) async fn new(upgraded: Upgraded) -> Self {
        let config = WebSocketConfig::default().max_message_size(Some(MESSAGE_LIMIT));
        let socket =
            WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Client, Some(config)).await;
        let (sender, messages) = socket.split();
        let events = stream::try_unfold((messages, None), |(mut messages, mut closed)| async move {
            // Reading on after the close sends our reply to it.
            let event = loop {
                match (messages.next().await, closed) {
                    (_, Some(code)) if NORMAL_CODES.contains(&code) => return Ok(None),
                    (_, Some(code)) => return Err(Error::Cut(format!("it was closed with code {code}"))),
                    (None, None) => return Err(Error::Cut("the server closed the connection".into())),
                    (Some(Err(error)), None) => return Err(Error::Cut(root_cause(&error))),
                    (Some(Ok(Message::Text(text))), None) => {
                        let (event, json) =
                            ("message".into(), sandtest_spec::parse_json(text.as_bytes()).ok());
                        break Event { event, id: None, data: text.to_string(), json }.into();
                    }
                    (Some(Ok(Message::Binary(bytes))), None) => {
                        break json!({ "event": "message", "base64": STANDARD.encode(bytes) });
                    }
                    (Some(Ok(Message::Close(frame))), None) => {
                        let (code, reason) =
                            frame.map_or((NO_CODE, "".into()), |it| (it.code.into(), it.reason));
                        closed = Some(code);
                        break json!({ "event": "close", "code": code, "data": reason.as_str() });
                    }
                    (Some(Ok(_)), None) => {}
                }
            };
            Ok(Some((event, (messages, closed))))
        });
        Self { sender: WebSocketSender(sender), events: events.boxed() }
    }
}

impl WebSocketSender {
    /// Sends a text message.
    pub async fn text(&mut self, text: &str) -> Result<(), Error> {
        self.send(Message::text(text)).await
    }

    /// Sends a binary message.
    pub async fn binary(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.send(Message::binary(bytes.to_vec())).await
    }

    /// Starts to close the WebSocket.
    pub async fn close(&mut self, code: u16) -> Result<(), Error> {
        self.send(Message::Close(Some(CloseFrame { code: code.into(), reason: "".into() }))).await
    }

    async fn send(&mut self, message: Message) -> Result<(), Error> {
        self.0.send(message).await.map_err(|error| Error::Cut(root_cause(&error)))
    }
}
