use std::io;

use sandtest_wire::agent::{BlockOp, MAX_BLOCK_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Error, Fault, Sandbox, Stream};

/// A file that stays open, whatever becomes of its path. A cancelled call makes it useless.
#[derive(Debug)]
pub struct Blocks {
    sandbox: Sandbox,
    stream: Stream,
}

impl Blocks {
    /// The size of the largest block.
    pub const MAX_BYTES: usize = MAX_BLOCK_BYTES as usize;

    pub(crate) fn new(sandbox: Sandbox, stream: Stream) -> Self {
        Self { sandbox, stream }
    }

    /// `length` bytes from `offset` on, or fewer at the file's end.
    pub async fn read(&mut self, offset: u64, length: usize) -> Result<Vec<u8>, Error> {
        let read = BlockOp::Read { offset, length: within_limit(length)? };
        sandtest_wire::send(&mut self.stream, &read).await.map_err(Error::Lost)?;
        let mut block = vec![0; length.min(self.sandbox.reply(&mut self.stream).await?)];
        self.stream.read_exact(&mut block).await.map_err(Error::Lost)?;
        Ok(block)
    }

    /// Puts `block` at `offset`.
    pub async fn write(&mut self, offset: u64, block: &[u8]) -> Result<(), Error> {
        let write = BlockOp::Write { offset, length: within_limit(block.len())? };
        sandtest_wire::send(&mut self.stream, &write).await.map_err(Error::Lost)?;
        self.stream.write_all(block).await.map_err(Error::Lost)?;
        self.sandbox.reply(&mut self.stream).await
    }

    /// Waits until the file is closed; while it is open for writing, it cannot be run.
    pub async fn close(mut self) -> Result<(), Error> {
        self.stream.shutdown().await.map_err(Error::Lost)?;
        match self.stream.read_u8().await {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(Error::Lost(error)),
            _ => Ok(()),
        }
    }
}

fn within_limit(length: usize) -> Result<u32, Fault> {
    let within = u32::try_from(length).ok().filter(|&length| length <= MAX_BLOCK_BYTES);
    within.ok_or_else(|| Fault::new("move a block", format_args!("it has over {MAX_BLOCK_BYTES} bytes")))
}
