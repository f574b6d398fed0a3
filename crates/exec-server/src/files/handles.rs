//! Files that a connection holds open.

use std::collections::HashMap;
use std::sync::Arc;

use sandtest_sandbox::Blocks;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::scope::{Intent, Target};
use crate::connection::Peer;
use crate::rpc::{Data, Done, Encoded, Error, Result};

const MAX_HANDLES: usize = 128;
const MAX_ID_BYTES: usize = 32;

/// Locked while it is opened, and empty if that failed or it is closed.
type Slot = Arc<Mutex<Option<Blocks>>>;

#[derive(Default)]
pub(crate) struct Handles(parking_lot::Mutex<HashMap<String, Slot>>);

impl Handles {
    fn reserve(&self, id: &str) -> Result<Slot> {
        let mut slots = self.0.lock();
        if id.len() > MAX_ID_BYTES {
            Err(Error::refused(format_args!("a handle's id may have at most {MAX_ID_BYTES} bytes")))
        } else if slots.contains_key(id) {
            Err(Error::refused(format_args!("the handle {id:?} is open already")))
        } else if slots.len() == MAX_HANDLES {
            Err(Error::refused(format_args!("{MAX_HANDLES} handles are open; close one first")))
        } else {
            Ok(slots.entry(id.to_owned()).or_default().clone())
        }
    }

    async fn with<T>(&self, id: &str, work: impl AsyncFnOnce(&mut Blocks) -> Result<T>) -> Result<T> {
        let slot = self.0.lock().get(id).cloned().unwrap_or_default();
        let mut file = slot.lock().await;
        work(file.as_mut().ok_or_else(|| Error::not_found(format_args!("the handle {id:?} is not open")))?)
            .await
    }
}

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
    let intent = if replace { Intent::Change } else { Intent::Look };
    let opened = target
        .with(peer, intent, async |files, path| files.blocks(path, replace).await.map_err(Error::reading));
    *file = Some(
        opened.await.inspect_err(|_| peer.handles.0.lock().retain(|_, other| !Arc::ptr_eq(other, &slot)))?,
    );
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
    let slot = peer.handles.0.lock().remove(&handle_id).unwrap_or_default();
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
