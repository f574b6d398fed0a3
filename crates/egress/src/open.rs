//! The outbound connections that are open, and whether a restored sandbox could go on with them.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::destination::Destination;

/// A point between two exchanges at which a new connection can take the place of an old one. The keys of TLS and
/// the tables of HTTP/2 cannot be copied, so those protocols have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    Http,
    Mail,
}

/// What is known of one connection. Clones share it.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Counts>>);

#[derive(Clone)]
pub struct Counts {
    pub destination: Destination,
    pub idle: Option<Idle>,
    /// The bytes that have been read from the client, and written to it.
    pub traffic: (u64, u64),
    pub client_was_last: bool,
}

impl Progress {
    /// Says at which point the connection is, once the server has had the last word.
    pub fn set_idle(&self, idle: Option<Idle>) {
        self.0.lock().idle = idle;
    }
}

#[derive(Default)]
pub struct OpenConnections(Mutex<Vec<Weak<Mutex<Counts>>>>);

impl OpenConnections {
    /// The connection counts as open until every clone of the result is dropped.
    pub fn add(&self, destination: Destination) -> Progress {
        let counts =
            Arc::new(Mutex::new(Counts { destination, idle: None, traffic: (0, 0), client_was_last: false }));
        let mut open = self.0.lock();
        open.retain(|counts| counts.strong_count() > 0);
        open.push(Arc::downgrade(&counts));
        Progress(counts)
    }

    pub fn list(&self) -> Vec<Counts> {
        self.0.lock().iter().filter_map(Weak::upgrade).map(|counts| counts.lock().clone()).collect()
    }
}

/// A client's stream, whose bytes are counted.
pub struct Counted<S> {
    pub stream: S,
    pub reset: fn(&mut S),
    pub progress: Progress,
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let mut counts = self.progress.0.lock();
        counts.traffic.0 += (buffer.filled().len() - before) as u64;
        counts.client_was_last = true;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        let mut counts = self.progress.0.lock();
        counts.traffic.1 += written as u64;
        counts.client_was_last = false;
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
