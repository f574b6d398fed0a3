//! The sandbox's end of a connection, whose first bytes can be looked at without taking them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

/// Any stream of bytes.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for S {}

pub struct Guest<S> {
    stream: S,
    ahead: BytesMut,
    reset: fn(&mut S),
    breaker: CancellationToken,
}

impl<S: Transport> Guest<S> {
    /// Once `breaker` is cancelled, dropping the guest calls `reset`, so that the client sees an error.
    pub fn new(stream: S, reset: fn(&mut S), breaker: CancellationToken) -> Self {
        Self { stream, ahead: BytesMut::new(), reset, breaker }
    }

    /// What has been read ahead.
    pub fn ahead(&self) -> &[u8] {
        &self.ahead
    }

    /// Reads further ahead, and says whether there was more. It is safe to cancel.
    pub async fn read_ahead(&mut self) -> bool {
        self.ahead.reserve(4096);
        self.stream.read_buf(&mut self.ahead).await.is_ok_and(|length| length > 0)
    }
}

impl<S> Drop for Guest<S> {
    fn drop(&mut self) {
        if self.breaker.is_cancelled() {
            (self.reset)(&mut self.stream);
        }
    }
}

impl<S: Transport> AsyncRead for Guest<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.ahead.len().min(buffer.remaining());
        buffer.put_slice(&self.ahead[..length]);
        self.ahead.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for Guest<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.breaker.is_cancelled() {
            // An orderly end would reach the client before the reset does.
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
