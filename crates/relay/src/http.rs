//! Finds where the messages of HTTP/1.1 begin and end as they stream by.

use httparse::Header;

use crate::Opaque;

const MAX_HEAD_BYTES: usize = 256 << 10;
/// How much of a body is kept, which is enough for the code of an error.
const KEPT_BYTES: usize = 512;

/// What a [`Reader`] has come to.
pub(crate) enum Part {
    /// The bytes of a head. The caller must then tell the reader [how long the body is](Reader::expect_body).
    Head(Vec<u8>),
    /// The end of a message, with the start of its body.
    End(Vec<u8>),
}

#[derive(Default)]
pub(crate) struct Reader {
    state: State,
    lines: Vec<u8>,
    body: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Head,
    Bytes {
        remaining: u64,
        is_chunk: bool,
    },
    ChunkSize,
    Trailer,
}

impl Reader {
    /// Takes bytes from the front of `bytes` until they complete a part.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Part>, Opaque> {
        loop {
            match self.state {
                State::Bytes { remaining: 0, is_chunk: true } => self.state = State::ChunkSize,
                State::Bytes { remaining: 0, is_chunk: false } => {
                    self.state = State::Head;
                    return Ok(Some(Part::End(std::mem::take(&mut self.body))));
                }
                _ if bytes.is_empty() => return Ok(None),
                State::Bytes { remaining, is_chunk } => {
                    let length = usize::try_from(remaining).unwrap_or(usize::MAX).min(bytes.len());
                    let taken = bytes.split_off(..length).unwrap_or_default();
                    self.body.extend(taken.iter().take(KEPT_BYTES - self.body.len()));
                    self.state = State::Bytes { remaining: remaining - length as u64, is_chunk };
                }
                State::Head | State::ChunkSize | State::Trailer => {
                    if let Some(head) = self.read_line(bytes)? {
                        return Ok(Some(head));
                    }
                }
            }
        }
    }

    /// A message with no headers of length has no body.
    pub fn expect_body(&mut self, headers: &[Header<'_>]) {
        let length = header(headers, "content-length").and_then(|digits| digits.parse().ok());
        self.state = match header(headers, "transfer-encoding") {
            Some(_) => State::ChunkSize,
            None => State::Bytes { remaining: length.unwrap_or(0), is_chunk: false },
        };
    }

    fn read_line(&mut self, bytes: &mut &[u8]) -> Result<Option<Part>, Opaque> {
        let length = bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1);
        self.lines.extend_from_slice(bytes.split_off(..length).unwrap_or_default());
        match self.state {
            _ if self.lines.len() > MAX_HEAD_BYTES => return Err(Opaque),
            State::Head if self.lines.ends_with(b"\r\n\r\n") => {
                return Ok(Some(Part::Head(std::mem::take(&mut self.lines))));
            }
            State::Head => return Ok(None),
            _ if !self.lines.ends_with(b"\n") => return Ok(None),
            State::Trailer if self.lines == b"\r\n" => {
                self.state = State::Bytes { remaining: 0, is_chunk: false }
            }
            State::ChunkSize => {
                self.state = match httparse::parse_chunk_size(&self.lines) {
                    Ok(httparse::Status::Complete((_, 0))) => State::Trailer,
                    // A line end follows each chunk.
                    Ok(httparse::Status::Complete((_, size))) => {
                        State::Bytes { remaining: size.saturating_add(2), is_chunk: true }
                    }
                    _ => return Err(Opaque),
                }
            }
            State::Trailer | State::Bytes { .. } => {}
        }
        self.lines.clear();
        Ok(None)
    }
}

pub(crate) fn header<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a str> {
    let found = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
    str::from_utf8(found.value).ok()
}
