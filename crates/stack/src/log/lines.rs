//! Cuts a program's output into lines that are safe to show.

/// A longer line is split into pieces.
pub(super) const MAX_LINE_BYTES: usize = 16 << 10;

/// Holds the unfinished line between chunks of output.
#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n");
            self.extend(text.unwrap_or(piece), &mut lines);
            if text.is_some() {
                lines.push(self.take());
            }
        }
        lines
    }

    fn extend(&mut self, mut text: &[u8], lines: &mut Vec<String>) {
        loop {
            let (fitting, rest) =
                text.split_at(text.len().min(MAX_LINE_BYTES.saturating_sub(self.unfinished.len())));
            self.unfinished.extend_from_slice(fitting);
            let Some((&next, after)) = rest.split_first() else { return };
            let continues_character = next & 0xC0 == 0x80;
            if !continues_character || self.unfinished.len() >= MAX_LINE_BYTES + 3 {
                lines.push(self.take());
            }
            self.unfinished.push(next);
            text = after;
        }
    }

    fn take(&mut self) -> String {
        let line = self.unfinished();
        self.unfinished.clear();
        line
    }

    /// The unfinished line so far, without colour codes or control characters.
    pub fn unfinished(&self) -> String {
        // Most lines are plain ASCII. Unlike `all`, a fold has no early exit, so the compiler can vectorise
        // it.
        if self.unfinished.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte)) {
            return String::from_utf8(self.unfinished.clone()).unwrap_or_default();
        }
        let plain = anstream::adapter::strip_bytes(&self.unfinished).into_vec();
        let text = String::from_utf8_lossy(&plain);
        // A progress bar redraws its line after each `\r`, and a terminal would show only the last version.
        let last_drawn = text.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        last_drawn.chars().filter(|&c| c == '\t' || !c.is_control()).collect()
    }

    /// The last line, if the output ended without a line ending.
    pub fn finish(self) -> Option<String> {
        let line = self.unfinished();
        if line.is_empty() { None } else { Some(line) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_output_is_cut() {
        let output = "\x1b[32mgrün\x1b[0m\r\n\n10%\r100%\n\x1b]0;title\x07a\tb\nlast".as_bytes();
        for cut in 0..output.len() {
            let mut lines = Lines::default();
            let mut seen = lines.feed(&output[..cut]);
            seen.extend(lines.feed(&output[cut..]));
            seen.extend(lines.finish());
            assert_eq!(seen, ["grün", "", "100%", "a\tb", "last"], "cut at {cut}");
        }
    }

    #[test]
    fn an_endless_line_is_broken_between_characters() {
        let text = "€".repeat(MAX_LINE_BYTES);
        let mut lines = Lines::default();
        let mut pieces = lines.feed(text.as_bytes());
        pieces.extend(lines.finish());
        assert!(pieces.iter().all(|piece| piece.len() <= MAX_LINE_BYTES + 3));
        assert_eq!(pieces.concat(), text);
    }
}
