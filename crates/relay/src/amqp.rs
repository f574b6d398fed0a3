//! Finds the published messages in AMQP 0-9-1, and what the broker refuses.

use std::collections::HashMap;

use sandtest_resource::{Record, blank_numbers};

use crate::{Decoder, Opaque, Sender, keep_start, show};

const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
/// The broker allows 128 KiB unless it is configured otherwise.
const MAX_FRAME_BYTES: usize = 16 << 20;
/// The type, the channel and the size.
const FRAME_HEADER_BYTES: usize = 7;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const CONTENT_BODY: u8 = 3;

#[derive(Default)]
pub(crate) struct Connection {
    has_begun: bool,
    from_client: Vec<u8>,
    from_server: Vec<u8>,
    /// The message that each channel is sending.
    messages: HashMap<u16, Message>,
}

struct Message {
    address: String,
    start: Vec<u8>,
    remaining: u64,
}

impl Decoder for Connection {
    fn feed(&mut self, sender: Sender, bytes: &[u8], records: &mut Vec<Record>) -> Result<(), Opaque> {
        let mut buffer = std::mem::take(self.buffer(sender));
        buffer.extend_from_slice(bytes);
        let mut rest = &buffer[..];
        if !self.has_begun && rest.len() >= PROTOCOL_HEADER.len() {
            (rest, self.has_begun) = (rest.strip_prefix(PROTOCOL_HEADER).ok_or(Opaque)?, true);
        }
        while self.has_begun
            && let Some(&[kind, high, low, ref size @ ..]) = rest.first_chunk::<FRAME_HEADER_BYTES>()
        {
            let size = u32::from_be_bytes(*size) as usize;
            if size > MAX_FRAME_BYTES {
                return Err(Opaque);
            }
            // One more byte ends the frame.
            let Some(frame) = rest.split_off(..FRAME_HEADER_BYTES + size + 1) else { break };
            let payload = &frame[FRAME_HEADER_BYTES..][..size];
            records.extend(match sender {
                Sender::Client => self.publish(kind, u16::from_be_bytes([high, low]), payload),
                Sender::Server => refusal(kind, payload),
            });
        }
        buffer.drain(..buffer.len() - rest.len());
        *self.buffer(sender) = buffer;
        Ok(())
    }
}

impl Connection {
    fn buffer(&mut self, sender: Sender) -> &mut Vec<u8> {
        if sender == Sender::Client { &mut self.from_client } else { &mut self.from_server }
    }

    /// Returns a record with the last frame of a message.
    fn publish(&mut self, kind: u8, channel: u16, payload: &[u8]) -> Option<Record> {
        match (kind, payload) {
            // `basic.publish`.
            (METHOD, [0, 60, 0, 40, _, _, arguments @ ..]) => {
                let address = address(arguments)?;
                self.messages.insert(channel, Message { address, start: Vec::new(), remaining: 0 });
                return None;
            }
            (CONTENT_HEADER, [_, _, _, _, size @ ..]) => {
                self.messages.get_mut(&channel)?.remaining = u64::from_be_bytes(*size.first_chunk()?);
            }
            (CONTENT_BODY, _) => {
                let message = self.messages.get_mut(&channel)?;
                keep_start(&mut message.start, payload);
                message.remaining = message.remaining.saturating_sub(payload.len() as u64);
            }
            _ => return None,
        }
        if self.messages.get(&channel)?.remaining > 0 {
            return None;
        }
        let Message { address, start, .. } = self.messages.remove(&channel)?;
        let text = format!("publish to {address}: {}", show(&start));
        Some(Record { text, shape: blank_numbers(&address), ..Record::default() })
    }
}

fn refusal(kind: u8, payload: &[u8]) -> Option<Record> {
    let (METHOD, &[0, class, 0, method, high, low, ref rest @ ..]) = (kind, payload) else { return None };
    let (reason, rest) = short_string(rest)?;
    let text = match (class, method, u16::from_be_bytes([high, low])) {
        (_, _, 200) => return None,
        (10, 50, _) => "the broker closed a connection".to_owned(),
        (20, 40, _) => "the broker closed a channel".to_owned(),
        (60, 50, _) => format!("the broker returned a message to {}", address(rest)?),
        _ => return None,
    };
    Some(Record { shape: blank_numbers(&format!("{text}{reason}")), text, outcome: reason, failed: true })
}

/// Reads an exchange and a routing key. The exchange with no name routes to the queue that the key names.
fn address(arguments: &[u8]) -> Option<String> {
    let (exchange, rest) = short_string(arguments)?;
    let (key, _) = short_string(rest)?;
    Some(if exchange.is_empty() {
        format!("queue `{key}`")
    } else {
        format!("exchange `{exchange}` as `{key}`")
    })
}

fn short_string(bytes: &[u8]) -> Option<(String, &[u8])> {
    let (&length, rest) = bytes.split_first()?;
    let (text, rest) = rest.split_at_checked(length.into())?;
    Some((String::from_utf8_lossy(text).into_owned(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protocol;
    use crate::tests::decode;

    fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, channel, 0, 0, 0, u8::try_from(payload.len()).unwrap()], payload, &[0xce]].concat()
    }

    #[test]
    fn messages_on_two_channels_may_be_interleaved_and_may_be_empty() {
        let size = |bytes| [0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, bytes, 0, 0];
        let sent = [
            PROTOCOL_HEADER.to_vec(),
            frame(METHOD, 1, b"\0\x3c\0\x28\0\0\0\x04jobs\0"),
            frame(CONTENT_HEADER, 1, &size(4)),
            frame(CONTENT_BODY, 1, b"ab"),
            frame(METHOD, 2, b"\0\x3c\0\x28\0\0\x01e\x01k\0"),
            frame(CONTENT_HEADER, 2, &size(0)),
            frame(CONTENT_BODY, 1, b"cd"),
        ];
        let closed = frame(METHOD, 2, b"\0\x14\0\x28\x01\x94\x09NOT_FOUND\0\0\0\0");
        let expected = [
            "publish to exchange `e` as `k`: \"\" → ",
            "publish to queue `jobs`: abcd → ",
            "the broker closed a channel ✗ NOT_FOUND",
        ];
        assert_eq!(
            decode(Protocol::Amqp, &[(Sender::Client, &sent.concat()), (Sender::Server, &closed)]),
            expected
        );
    }
}
