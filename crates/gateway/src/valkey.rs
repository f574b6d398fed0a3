//! Follows a connection to Valkey.

use std::io;

use async_trait::async_trait;
use sandtest_relay::resp::{Reader, Value};
use sandtest_sandbox::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::protocol::{ConnectionState, MAX_COMMANDS};

/// No command that sets a connection up is longer.
const MAX_COMMAND_BYTES: usize = 64 << 10;
/// `PING` is the one command that a subscribed connection may send too. Its reply ends those to the others.
const LAST_COMMAND: &[u8] = b"*2\r\n$4\r\nPING\r\n$16\r\nsandtest-resumed\r\n";
const LAST_REPLY: &[u8] = b"sandtest-resumed\r\n";

#[derive(Default)]
pub(crate) struct State {
    commands: Reader,
    replies: Reader,
    /// The start of the command that is being sent.
    partial: Vec<u8>,
    /// The commands that have set the connection up.
    setup: Vec<Vec<u8>>,
    awaited_replies: usize,
    is_subscribed: bool,
    is_in_transaction: bool,
    is_opaque: bool,
}

impl State {
    fn note(&mut self, command: &Value) {
        let raw = std::mem::take(&mut self.partial);
        let Value::List(words) = command else { return };
        let word =
            |index: usize| words.get(index).map(|word| word.to_string().to_lowercase()).unwrap_or_default();
        self.awaited_replies += 1;
        match (word(0).as_str(), word(1).as_str()) {
            ("multi", _) => self.is_in_transaction = true,
            ("exec" | "discard", _) => self.is_in_transaction = false,
            ("reset", _) => (self.setup, self.is_subscribed, self.is_in_transaction) = Default::default(),
            ("subscribe" | "psubscribe" | "ssubscribe", _) => {
                self.is_subscribed = true;
                self.setup.push(raw);
            }
            ("hello" | "auth" | "select" | "unsubscribe" | "punsubscribe" | "sunsubscribe", _)
            | ("client", "setname" | "setinfo") => self.setup.push(raw),
            // The new server could not tell the client which of its cached keys have changed.
            ("monitor", _) | ("client", "tracking" | "reply") => self.is_opaque = true,
            _ => {}
        }
    }
}

#[async_trait]
impl ConnectionState for State {
    fn client_sent(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.is_opaque {
            let before = bytes;
            let command = self.commands.next(&mut bytes, true);
            let room = MAX_COMMAND_BYTES - self.partial.len();
            self.partial.extend_from_slice(&before[..room.min(before.len() - bytes.len())]);
            match command {
                Ok(Some(command)) => self.note(&command),
                Ok(None) => {}
                Err(_) => self.is_opaque = true,
            }
        }
    }

    fn server_sent(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.is_opaque {
            match self.replies.next(&mut bytes, false) {
                // A subscription is confirmed by a push, and its messages look like replies.
                Ok(Some(reply)) if reply != Value::Push || self.is_subscribed => {
                    self.awaited_replies = self.awaited_replies.saturating_sub(1);
                }
                Ok(_) => {}
                Err(_) => self.is_opaque = true,
            }
        }
    }

    fn can_resume(&self) -> bool {
        !self.is_opaque
            && !self.is_in_transaction
            && self.awaited_replies == 0
            && self.partial.is_empty()
            && self.setup.len() <= MAX_COMMANDS
    }

    fn is_subscribed(&self) -> bool {
        self.is_subscribed
    }

    async fn resume(&mut self, server: &mut Connection) -> io::Result<()> {
        if self.setup.is_empty() {
            return Ok(());
        }
        let script = [&self.setup.concat(), LAST_COMMAND].concat();
        let (mut reader, mut writer) = tokio::io::split(server);
        let replies = async {
            let mut tail = Vec::new();
            while !tail.ends_with(LAST_REPLY) {
                tail.drain(..tail.len().saturating_sub(LAST_REPLY.len()));
                tail.push(reader.read_u8().await?);
            }
            Ok(())
        };
        tokio::try_join!(writer.write_all(&script), replies).map(drop)
    }
}
