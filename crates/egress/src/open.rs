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
pub enum ResumePoint {
    Http,
    Mail,
}

/// Keeps the [`Status`] of one connection. Clones share it.
#[derive(Clone)]
pub struct Tracker(Arc<Mutex<Status>>);

#[derive(Clone)]
pub struct Status {
    pub destination: Destination,
    pub resume_point: Option<ResumePoint>,
    /// The bytes that have been read from the client, and written to it.
    pub traffic: (u64, u64),
    pub awaits_response: bool,
}

impl Tracker {
    /// Sets the point that the connection is at once the current response has been sent.
    pub fn set_resume_point(&self, resume_point: Option<ResumePoint>) {
        self.0.lock().resume_point = resume_point;
    }
}

#[derive(Default)]
pub struct OpenConnections(Mutex<Vec<Weak<Mutex<Status>>>>);

impl OpenConnections {
    /// The connection counts as open until every clone of the result is dropped.
    pub fn add(&self, destination: Destination) -> Tracker {
        let status = Arc::new(Mutex::new(Status {
            destination,
            resume_point: None,
            traffic: (0, 0),
            awaits_response: false,
        }));
        let mut open = self.0.lock();
        open.retain(|status| status.strong_count() > 0);
        open.push(Arc::downgrade(&status));
        Tracker(status)
    }

    pub fn list(&self) -> Vec<Status> {
        self.0.lock().iter().filter_map(Weak::upgrade).map(|status| status.lock().clone()).collect()
    }
}

/// A client's stream, whose bytes are counted.
pub struct Counted<S> {
    pub stream: S,
    pub reset: fn(&mut S),
    pub tracker: Tracker,
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let mut status = self.tracker.0.lock();
        status.traffic.0 += (buffer.filled().len() - before) as u64;
        status.awaits_response = true;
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
        let mut status = self.tracker.0.lock();
        status.traffic.1 += written as u64;
        status.awaits_response = false;
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
