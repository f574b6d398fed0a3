//! Undoes one layer of the escapes of URLs, JSON, string literals, SQL, HTML and terminals.

use std::ops::Range;

/// A text with one layer of escapes undone, which knows where each of its bytes came from.
pub struct Unescaped {
    /// The result.
    pub text: Vec<u8>,
    /// Where each escape is in `text`, and where it was.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

/// What an escape stands for.
enum Meaning {
    Byte(u8),
    Character(char),
    Nothing,
}

impl Unescaped {
    /// Returns `None` if `escaped` has no escapes.
    pub fn of(escaped: &[u8]) -> Option<Self> {
        let (mut text, mut escapes, mut copied, mut at) = (Vec::new(), Vec::new(), 0, 0);
        while at < escaped.len() {
            let Some((meaning, length)) = escape(&escaped[at..]) else {
                at += 1;
                continue;
            };
            text.extend_from_slice(&escaped[copied..at]);
            let start = text.len();
            match meaning {
                Meaning::Byte(byte) => text.push(byte),
                Meaning::Character(c) => text.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
                Meaning::Nothing => {}
            }
            escapes.push((start..text.len(), at..at + length));
            at += length;
            copied = at;
        }
        if escapes.is_empty() {
            return None;
        }
        text.extend_from_slice(&escaped[copied..]);
        Some(Self { text, escapes })
    }

    /// The part of the escaped text that became `range`, which is not empty.
    pub fn origin(&self, range: &Range<usize>) -> Range<usize> {
        self.origin_of_byte(range.start).start..self.origin_of_byte(range.end - 1).end
    }

    fn origin_of_byte(&self, at: usize) -> Range<usize> {
        let passed = self.escapes.partition_point(|(now, _)| now.start <= at);
        match self.escapes[..passed].last() {
            Some((now, was)) if at < now.end => was.clone(),
            Some((now, was)) => was.end + at - now.end..was.end + at - now.end + 1,
            None => at..at + 1,
        }
    }
}

/// The meaning and the length of the escape that `text` starts with.
fn escape(text: &[u8]) -> Option<(Meaning, usize)> {
    let byte = |at: usize| Some(Meaning::Byte(number(text.get(at..at + 2)?, 16)?.try_into().ok()?));
    match text {
        [b'%', ..] => Some((byte(1)?, 3)),
        [b'+', ..] => Some((Meaning::Byte(b' '), 1)),
        [b'\'', b'\'', ..] => Some((Meaning::Byte(b'\''), 2)),
        [b'\\', b'x', ..] => Some((byte(2)?, 4)),
        [b'\\', b'u', b'{', rest @ ..] => {
            let digits = until(rest, b'}')?;
            Some((Meaning::Character(char::from_u32(number(digits, 16)?)?), digits.len() + 4))
        }
        [b'\\', b'u', ..] => {
            let unit = |escape: &[u8]| u16::try_from(number(escape.strip_prefix(b"\\u")?, 16)?).ok();
            let c = char::decode_utf16(text.chunks_exact(6).map_while(unit)).next()?.ok()?;
            Some((Meaning::Character(c), 6 * c.len_utf16()))
        }
        [b'\\', b'n', ..] => Some((Meaning::Byte(b'\n'), 2)),
        [b'\\', b'r', ..] => Some((Meaning::Byte(b'\r'), 2)),
        [b'\\', b't', ..] => Some((Meaning::Byte(b'\t'), 2)),
        [b'\\', next, ..] if next.is_ascii_punctuation() || *next == b' ' => Some((Meaning::Byte(*next), 2)),
        [b'&', rest @ ..] => {
            let name = until(rest, b';')?;
            Some((Meaning::Character(entity(name)?), name.len() + 2))
        }
        [0x1b, b'[', rest @ ..] => {
            let parameters = rest.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b';').count();
            rest.get(parameters)?.is_ascii_alphabetic().then_some((Meaning::Nothing, parameters + 3))
        }
        _ => None,
    }
}

fn entity(name: &[u8]) -> Option<char> {
    match name {
        b"amp" => Some('&'),
        b"lt" => Some('<'),
        b"gt" => Some('>'),
        b"quot" => Some('"'),
        b"apos" => Some('\''),
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?),
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?),
        _ => None,
    }
}

/// The few bytes before `end`.
fn until(text: &[u8], end: u8) -> Option<&[u8]> {
    const LONGEST: usize = "#x10ffff".len();
    Some(&text[..text.iter().take(LONGEST + 1).position(|&byte| byte == end)?])
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
