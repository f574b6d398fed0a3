use sandtest_logging::LogIgnored;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::Stream;

const BUFFER_BYTES: usize = 32 << 10;

/// A connection that can end in a way that its peer sees as an error.
pub trait Abort: AsyncRead + AsyncWrite + Unpin {
    /// Ends the connection with a reset.
    fn abort(self);
}

impl Abort for Stream {
    fn abort(mut self) {
        self.reset();
    }
}

impl Abort for TcpStream {
    fn abort(self) {
        // On a connection that is already broken this fails, and is not needed.
        self.set_zero_linger().log_ignored();
    }
}

impl<L: Abort, R: Abort> Abort for Either<L, R> {
    fn abort(self) {
        match self {
            Self::Left(connection) => connection.abort(),
            Self::Right(connection) => connection.abort(),
        }
    }
}

/// Copies both ways until both have ended. A failure on one side becomes a reset on the other, so that a
/// truncated response never looks complete.
pub async fn join(mut near: impl Abort, mut far: impl Abort) {
    if copy_both_ways(&mut near, &mut far).await.is_err() {
        near.abort();
        far.abort();
    }
}

/// Like [`join`], for a caller that goes on with one of the connections, or resets them itself.
pub async fn copy_both_ways(
    near: impl AsyncRead + AsyncWrite,
    far: impl AsyncRead + AsyncWrite,
) -> std::io::Result<()> {
    let (mut near_reader, mut near_writer) = tokio::io::split(near);
    let (mut far_reader, mut far_writer) = tokio::io::split(far);
    tokio::try_join!(forward(&mut near_reader, &mut far_writer), forward(&mut far_reader, &mut near_writer))
        .map(drop)
}

/// Fails only if reading fails. A peer that accepts no more bytes may still have some to send, such as an
/// early error response, so a failed write is left for the other direction to detect.
async fn forward(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> std::io::Result<()> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 && to.write_all(&buffer).await.is_ok() {
        buffer.clear();
    }
    to.shutdown().await.log_ignored();
    Ok(())
}
