//! Block reads and writes on a file that stays open, so that replacing its path does not affect them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use sandtest_wire::agent::{BlockOp, Context, MAX_BLOCK_BYTES};
use sandtest_wire::{Stream, receive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_blocking;

use crate::serve::reply;

/// Handles block operations until the host drops the stream.
pub(super) async fn serve(file: File, mut stream: Stream) -> io::Result<()> {
    let file = Arc::new(file);
    loop {
        let file = Arc::clone(&file);
        match receive(&mut stream).await? {
            BlockOp::Read { offset, length: length @ ..=MAX_BLOCK_BYTES } => {
                let block =
                    spawn_blocking(move || read(&file, offset, length)).await?.context("read a block");
                reply(&mut stream, block.as_ref().map(Vec::len).map_err(Clone::clone)).await?;
                stream.write_all(&block.unwrap_or_default()).await?;
            }
            BlockOp::Write { offset, length: length @ ..=MAX_BLOCK_BYTES } => {
                let mut block = vec![0; length as usize];
                stream.read_exact(&mut block).await?;
                let written = spawn_blocking(move || file.write_all_at(&block, offset)).await?;
                reply(&mut stream, written.context("write a block")).await?;
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn read(mut file: &File, offset: u64, length: u32) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length.into()).read_to_end(&mut block).map(|_| block)
}
