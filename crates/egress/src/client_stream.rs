//! The stream to a client in the sandbox, with peeking and reset on drop.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

/// Any stream of bytes.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for S {}

pub struct ClientStream<S> {
    stream: S,
    peeked: BytesMut,
    reset: fn(&mut S),
    abort: CancellationToken,
}

impl<S: Transport> ClientStream<S> {
    /// If `abort` has been cancelled when the stream is dropped, `reset` is called, so that the client sees
    /// an error.
    pub fn new(stream: S, reset: fn(&mut S), abort: CancellationToken) -> Self {
        Self { stream, peeked: BytesMut::new(), reset, abort }
    }

    /// The bytes that have been peeked but not yet consumed.
    pub fn peeked(&self) -> &[u8] {
        &self.peeked
    }

    /// Peeks more bytes, and returns whether there were any. This is cancel safe.
    pub async fn peek_more(&mut self) -> bool {
        self.peeked.reserve(4096);
        self.stream.read_buf(&mut self.peeked).await.is_ok_and(|length| length > 0)
    }
}

impl<S> Drop for ClientStream<S> {
    fn drop(&mut self) {
        if self.abort.is_cancelled() {
            (self.reset)(&mut self.stream);
        }
    }
}

impl<S: Transport> AsyncRead for ClientStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.peeked.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.peeked.len().min(buffer.remaining());
        buffer.put_slice(&self.peeked[..length]);
        self.peeked.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for ClientStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.abort.is_cancelled() {
            // Skip the shutdown, or the client would see a clean end of stream before the reset.
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
