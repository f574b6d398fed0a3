//! The pipe transport, with one message on each line.

use std::io;
use std::sync::Arc;

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};

use crate::connection::{Connection, Violation};
use crate::error::Error;
use crate::rpc::{MAX_MESSAGE_BYTES, Outbox, Queue};
use crate::state::{SHUTDOWN_TIMEOUT, ServerState};

const READ_BYTES: usize = 256 << 10;

pub(crate) async fn serve_pipes(
    server: &Arc<ServerState>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> Result<(), Error> {
    let (outbox, queue) = Outbox::new();
    let mut connection = Connection::new(server, outbox);
    let mut writing = std::pin::pin!(write(queue, output));
    let read = tokio::select! {
        read = read(BufReader::with_capacity(READ_BYTES, input), &mut connection) => read,
        written = &mut writing => return written.map_err(Error::Pipe),
    };
    // A client may close its output and still wait for replies. The queue closes after the last reply.
    drop(connection);
    let written =
        tokio::time::timeout(SHUTDOWN_TIMEOUT, writing).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    read?;
    written.map_err(Error::Pipe)
}

async fn read(mut input: impl AsyncBufRead + Unpin, connection: &mut Connection) -> Result<(), Error> {
    let is_cut = |line: &[u8]| line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n");
    loop {
        let line = next_line(&mut input).await?;
        if line.is_empty() {
            return Ok(());
        }
        if is_cut(&line) {
            connection.refuse_oversized().await;
            while is_cut(&next_line(&mut input).await?) {}
        } else if !line.trim_ascii().is_empty() {
            connection.receive(line.into()).await.map_err(|Violation(reason)| Error::Protocol(reason))?;
        }
    }
}

/// A line with its ending, or the start of one that is too long.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>, Error> {
    let mut line = Vec::new();
    input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await.map_err(Error::Pipe)?;
    Ok(line)
}

async fn write(mut queue: Queue, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(json) = queue.recv().await {
        output.write_all((json + "\n").as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}
