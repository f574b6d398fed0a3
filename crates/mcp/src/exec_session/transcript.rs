//! The events of an exec session. Polls read them by cursor and do not consume them.

use std::collections::VecDeque;

use sandtest_sandbox::{Channel, Exit, Pid};

use crate::utf8::complete_utf8_len;

/// How many bytes of a session's events are kept. The oldest events are dropped first.
const CAPACITY: usize = 8 << 20;

#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    Started(Pid),
    Output(Channel, String),
    Exited(Exit),
}

#[derive(Default)]
pub(crate) struct Transcript {
    entries: VecDeque<Entry>,
    /// The index of the oldest entry that is left.
    first: usize,
    bytes: usize,
    /// For each channel, the start of a character whose end has not arrived.
    unfinished: [Vec<u8>; 2],
    pub exit: Option<Exit>,
    pub error: Option<String>,
}

impl Transcript {
    pub fn new(pid: Pid) -> Self {
        let mut transcript = Self::default();
        transcript.push(Entry::Started(pid));
        transcript
    }

    pub fn output(&mut self, channel: Channel, chunk: &[u8]) {
        let waiting = &mut self.unfinished[channel as usize];
        waiting.extend_from_slice(chunk);
        let whole = waiting.drain(..complete_utf8_len(waiting)).collect();
        self.push_text(channel, whole);
    }

    pub fn exited(&mut self, exit: Exit) {
        for channel in [Channel::Stdout, Channel::Stderr] {
            let rest = std::mem::take(&mut self.unfinished[channel as usize]);
            self.push_text(channel, rest);
        }
        self.exit = Some(exit);
        self.push(Entry::Exited(exit));
    }

    pub fn is_done(&self) -> bool {
        self.exit.is_some() || self.error.is_some()
    }

    /// The entries that are left from `cursor` on, each with its index.
    pub fn since(&self, cursor: usize) -> impl Iterator<Item = (usize, &Entry)> {
        (self.first..).zip(&self.entries).skip(cursor.saturating_sub(self.first))
    }

    /// How many entries from `cursor` on are gone.
    pub fn dropped_since(&self, cursor: usize) -> usize {
        self.first.saturating_sub(cursor)
    }

    fn push_text(&mut self, channel: Channel, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.push(Entry::Output(channel, String::from_utf8_lossy(&bytes).into_owned()));
        }
    }

    fn push(&mut self, entry: Entry) {
        self.bytes += entry.size();
        self.entries.push_back(entry);
        while self.bytes > CAPACITY
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.size();
            self.first += 1;
        }
    }
}

impl Entry {
    pub fn size(&self) -> usize {
        size_of::<Self>() + if let Self::Output(_, text) = self { text.len() } else { 0 }
    }
}
