//! Records what the app asks of a server that cannot tell that itself.
//!
//! The relay is the sandtest binary, run as one more process in the sandbox. It listens on the server's usual port,
//! passes every byte on unchanged, and prints a [`Record`] for each operation before it passes on the bytes that
//! end it. So whatever the app has had a reply to is in the relay's output. Being an ordinary process, it is saved
//! and restored with the others.

mod amqp;
mod forward;
mod handle;
mod http;
pub mod resp;
mod s3;
mod valkey;

use sandtest_resource::Record;
use sandtest_spec::clip;

pub use self::forward::run;
pub use self::handle::{Relay, SavedRelay};

/// The `argv[0]` that tells the sandtest binary to be a relay.
pub const PROGRAM_NAME: &str = "sandtest-relay";
/// The name that sandtest's own clients give, so that their traffic is not recorded.
pub const OWN_CLIENT: &str = "sandtest";
/// How many bytes of a value are shown.
const VALUE_BYTES: usize = 120;

/// What a relay understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RESP 2 and 3.
    Valkey,
    /// AMQP 0-9-1.
    Amqp,
    /// S3's calls over HTTP/1.1.
    S3,
}

impl Protocol {
    const ALL: [Self; 3] = [Self::Valkey, Self::Amqp, Self::S3];

    /// The port on which the relay listens.
    pub fn port(self) -> u16 {
        use sandtest_spec::config::{Rabbitmq, S3, Valkey};
        match self {
            Self::Valkey => Valkey::PORT,
            Self::Amqp => Rabbitmq::PORT,
            Self::S3 => S3::PORT,
        }
    }

    /// The port of the server behind the relay. It is above the kernel's range of ephemeral ports.
    pub fn server_port(self) -> u16 {
        61100 + self as u16
    }

    fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Valkey => Box::<valkey::Connection>::default(),
            Self::Amqp => Box::<amqp::Connection>::default(),
            Self::S3 => Box::<s3::Connection>::default(),
        }
    }
}

/// Who sent some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sender {
    Client,
    Server,
}

/// The rest of a connection cannot be understood, or is not to be recorded. It is still passed on.
#[derive(Debug, PartialEq, Eq)]
pub struct Opaque;

/// Follows one connection.
trait Decoder {
    /// Adds the operations that `bytes` complete to `records`.
    fn feed(&mut self, sender: Sender, bytes: &[u8], records: &mut Vec<Record>) -> Result<(), Opaque>;
}

/// Adds as much of `bytes` to `kept` as [`show`] needs.
fn keep_start(kept: &mut Vec<u8>, bytes: &[u8]) {
    kept.extend(bytes.iter().take((VALUE_BYTES + 4).saturating_sub(kept.len())));
}

/// The start of a value, on one line.
fn show(bytes: &[u8]) -> String {
    match bytes.utf8_chunks().next() {
        None => "\"\"".to_owned(),
        Some(text) if text.valid().len() >= bytes.len().min(VALUE_BYTES + 1) => {
            clip(text.valid(), VALUE_BYTES).replace('\n', "\\n").replace('\r', "\\r")
        }
        Some(_) => "(binary)".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The records of a conversation as `text → outcome`. They must not depend on how its bytes are split.
    pub(crate) fn decode(protocol: Protocol, conversation: &[(Sender, &[u8])]) -> Vec<String> {
        let [whole, bytewise] = [usize::MAX, 1].map(|size| {
            let (mut decoder, mut records) = (protocol.decoder(), Vec::new());
            let mut chunks = conversation
                .iter()
                .flat_map(|&(sender, bytes)| bytes.chunks(size).map(move |it| (sender, it)));
            let _opaque = chunks.try_for_each(|(sender, chunk)| decoder.feed(sender, chunk, &mut records));
            records
        });
        assert_eq!(whole, bytewise);
        let line = |it: Record| format!("{} {} {}", it.text, if it.failed { "✗" } else { "→" }, it.outcome);
        whole.into_iter().map(line).collect()
    }

    #[test]
    fn a_value_is_cut_between_characters_and_binary_data_is_not_shown() {
        let mut kept = Vec::new();
        keep_start(&mut kept, format!("a{}", "é".repeat(200)).as_bytes());
        assert_eq!(show(&kept), format!("a{}…", "é".repeat(59)));
        assert_eq!([show(b""), show(b"a\nb"), show(b"\x80\x04")], ["\"\"", "a\\nb", "(binary)"]);
    }
}
