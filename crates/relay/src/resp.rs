//! Reads RESP as it streams by, and keeps only the start of each long value.

use std::fmt::{self, Display};

use crate::{Opaque, keep_start, show};

const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;
/// How many items of a list are kept. A transaction has one for each of its commands.
const MAX_ITEMS: usize = 1000;

/// A command or a reply.
#[derive(Debug, PartialEq)]
pub enum Value {
    /// No value.
    Null,
    /// A string, a number or a boolean.
    Text(Vec<u8>),
    /// An error reply.
    Error(Vec<u8>),
    /// A map has its keys and values in turn.
    List(Vec<Value>),
    /// A message that is no reply.
    Push,
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null | Self::Push => f.write_str("nil"),
            Self::Text(bytes) | Self::Error(bytes) => f.write_str(&show(bytes)),
            Self::List(items) => {
                let shown: Vec<_> = items.iter().take(6).map(Self::to_string).collect();
                let more = if items.len() > shown.len() { ", …" } else { "" };
                write!(f, "[{}{more}]", sandtest_spec::clip(&shown.join(", "), 4 * crate::VALUE_BYTES))
            }
        }
    }
}

/// Reads one direction of a connection.
#[derive(Default)]
pub struct Reader {
    line: Vec<u8>,
    string: Option<OpenString>,
    lists: Vec<OpenList>,
}

struct OpenString {
    kept: Vec<u8>,
    /// This counts the line end after it.
    remaining: usize,
    is_error: bool,
}

struct OpenList {
    items: Vec<Value>,
    remaining: usize,
    is_push: bool,
}

impl Reader {
    /// Takes bytes from the front of `bytes` until they complete a value. With `may_be_inline`, a line of plain
    /// words is a list of them.
    pub fn next(&mut self, bytes: &mut &[u8], may_be_inline: bool) -> Result<Option<Value>, Opaque> {
        while !bytes.is_empty() {
            let item = if self.string.is_some() {
                self.read_string(bytes)
            } else {
                self.read_line(bytes, may_be_inline)?
            };
            if let Some(whole) = item.and_then(|item| self.add(item)) {
                return Ok(Some(whole));
            }
        }
        Ok(None)
    }

    fn read_string(&mut self, bytes: &mut &[u8]) -> Option<Value> {
        let string = self.string.as_mut()?;
        let taken = bytes.split_off(..string.remaining.min(bytes.len()))?;
        keep_start(&mut string.kept, &taken[..taken.len().min(string.remaining.saturating_sub(2))]);
        string.remaining -= taken.len();
        let OpenString { kept, is_error, .. } = self.string.take_if(|string| string.remaining == 0)?;
        Some(if is_error { Value::Error(kept) } else { Value::Text(kept) })
    }

    fn read_line(&mut self, bytes: &mut &[u8], may_be_inline: bool) -> Result<Option<Value>, Opaque> {
        let length = bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1);
        self.line.extend_from_slice(bytes.split_off(..length).unwrap_or_default());
        if self.line.len() > MAX_LINE_BYTES || self.lists.len() > MAX_DEPTH {
            return Err(Opaque);
        } else if !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        let line = std::mem::take(&mut self.line);
        let Some((&kind, rest)) = line.trim_ascii_end().split_first() else { return Ok(None) };
        let count = || str::from_utf8(rest).ok().and_then(|digits| digits.parse::<u32>().ok()).ok_or(Opaque);
        match kind {
            _ if may_be_inline && kind != b'*' && self.lists.is_empty() => {
                let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
                return Ok(Some(Value::List(words.map(|word| Value::Text(word.into())).collect())));
            }
            b'+' | b':' | b',' | b'(' | b'#' => return Ok(Some(Value::Text(rest.into()))),
            b'-' => return Ok(Some(Value::Error(rest.into()))),
            b'_' => return Ok(Some(Value::Null)),
            b'$' | b'*' if rest == b"-1" => return Ok(Some(Value::Null)),
            b'*' | b'~' | b'%' if rest == b"0" => return Ok(Some(Value::List(Vec::new()))),
            b'$' | b'=' | b'!' => {
                let remaining = count()? as usize + 2;
                self.string = Some(OpenString { kept: Vec::new(), remaining, is_error: kind == b'!' });
            }
            b'*' | b'~' | b'%' | b'>' => {
                let remaining = count()? as usize * if kind == b'%' { 2 } else { 1 };
                self.lists.push(OpenList { items: Vec::new(), remaining, is_push: kind == b'>' });
            }
            _ => return Err(Opaque),
        }
        Ok(None)
    }

    /// Adds an item to the innermost list, and returns the outermost value if that completes it.
    fn add(&mut self, mut item: Value) -> Option<Value> {
        while let Some(list) = self.lists.last_mut() {
            if list.items.len() < MAX_ITEMS {
                list.items.push(item);
            }
            list.remaining = list.remaining.saturating_sub(1);
            let OpenList { items, is_push, .. } = self.lists.pop_if(|list| list.remaining == 0)?;
            item = if is_push { Value::Push } else { Value::List(items) };
        }
        Some(item)
    }
}
