//! A process's events with consecutive sequence numbers, so that a client can catch up.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::Serialize;

use crate::rpc::Data;

const KEPT_BYTES: usize = 1 << 20;
const KEPT_CHUNKS: usize = 50_000;
/// Messages that programs print when a policy blocks them. The kernel does not report denials, so
/// `sandboxDenied` is a guess from these.
const DENIAL_MESSAGES: [&str; 6] = [
    "read-only file system",
    "permission denied",
    "operation not permitted",
    "network is unreachable",
    "could not resolve",
    "failure in name resolution",
];

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stream {
    Stdout,
    Stderr,
    Pty,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Chunk {
    seq: u64,
    stream: Stream,
    chunk: Data,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exited {
    seq: u64,
    exit_code: i32,
    sandbox_denied: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Closed {
    seq: u64,
}

#[derive(Default)]
pub(crate) struct Log {
    last_seq: u64,
    chunks: VecDeque<Chunk>,
    bytes: usize,
    exited: Option<Exited>,
    closed: bool,
    failure: Option<String>,
}

/// The result of `process/read`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page {
    chunks: Vec<Chunk>,
    next_seq: u64,
    exited: bool,
    exit_code: Option<i32>,
    closed: bool,
    failure: Option<String>,
    sandbox_denied: bool,
}

impl Log {
    pub fn output(&mut self, stream: Stream, bytes: Bytes) -> Chunk {
        self.bytes += bytes.len();
        let chunk = Chunk { seq: self.next_seq(), stream, chunk: Data(bytes) };
        self.chunks.push_back(chunk.clone());
        while (self.bytes > KEPT_BYTES || self.chunks.len() > KEPT_CHUNKS)
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.bytes -= oldest.chunk.0.len();
        }
        chunk
    }

    pub fn exit(&mut self, exit_code: i32, is_confined: bool) -> Exited {
        let sandbox_denied = is_confined && exit_code != 0 && self.shows_denial();
        let exited = Exited { seq: self.next_seq(), exit_code, sandbox_denied };
        *self.exited.insert(exited)
    }

    pub fn close(&mut self, failure: Option<String>) -> Closed {
        (self.closed, self.failure) = (true, failure);
        Closed { seq: self.next_seq() }
    }

    pub fn has_exited(&self) -> bool {
        self.exited.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn has_events_after(&self, after: u64) -> bool {
        self.closed || self.last_seq > after
    }

    /// Whole chunks that follow `after`: as many as fit in `max_bytes`, but at least one.
    pub fn page(&self, after: u64, max_bytes: usize) -> Page {
        let mut unread =
            self.chunks.range(self.chunks.partition_point(|chunk| chunk.seq <= after)..).peekable();
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        while let Some(chunk) =
            unread.next_if(|next| chunks.is_empty() || bytes + next.chunk.0.len() <= max_bytes)
        {
            bytes += chunk.chunk.0.len();
            chunks.push(chunk.clone());
        }
        Page {
            chunks,
            next_seq: unread.next().map_or(self.last_seq + 1, |chunk| chunk.seq),
            exited: self.has_exited(),
            exit_code: self.exited.map(|exited| exited.exit_code),
            closed: self.closed,
            failure: self.failure.clone(),
            sandbox_denied: self.exited.is_some_and(|exited| exited.sandbox_denied),
        }
    }

    fn next_seq(&mut self) -> u64 {
        self.last_seq += 1;
        self.last_seq
    }

    fn shows_denial(&self) -> bool {
        let output: Vec<u8> =
            self.chunks.iter().flat_map(|chunk| chunk.chunk.0.to_ascii_lowercase()).collect();
        let output = String::from_utf8_lossy(&output);
        DENIAL_MESSAGES.iter().any(|sign| output.contains(sign))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(chunks: &[&'static str]) -> Log {
        let mut log = Log::default();
        chunks.iter().for_each(|&chunk| drop(log.output(Stream::Stderr, chunk.into())));
        log
    }

    #[test]
    fn paging_loses_no_chunk_around_the_exit() {
        let mut log = written(&["one", "two"]);
        log.exit(0, false);
        log.output(Stream::Stdout, "late".into());
        log.close(None);
        let page = |after, max_bytes| {
            let page = log.page(after, max_bytes);
            (page.chunks.iter().map(|chunk| chunk.seq).collect::<Vec<_>>(), page.next_seq)
        };
        assert_eq!(
            [page(0, 0), page(0, 6), page(3, 1), page(5, 1)],
            [(vec![1], 2), (vec![1, 2], 4), (vec![4], 6), (vec![], 6)]
        );
    }

    #[test]
    fn tiny_chunks_are_capped_by_number() {
        let log = written(&vec!["x"; KEPT_CHUNKS + 1]);
        assert_eq!((log.chunks.len(), log.chunks[0].seq), (KEPT_CHUNKS, 2));
    }

    #[test]
    fn a_denial_needs_a_policy_a_failure_and_a_sign() {
        let denied = |chunks, code, is_confined| written(chunks).exit(code, is_confined).sandbox_denied;
        let sign = &["touch: Read-only file", " system"][..];
        assert!(denied(sign, 1, true));
        assert!(!denied(sign, 0, true) && !denied(sign, 1, false) && !denied(&["no such file"], 1, true));
    }
}
