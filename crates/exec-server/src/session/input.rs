//! A process's standard input.

use std::collections::VecDeque;

use sandtest_sandbox::Writer;
use serde::Serialize;
use tokio::io::AsyncWriteExt;

/// How many write ids are kept to detect retries. A client retries only the writes that were in progress when
/// its connection broke.
const REMEMBERED_WRITES: usize = 4096;

#[derive(Default)]
pub(crate) struct Input {
    pub pipe: Option<Writer>,
    /// The ids of recent writes, hashed so that long ids take no extra memory.
    written: VecDeque<blake3::Hash>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum WriteStatus {
    Accepted,
    StdinClosed,
    UnknownProcess,
}

impl Input {
    /// Writes `chunk`, unless a write with the same id has succeeded. Gives up when `closed` completes.
    pub async fn write(&mut self, chunk: &[u8], id: Option<String>, closed: impl Future) -> WriteStatus {
        let id = id.map(|id| blake3::hash(id.as_bytes()));
        if id.is_some_and(|id| self.written.contains(&id)) {
            return WriteStatus::Accepted;
        }
        let Some(pipe) = &mut self.pipe else { return WriteStatus::StdinClosed };
        let is_written = tokio::select! {
            biased;
            _ = closed => false,
            written = pipe.write_all(chunk) => written.is_ok(),
        };
        if !is_written {
            self.pipe = None;
            return WriteStatus::StdinClosed;
        }
        self.written.extend(id);
        if self.written.len() > REMEMBERED_WRITES {
            self.written.pop_front();
        }
        WriteStatus::Accepted
    }
}
