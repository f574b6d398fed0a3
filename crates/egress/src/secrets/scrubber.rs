//! Replaces strings in a stream, even where a chunk ends in the middle of one.

use std::cmp::Reverse;

#[derive(Clone)]
pub struct Scrubber {
    /// Pairs of a pattern and its replacement, with the longest pattern first.
    pairs: Vec<(String, String)>,
    /// For each byte, whether a pattern starts with it.
    starts: [bool; 256],
    /// The end of the input so far, held back because it may be the start of a pattern.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(mut pairs: Vec<(String, String)>) -> Self {
        pairs.retain(|(found, _)| !found.is_empty());
        pairs.sort_by_key(|pair| (Reverse(pair.0.len()), pair.clone()));
        pairs.dedup();
        let mut starts = [false; 256];
        for (found, _) in &pairs {
            starts[usize::from(found.as_bytes()[0])] = true;
        }
        Self { pairs, starts, held: Vec::new() }
    }

    /// Returns the output that is ready. Only bytes that may begin a match are held back.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(chunk);
        let (clean, used) = self.scan(&self.held, false);
        self.held.drain(..used);
        clean
    }

    /// Whether `chunk` completes a match. This is for streams that cannot be changed or delayed.
    pub fn completes_match(&mut self, chunk: &[u8]) -> bool {
        let unsettled = [&self.held, chunk].concat();
        self.push(chunk);
        self.whole(&unsettled) != unsettled
    }

    /// Returns the output for the bytes that were held back, at the end of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        self.whole(&held)
    }

    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        self.scan(bytes, true).0
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes())).into_owned()
    }

    /// Returns the output, and how many of `bytes` were consumed.
    fn scan(&self, bytes: &[u8], is_end: bool) -> (Vec<u8>, usize) {
        let mut clean = Vec::with_capacity(bytes.len());
        let mut rest = bytes;
        while let [first, others @ ..] = rest {
            let fits = |found: &[u8]| rest.starts_with(found) || (!is_end && found.starts_with(rest));
            let pairs = if self.starts[usize::from(*first)] { &self.pairs[..] } else { &[] };
            match pairs.iter().find(|(found, _)| fits(found.as_bytes())) {
                Some((found, _)) if found.len() > rest.len() => break,
                Some((found, replacement)) => {
                    clean.extend_from_slice(replacement.as_bytes());
                    rest = &rest[found.len()..];
                }
                None => {
                    clean.push(*first);
                    rest = others;
                }
            }
        }
        (clean, bytes.len() - rest.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn where_chunks_end_makes_no_difference(chunks in prop::collection::vec("[abc]{0,4}", 0..12)) {
            let mut scrubber = Scrubber::new(vec![("abab".into(), "-".into())]);
            let mut clean: Vec<u8> = chunks.iter().flat_map(|chunk| scrubber.push(chunk.as_bytes())).collect();
            clean.extend(scrubber.finish());
            prop_assert_eq!(String::from_utf8(clean).unwrap(), chunks.concat().replace("abab", "-"));
        }
    }

    #[test]
    fn a_whole_event_is_not_delayed_and_the_longest_match_wins() {
        let mut scrubber = Scrubber::new(vec![("key".into(), "1".into()), ("key2".into(), "2".into())]);
        assert_eq!(scrubber.push(b"data: key\n\n"), b"data: 1\n\n");
        assert_eq!(scrubber.push(b"a key"), b"a ");
        assert_eq!(scrubber.push(b"2"), b"2");
        assert!(!scrubber.completes_match(b"a k"));
        assert!(scrubber.completes_match(b"ey."));
    }
}
