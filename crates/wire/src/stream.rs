//! One of a connection's streams, which behaves as a TCP connection does.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use sandtest_logging::LogIgnored;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// How long a dropped stream waits for its peer to finish.
const LINGER: Duration = Duration::from_secs(60);

/// Bytes in both directions. Shutting it down ends only the writing side.
///
/// Dropping it closes it gracefully: what was written still arrives, and a peer that goes on writing gets a reset.
#[derive(Debug)]
pub struct Stream {
    reader: Reader,
    writer: Writer,
}

impl Stream {
    pub(crate) fn new(source: Source, sink: SendStream<Bytes>) -> Self {
        Self { reader: Reader { source, unread: Bytes::new() }, writer: Writer { sink, ended: false } }
    }

    /// Separates the two directions.
    pub fn into_split(self) -> (Reader, Writer) {
        (self.reader, self.writer)
    }

    /// Borrows the two directions separately.
    pub fn split(&mut self) -> (&mut Reader, &mut Writer) {
        (&mut self.reader, &mut self.writer)
    }

    /// Aborts both directions, so that the peer sees an error rather than an end.
    pub fn reset(&mut self) {
        self.writer.reset();
    }
}

/// The reading side of a [`Stream`].
#[derive(Debug)]
pub struct Reader {
    source: Source,
    unread: Bytes,
}

#[derive(Debug)]
pub(crate) enum Source {
    Opening(ResponseFuture),
    Open(RecvStream),
    Ended,
}

impl Source {
    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            match self {
                Self::Opening(response) => {
                    let response = ready!(Pin::new(response).poll(context));
                    *self = Self::Ended;
                    *self = Self::Open(crate::mux::accepted(response.map_err(io_error)?)?);
                }
                Self::Open(body) => match ready!(body.poll_data(context)) {
                    Some(Ok(chunk)) if chunk.is_empty() => {}
                    Some(Ok(chunk)) => {
                        body.flow_control().release_capacity(chunk.len()).map_err(io_error)?;
                        return Poll::Ready(Ok(Some(chunk)));
                    }
                    // NO_ERROR means that the peer wrote everything and has stopped reading.
                    Some(Err(error)) if error.reason() != Some(Reason::NO_ERROR) => {
                        return Poll::Ready(Err(io_error(error)));
                    }
                    Some(Err(_)) | None => *self = Self::Ended,
                },
                Self::Ended => return Poll::Ready(Ok(None)),
            }
        }
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = ready!(self.source.poll_chunk(context))?.unwrap_or_default();
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // h2 cancels a stream that nobody holds, and throws away what it had not yet sent.
        let mut source = std::mem::replace(&mut self.source, Source::Ended);
        if !matches!(source, Source::Ended)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let peer_acts = std::future::poll_fn(move |context| source.poll_chunk(context));
            runtime.spawn(async { tokio::time::timeout(LINGER, peer_acts).await });
        }
    }
}

/// The writing side of a [`Stream`].
#[derive(Debug)]
pub struct Writer {
    sink: SendStream<Bytes>,
    ended: bool,
}

impl Writer {
    /// As [`Stream::reset`].
    pub fn reset(&mut self) {
        self.ended = true;
        self.sink.send_reset(Reason::CANCEL);
    }

    /// Waits until the peer has dropped or reset the stream, or has died.
    pub async fn cut(&mut self) {
        // An error says that the whole connection is gone, which cuts the stream too.
        std::future::poll_fn(|context| self.sink.poll_reset(context)).await.log_ignored();
    }

    fn end(&mut self) {
        if !std::mem::replace(&mut self.ended, true) {
            // This fails only when the stream is already gone, which the reading side reports.
            self.sink.send_data(Bytes::new(), true).log_ignored();
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.sink.reserve_capacity(bytes.len());
        while self.sink.capacity() == 0 {
            let granted = ready!(self.sink.poll_capacity(context));
            granted.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io_error)?;
        }
        let length = self.sink.capacity().min(bytes.len());
        let sent = self.sink.send_data(Bytes::copy_from_slice(&bytes[..length]), false);
        Poll::Ready(sent.map(|()| length).map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.end();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end();
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}

/// A reset stream reads as a reset connection; a lost connection reads as an aborted one.
pub(crate) fn io_error(error: h2::Error) -> io::Error {
    if error.is_reset() {
        io::Error::new(io::ErrorKind::ConnectionReset, "connection reset by peer")
    } else {
        io::Error::new(io::ErrorKind::ConnectionAborted, error)
    }
}
