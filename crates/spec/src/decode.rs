//! Turning a file's bytes into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use crate::Invalid;

/// Decodes a text file, whose lines then end in `\n`. The error names the line.
pub fn decode_text(bytes: &[u8]) -> Result<String, Invalid> {
    let decoded = Decoded::new(bytes).with_line_feeds();
    match decoded.flaw() {
        None => Ok(decoded.text.into()),
        Some(Flaw { line, problem, .. }) => {
            Err(Invalid { message: format!("line {line}: {}", problem.message), ..problem })
        }
    }
}

/// A file read as UTF-8, or as the UTF-16 that a byte-order mark announces.
#[derive(Debug)]
pub struct Decoded<'a> {
    /// Without the mark, and with U+FFFD for bytes that are not valid.
    pub text: Cow<'a, str>,
    /// The encoding, if some bytes were not valid in it.
    invalid_in: Option<&'static Encoding>,
}

/// The first place where a file is not text.
#[derive(Debug)]
pub struct Flaw {
    /// In bytes of the decoded text.
    pub offset: usize,
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub problem: Invalid,
}

impl<'a> Decoded<'a> {
    /// Leaves the line ends as they are.
    pub fn new(bytes: &'a [u8]) -> Self {
        let (text, encoding, is_malformed) = UTF_8.decode(bytes);
        Self { text, invalid_in: is_malformed.then_some(encoding) }
    }

    /// Ends every line in `\n`.
    pub fn with_line_feeds(mut self) -> Self {
        if self.text.contains('\r') {
            self.text = self.text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        self
    }

    /// `None` if all of it is text.
    pub fn flaw(&self) -> Option<Flaw> {
        let zero = self.text.find('\0').map(|offset| {
            let why = "the file holds a zero byte, so it is not text or is UTF-16 with no byte-order mark";
            (offset, why.to_owned())
        });
        let invalid = self.invalid_in.and_then(|encoding| {
            let offset = self.text.find(char::REPLACEMENT_CHARACTER)?;
            Some((offset, format!("the file is not valid {}", encoding.name())))
        });
        let (offset, message) = zero.into_iter().chain(invalid).min()?;
        let line = self.text[..offset].matches('\n').count() + 1;
        Some(Flaw { offset, line, problem: Invalid::new(message).help("save it as UTF-8") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let saved = "\u{feff}a = 'ü'\r\nb\rc\n";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), &saved.as_bytes()[3..], &little, &big] {
            assert_eq!(decode_text(bytes).unwrap(), "a = 'ü'\nb\nc\n");
        }
    }

    #[test]
    fn a_wrong_byte_is_refused_with_its_line() {
        let error = decode_text(b"a\nGr\xfc\xdfe").unwrap_err();
        assert_eq!(error.to_string(), "line 2: the file is not valid UTF-8; save it as UTF-8");
        assert!(decode_text(b"a\0=\0").unwrap_err().message.contains("UTF-16"));
    }
}
