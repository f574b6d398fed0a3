//! Cuts a program's output into lines that are safe to show.

/// A longer line is broken in pieces.
const LONGEST: usize = 16 << 10;

/// Holds the unfinished line between chunks of output.
#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for &byte in chunk {
            let starts_character = byte & 0xC0 != 0x80;
            let room = if starts_character { LONGEST } else { LONGEST + 3 };
            if byte == b'\n' || self.unfinished.len() >= room {
                lines.push(self.unfinished());
                self.unfinished.clear();
            }
            if byte != b'\n' {
                self.unfinished.push(byte);
            }
        }
        lines
    }

    /// What there is of the next line.
    pub fn unfinished(&self) -> String {
        let plain = anstream::adapter::strip_bytes(&self.unfinished).into_vec();
        let text = String::from_utf8_lossy(&plain);
        // A progress bar redraws its line, and only the last drawing would be seen.
        let last_drawn = text.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        last_drawn.chars().filter(|&c| c == '\t' || !c.is_control()).collect()
    }

    /// The last line, if the output ended without a line ending.
    pub fn finish(self) -> Option<String> {
        Some(self.unfinished()).filter(|line| !line.is_empty())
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
        let text = "€".repeat(LONGEST);
        let mut lines = Lines::default();
        let mut pieces = lines.feed(text.as_bytes());
        pieces.extend(lines.finish());
        assert!(pieces.iter().all(|piece| piece.len() <= LONGEST + 3));
        assert_eq!(pieces.concat(), text);
    }
}
