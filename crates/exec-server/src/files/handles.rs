//! Reading and writing files in blocks, through handles.

use sandtest_sandbox::Blocks;
use serde::{Deserialize, Serialize};

use super::scope::{Intent, Target};
use crate::peer::Peer;
use crate::rpc::{Data, Done, Encoded, Error, Result};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Handle {
    handle_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Open {
    handle_id: String,
    #[serde(flatten)]
    target: Target,
    mode: Option<Mode>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Mode {
    Read,
    Replace,
}

pub(crate) async fn open(peer: &Peer, Open { handle_id, target, mode }: Open) -> Result<Handle> {
    let slot = peer.handles.reserve(&handle_id)?;
    let mut file = slot.lock().await;
    let replace = mode == Some(Mode::Replace);
    let intent = if replace { Intent::Change } else { Intent::Read };
    let opened = target
        .with(peer, intent, async |files, path| files.blocks(path, replace).await.map_err(Error::reading));
    *file = Some(opened.await.inspect_err(|_| peer.handles.release(&slot))?);
    Ok(Handle { handle_id })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReadBlock {
    handle_id: String,
    offset: u64,
    len: usize,
}

#[derive(Serialize)]
pub(crate) struct Block {
    chunk: Data,
    eof: bool,
}

pub(crate) async fn read_block(
    peer: &Peer,
    ReadBlock { handle_id, offset, len }: ReadBlock,
) -> Result<Block> {
    check_length(len)?;
    let chunk = peer.handles.with(&handle_id, async |file| Ok(file.read(offset, len).await?)).await?;
    Ok(Block { eof: chunk.len() < len, chunk: Data(chunk.into()) })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WriteBlock {
    handle_id: String,
    offset: u64,
    chunk: Encoded,
}

pub(crate) async fn write_block(
    peer: &Peer,
    WriteBlock { handle_id, offset, chunk }: WriteBlock,
) -> Result<Done> {
    let chunk = chunk.or(Error::invalid)?;
    check_length(chunk.len())?;
    peer.handles.with(&handle_id, async |file| Ok(file.write(offset, &chunk).await?)).await?;
    Ok(Done {})
}

pub(crate) async fn close(peer: &Peer, Handle { handle_id }: Handle) -> Result<Done> {
    let slot = peer.handles.remove(&handle_id);
    if let Some(file) = slot.lock().await.take() {
        file.close().await?;
    }
    Ok(Done {})
}

fn check_length(length: usize) -> Result<()> {
    match length {
        1..=Blocks::MAX_BYTES => Ok(()),
        _ => Err(Error::refused(format_args!("a block must have 1 to {} bytes", Blocks::MAX_BYTES))),
    }
}
