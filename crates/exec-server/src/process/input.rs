//! A process's standard input.

use std::collections::VecDeque;

use sandtest_sandbox::Writer;
use serde::Serialize;
use tokio::io::AsyncWriteExt;

/// A client only repeats the writes that were under way when its connection broke.
const REMEMBERED_WRITES: usize = 4096;

#[derive(Default)]
pub(super) struct Input {
    pub pipe: Option<Writer>,
    /// Hashes of ids, so that their length does not matter.
    written: VecDeque<blake3::Hash>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Status {
    Accepted,
    StdinClosed,
    UnknownProcess,
}

impl Input {
    /// Writes `chunk` unless one with its id was written. It gives up when the process has `closed`.
    pub async fn write(&mut self, chunk: &[u8], id: Option<String>, closed: impl Future) -> Status {
        let id = id.map(|id| blake3::hash(id.as_bytes()));
        if id.is_some_and(|id| self.written.contains(&id)) {
            return Status::Accepted;
        }
        let Some(pipe) = &mut self.pipe else { return Status::StdinClosed };
        let is_written = tokio::select! {
            biased;
            _ = closed => false,
            written = pipe.write_all(chunk) => written.is_ok(),
        };
        if !is_written {
            self.pipe = None;
            return Status::StdinClosed;
        }
        self.written.extend(id);
        if self.written.len() > REMEMBERED_WRITES {
            self.written.pop_front();
        }
        Status::Accepted
    }
}
