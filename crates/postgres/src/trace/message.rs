//! Cuts the server's log into messages, and notices when they do not come whole.
//!
//! Every process of the server writes to one pipe, where a message of more than a page may be interrupted by
//! another's. Its last line, the `LOCATION`, then turns up in the wrong place.

use std::fmt;

/// The process, its kind and its `application_name`, in which Postgres allows no control character.
pub(super) const PREFIX: &str = "\x1e%p\x1f%b\x1f%a\x1f";
const PREFIX_START: char = '\x1e';
const SEPARATOR: char = '\x1f';

/// How much of a message is kept.
pub(super) const MAX_BYTES: usize = 16 << 20;

const LOCATION: &str = "LOCATION";
/// What the lines after a message's first start with.
const FIELDS: [&str; 7] = ["DETAIL", "HINT", "QUERY", "CONTEXT", LOCATION, "BACKTRACE", "STATEMENT"];

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Message(Message),
    /// A line that was written directly, bypassing Postgres's logging.
    Stray(String),
    /// Messages were interleaved here, so those nearby cannot be trusted.
    Garbled,
}

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub pid: u32,
    /// Whether it is about a connection that is not ours.
    pub is_apps: bool,
    pub severity: String,
    /// The SQLSTATE, which is missing if the session has changed `log_error_verbosity`.
    pub code: Option<String>,
    pub text: String,
    fields: Vec<(&'static str, String)>,
    /// Whether some of its text was dropped.
    pub is_cut: bool,
}

impl Message {
    fn new(line: &Line<'_>) -> Self {
        let is_code = |word: &str| {
            word.len() == 5 && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'Z'))
        };
        let coded = line.text.split_once(": ").filter(|(code, _)| is_code(code));
        Self {
            pid: line.pid,
            is_apps: line.is_apps,
            severity: line.label.to_owned(),
            code: coded.map(|(code, _)| code.to_owned()),
            text: coded.map_or(line.text, |(_, text)| text).to_owned(),
            fields: Vec::new(),
            is_cut: false,
        }
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(label, _)| *label == name).map(|(_, text)| text.as_str())
    }

    /// The function of the server that wrote it.
    pub fn function(&self) -> Option<&str> {
        self.field(LOCATION)?.split(',').next()
    }

    fn continue_with(&mut self, line: &str) {
        let text = self.fields.last_mut().map_or(&mut self.text, |(_, text)| text);
        self.is_cut |= text.len() + line.len() > MAX_BYTES;
        if !self.is_cut {
            text.extend(["\n", line]);
        }
    }
}

/// As Postgres writes it with the default verbosity and no prefix.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.fields.iter().filter(|(label, _)| *label != LOCATION);
        let mut parts = [(self.severity.as_str(), &self.text)]
            .into_iter()
            .chain(fields.map(|(label, text)| (*label, text)));
        parts.try_for_each(|(label, text)| writeln!(f, "{label}:  {}", text.replace('\n', "\n\t")))
    }
}

