//! Telling a client when a path that it found missing appears, or one that it found disappears.
//!
//! This polls, because inotify misses what the host changes beneath an overlay.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use sandtest_stack::Stack;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::peer::Peer;
use crate::rpc::{Location, Result};

const INTERVAL: Duration = Duration::from_millis(250);
/// With more paths than this, the reply has `watching: false` and the client must poll.
const MAX_PATHS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WatchMissing {
    watch_id: u64,
    missing: Vec<Location>,
    present: Option<Vec<Location>>,
}

pub(crate) async fn watch_missing(peer: &Peer, params: WatchMissing) -> Result<Value> {
    let mut expected = Vec::new();
    for (locations, exists) in [(params.missing, false), (params.present.unwrap_or_default(), true)] {
        for location in locations {
            expected.push((location.path()?, exists));
        }
    }
    let stop = peer.disconnected.child_token();
    *peer.watch.lock() = Some(stop.clone().drop_guard());
    let (stack, outbox) = (peer.server.stack.clone(), peer.outbox.clone());
    let watching = expected.len() <= MAX_PATHS && is_unchanged(&stack, &expected).await;
    if watching {
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            while is_unchanged(&stack, &expected).await {
                tokio::time::sleep(INTERVAL).await;
            }
            outbox.notify("fs/missingChanged", json!({ "watchId": params.watch_id })).await;
        }));
    }
    Ok(json!({ "watching": watching }))
}

/// Whether every path still exists or is missing as expected. An error counts as a change, which only makes
/// the client check again.
async fn is_unchanged(stack: &Stack, expected: &[(PathBuf, bool)]) -> bool {
    let Ok(files) = stack.view().await.map(|view| view.files()) else { return false };
    for (path, exists) in expected {
        match (files.stat(path).await, exists) {
            (Ok(_), true) => {}
            (Err(error), false) if error.kind() == ErrorKind::NotFound => {}
            _ => return false,
        }
    }
    true
}
