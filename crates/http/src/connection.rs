//! One connection, in HTTP/1.1 or HTTP/2.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::task::AbortOnDropHandle;
use url::{Origin, Url};

use crate::{Dial, Error, Transport, root_cause};

pub(crate) type Message = Request<Full<Bytes>>;

pub(crate) struct Connection {
    sender: Sender,
    pub origin: Origin,
    _driver: AbortOnDropHandle<()>,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    pub async fn open(dialler: &dyn Dial, url: &Url) -> Result<Self, Error> {
        let origin = url.origin();
        let stream = dialler
            .dial(url)
            .await
            .map_err(|source| Error::Connect { origin: origin.ascii_serialization(), source })?;
        let (stream, failed) =
            (TokioIo::new(ReadAfterReset(stream)), |error| Error::NoResponse(root_cause(&error)));
        // The driver's error also reaches the request or body that it concerns.
        let (sender, driver) = if dialler.is_http2(url) {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await.map_err(failed)?;
            (Sender::Http2(sender), tokio::spawn(async move { drop(driver.await) }))
        } else {
            let (sender, driver) = http1::handshake(stream).await.map_err(failed)?;
            (Sender::Http1(sender), tokio::spawn(async move { drop(driver.with_upgrades().await) }))
        };
        Ok(Self { sender, origin, _driver: AbortOnDropHandle::new(driver) })
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    pub async fn ready(&mut self) -> hyper::Result<()> {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await,
            Sender::Http2(sender) => sender.ready().await,
        }
    }

    pub async fn send(
        &mut self,
        mut message: Message,
    ) -> Result<Response<Incoming>, Box<TrySendError<Message>>> {
        Ok(match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(message).await?,
            Sender::Http2(sender) => {
                // HTTP/2 has the host in the URI.
                let host = message.headers_mut().remove(header::HOST);
                let uri = host
                    .and_then(|host| format!("http://{}{}", host.to_str().ok()?, message.uri()).parse().ok());
                *message.uri_mut() = uri.unwrap_or_else(|| message.uri().clone());
                sender.try_send_request(message).await?
            }
        })
    }
}

/// A server may respond and hang up before it has read a large body. hyper would give up at the failed write, so
/// this hides it. What there is to read then decides: the response, or the same error.
struct ReadAfterReset(Box<dyn Transport>);

fn hide_reset<T>(poll: Poll<io::Result<T>>, success: T) -> Poll<io::Result<T>> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    match poll {
        Poll::Ready(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
            Poll::Ready(Ok(success))
        }
        other => other,
    }
}

impl AsyncRead for ReadAfterReset {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for ReadAfterReset {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        hide_reset(Pin::new(&mut self.0).poll_write(context, bytes), bytes.len())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        hide_reset(Pin::new(&mut self.0).poll_flush(context), ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