struct Line<'a> {
    pid: u32,
    is_apps: bool,
    label: &'a str,
    text: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut parts = line.strip_prefix(PREFIX_START)?.splitn(4, SEPARATOR);
        let pid = parts.next()?.parse().ok()?;
        let (kind, application) = (parts.next()?, parts.next()?);
        let (label, text) = parts.next()?.split_once(":  ")?;
        Some(Self {
            pid,
            is_apps: kind == "client backend" && application != crate::client::ADMIN,
            label,
            text,
        })
    }

    /// Whether another message starts in the middle of `line`.
    fn is_interrupted(line: &str) -> bool {
        line.split(PREFIX_START).skip(1 + usize::from(line.starts_with(PREFIX_START))).any(|rest| {
            let after_pid = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            after_pid.len() < rest.len() && after_pid.starts_with(SEPARATOR)
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Reader {
    line: Vec<u8>,
    message: Option<Message>,
    pieces: Vec<Piece>,
}

impl Reader {
    /// The pieces that `bytes` complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Piece> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            let text = part.strip_suffix(b"\n");
            let kept = text.unwrap_or(part);
            self.line.extend_from_slice(&kept[..kept.len().min(MAX_BYTES - self.line.len())]);
            if text.is_some() {
                let line = std::mem::take(&mut self.line);
                self.take_line(&String::from_utf8_lossy(&line));
                if let Some(message) = &mut self.message {
                    message.is_cut |= line.len() == MAX_BYTES;
                }
            }
        }
        // Only an error's `STATEMENT` follows the location, and it is written at the same time.
        let has_ended = |message: &Message| message.function().is_some() || message.code.is_none();
        if self.message.as_ref().is_some_and(|message| has_ended(message) && !self.goes_on(message)) {
            self.end_message();
        }
        std::mem::take(&mut self.pieces)
    }

    /// Whether the unfinished line belongs to `message`.
    fn goes_on(&self, message: &Message) -> bool {
        let start = String::from_utf8_lossy(&self.line[..self.line.len().min(256)]);
        let is_field = |line: Line<'_>| line.pid == message.pid && FIELDS.contains(&line.label);
        start.starts_with('\t') || Line::parse(&start).is_some_and(is_field)
    }

    fn take_line(&mut self, text: &str) {
        if Line::is_interrupted(text) {
            self.pieces.push(Piece::Garbled);
        }
        let Some(line) = Line::parse(text) else {
            match (text.strip_prefix('\t'), &mut self.message) {
                (Some(more), Some(message)) => message.continue_with(more),
                (more, _) => {
                    self.end_message();
                    self.pieces.extend(more.map(|_| Piece::Garbled));
                    self.pieces.push(Piece::Stray(text.to_owned()));
                }
            }
            return;
        };
        match (FIELDS.into_iter().find(|field| *field == line.label), &mut self.message) {
            (Some(field), Some(message)) if message.pid == line.pid && message.field(field).is_none() => {
                message.fields.push((field, line.text.to_owned()));
            }
            (Some(_), _) => {
                self.end_message();
                self.pieces.push(Piece::Garbled);
            }
            (None, _) => {
                self.end_message();
                self.message = Some(Message::new(&line));
            }
        }
    }

    fn end_message(&mut self) {
        let Some(message) = self.message.take() else { return };
        if message.function().is_none() {
            self.pieces.push(Piece::Garbled);
        }
        self.pieces.push(Piece::Message(message));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// A process, a text and a detail, which may look like other parts of the log.
    type Entry = (u32, String, Option<String>);

    fn entry() -> impl Strategy<Value = Entry> {
        let text = || "(a|ü|\n|\t|:  |LOCATION|ERROR|42601: ){0,6}";
        (1..4_u32, text(), prop::option::of(text()))
    }

    fn logged((pid, text, detail): &Entry) -> String {
        let line = |label: &str, text: &str| {
            format!("\x1e{pid}\x1fclient backend\x1fapp\x1f{label}:  {}\n", text.replace('\n', "\n\t"))
        };
        let detail = detail.as_ref().map(|detail| line("DETAIL", detail)).unwrap_or_default();
        [line("LOG", &format!("00000: {text}")), detail, line(LOCATION, "f, a.c:1")].concat()
    }

    /// `None` stands for anything but a message.
    fn read(log: &[u8], piece: usize) -> Vec<Option<Entry>> {
        let entry = |piece| match piece {
            Piece::Message(it) => Some((it.pid, it.text.clone(), it.field("DETAIL").map(Into::into))),
            Piece::Stray(_) | Piece::Garbled => None,
        };
        let mut reader = Reader::default();
        log.chunks(piece).flat_map(|bytes| reader.feed(bytes)).map(entry).collect()
    }

    proptest! {
        #[test]
        fn messages_read_back_in_any_pieces(entries in vec(entry(), 0..5), piece in 1..200_usize) {
            let log: String = entries.iter().map(logged).collect();
            prop_assert_eq!(read(log.as_bytes(), piece), Vec::from_iter(entries.into_iter().map(Some)));
        }

        #[test]
        fn a_message_inside_another_is_noticed(outer in entry(), inner in entry(), at: Index, piece in 1..200_usize) {
            let (mut log, inner) = (logged(&outer).into_bytes(), logged(&(outer.0 + 1, inner.1, inner.2)));
            let at = 1 + at.index(log.len() - 1);
            log.splice(at..at, inner.bytes());
            prop_assert!(read(&log, piece).contains(&None));
        }
    }
}
