//! gRPC's framing on an HTTP/2 connection.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Request, header};
use sandtest_http::Transport;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::status::Status;

const MESSAGE_LIMIT: usize = 16 << 20;
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// A connection to a gRPC server.
pub struct Channel {
    requests: SendRequest<Bytes>,
    origin: String,
    metadata: HeaderMap,
    driver: Arc<AbortOnDropHandle<()>>,
}

pub(crate) struct Requests(SendStream<Bytes>);

pub(crate) struct Responses {
    head: ResponseFuture,
    body: Option<(HeaderMap, RecvStream)>,
    buffer: BytesMut,
    _driver: Arc<AbortOnDropHandle<()>>,
}

pub(crate) enum Reply {
    Message(Bytes),
    End(Status),
}

impl Channel {
    /// Starts HTTP/2 on a `stream` to `origin`, such as `http://localhost:50051`. Each call has this `metadata`.
    pub async fn new(stream: Box<dyn Transport>, origin: String, metadata: HeaderMap) -> Result<Self, Error> {
        let (requests, driver) = h2::client::handshake(stream).await?;
        // The driver's error also reaches the calls.
        let driver = AbortOnDropHandle::new(tokio::spawn(async move { drop(driver.await) }));
        Ok(Self { requests, origin, metadata, driver: driver.into() })
    }

    /// Starts a call to `package.Service/Method`.
    pub(crate) async fn start(&self, name: &str) -> Result<(Requests, Responses), Error> {
        let request = Request::post(format!("{}/{name}", self.origin)).body(());
        let mut request = request.map_err(|error| Error::Usage(format!("cannot call `{name}`: {error}")))?;
        let headers = request.headers_mut();
        headers.clone_from(&self.metadata);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        let (head, body) = self.requests.clone().ready().await?.send_request(request, false)?;
        Ok((
            Requests(body),
            Responses { head, body: None, buffer: BytesMut::new(), _driver: self.driver.clone() },
        ))
    }
}

impl Requests {
    pub fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        let length =
            u32::try_from(message.len()).map_err(|_| Error::Usage("the message is too large".into()))?;
        let mut frame = BytesMut::new();
        frame.put_u8(0);
        frame.put_u32(length);
        frame.put(message);
        Ok(self.0.send_data(frame.freeze(), false)?)
    }

    pub fn end(&mut self) -> Result<(), Error> {
        Ok(self.0.send_data(Bytes::new(), true)?)
    }
}

impl Responses {
    /// It must not be called again after [`Reply::End`] or an error.
    pub async fn next(&mut self) -> Result<Reply, Error> {
        let (headers, body) = match &mut self.body {
            Some(body) => body,
            empty => {
                let (head, body) = (&mut self.head).await?.into_parts();
                if !head.status.is_success() {
                    return Err(Error::Protocol(format!(
                        "the server responded with HTTP's {}, not with gRPC",
                        head.status
                    )));
                }
                empty.insert((head.headers, body))
            }
        };
        loop {
            if let Some(message) = take_message(&mut self.buffer)? {
                return Ok(Reply::Message(message));
            }
            let Some(chunk) = body.data().await.transpose()? else { break };
            body.flow_control().release_capacity(chunk.len())?;
            self.buffer.put(chunk);
        }
        if !self.buffer.is_empty() {
            return Err(Error::Protocol("the response ended in the middle of a message".into()));
        }
        headers.extend(body.trailers().await?.unwrap_or_default());
        Status::read(std::mem::take(headers)).map(Reply::End)
    }
}

fn take_message(buffer: &mut BytesMut) -> Result<Option<Bytes>, Error> {
    let Some(mut prefix) = buffer.get(..PREFIX_BYTES) else { return Ok(None) };
    match (prefix.get_u8(), prefix.get_u32() as usize) {
        (1.., _) => {
            Err(Error::Protocol("the server compressed a message, though we did not offer that".into()))
        }
        (_, length) if length > MESSAGE_LIMIT => {
            Err(Error::Protocol(format!("a message is larger than the limit of {} MiB", MESSAGE_LIMIT >> 20)))
        }
        (_, length) if buffer.len() < PREFIX_BYTES + length => Ok(None),
        (_, length) => Ok(Some(buffer.split_to(PREFIX_BYTES + length).freeze().slice(PREFIX_BYTES..))),
    }
}
