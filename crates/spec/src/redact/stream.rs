//! Redacts output that is passed on as it arrives.

use super::Redactor;

/// The most that is held back while a word or a line has not ended.
const MAX_PENDING: usize = 1 << 20;

/// Holds back the last word of each chunk, since the next chunk may complete a value in it.
pub struct RedactedStream {
    redactor: Redactor,
    pending: Vec<u8>,
}

impl RedactedStream {
    /// A stream that nothing has passed through yet.
    pub fn new(redactor: Redactor) -> Self {
        Self { redactor, pending: Vec::new() }
    }

    /// What can be passed on now that `chunk` has come.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let Some(patterns) = &self.redactor.0 else { return chunk.to_vec() };
        let has_blanks = patterns.has_blanks();
        let ends_word = |byte: &u8| *byte == b'\n' || (*byte == b' ' && !has_blanks);
        let earlier = self.pending.len();
        self.pending.extend_from_slice(chunk);
        let end = match chunk.iter().rposition(ends_word) {
            Some(at) => earlier + at + 1,
            None if self.pending.len() > MAX_PENDING => self.outside_values(MAX_PENDING / 2),
            None => 0,
        };
        let ready = self.redactor.bytes(&self.pending[..end]).into_owned();
        self.pending.drain(..end);
        ready
    }

    /// What was held back, now that nothing more will come.
    pub fn finish(&mut self) -> Vec<u8> {
        self.redactor.bytes(&std::mem::take(&mut self.pending)).into_owned()
    }

    /// `at`, or the end of the value that spans it.
    fn outside_values(&self, at: usize) -> usize {
        let values = self.redactor.find(&self.pending);
        values.iter().find(|found| found.range.contains(&at)).map_or(at, |found| found.range.end)
    }
}
