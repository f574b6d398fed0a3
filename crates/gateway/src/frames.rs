//! Splits a stream into messages that start with their length.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A connection with a longer message is passed on, and not resumed.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// How a protocol marks the length of a message.
#[derive(Clone, Copy)]
pub(crate) struct Framing {
    pub header_bytes: usize,
    /// The length of a message with its header, from that header.
    pub length: fn(&[u8]) -> usize,
}

impl Framing {
    /// Reads one message, and nothing beyond it.
    pub async fn read(self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let mut message = vec![0; self.header_bytes];
        from.read_exact(&mut message).await?;
        message.resize(self.checked_length(&message).ok_or(io::ErrorKind::InvalidData)?, 0);
        from.read_exact(&mut message[self.header_bytes..]).await?;
        Ok(message)
    }

    fn checked_length(self, header: &[u8]) -> Option<usize> {
        Some((self.length)(header)).filter(|length| (self.header_bytes..=MAX_MESSAGE_BYTES).contains(length))
    }
}

/// The messages in one direction of a connection.
pub(crate) struct Frames {
    framing: Framing,
    /// `None` once a message could not be read.
    unread: Option<BytesMut>,
}

impl Frames {
    pub fn new(framing: Framing) -> Self {
        Self { framing, unread: Some(BytesMut::new()) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(unread) = &mut self.unread {
            unread.extend_from_slice(bytes);
        }
    }

    /// The next whole message, with its header.
    pub fn pop(&mut self) -> Option<Bytes> {
        let unread = self.unread.as_mut()?;
        match self.framing.checked_length(unread.get(..self.framing.header_bytes)?) {
            Some(length) => (length <= unread.len()).then(|| unread.split_to(length).freeze()),
            None => {
                self.unread = None;
                None
            }
        }
    }

    pub fn is_between_messages(&self) -> bool {
        self.unread.as_ref().is_some_and(BytesMut::is_empty)
    }
}
