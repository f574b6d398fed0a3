//! Logging in to Postgres on the client's behalf.
//!
//! A response to a challenge cannot be used twice, so the client is asked for its password in clear text.

use std::io;

use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use sandtest_sandbox::Connection;
use tokio::io::AsyncWriteExt;

use super::{HEADER_BYTES, MESSAGES};
use crate::frames::Framing;

/// The first message has no type.
const STARTUP: Framing = Framing { header_bytes: 4, length: |mut header| header.get_u32() as usize };
const CANCEL_REQUEST: [u8; 4] = 80_877_102_u32.to_be_bytes();
const SSL_REQUEST: [u8; 4] = 80_877_103_u32.to_be_bytes();
const GSS_REQUEST: [u8; 4] = 80_877_104_u32.to_be_bytes();
const ASK_FOR_CLEAR_PASSWORD: &[u8] = b"R\0\0\0\x08\0\0\0\x03";

pub(super) struct Login {
    startup: Vec<u8>,
    /// `None` until a server has asked for it.
    password: Option<Vec<u8>>,
}

impl Login {
    /// Reads how the client wants to log in. A request to cancel a query is passed on, and gives `None`.
    pub async fn read(client: &mut Connection, server: &mut Connection) -> io::Result<Option<Self>> {
        loop {
            let startup = STARTUP.read(client).await?;
            match startup.get(4..8) {
                Some(code) if code == SSL_REQUEST || code == GSS_REQUEST => client.write_all(b"N").await?,
                Some(code) if code == CANCEL_REQUEST => {
                    return server.write_all(&startup).await.map(|()| None);
                }
                _ => return Ok(Some(Self { startup, password: None })),
            }
        }
    }

    /// Logs in, and returns whether the server is ready for queries. A `client` gets all of the server's messages
    /// but its challenges.
    pub async fn run(
        &mut self,
        server: &mut Connection,
        mut client: Option<&mut Connection>,
    ) -> io::Result<bool> {
        server.write_all(&self.startup).await?;
        let mut scram = None;
        loop {
            let message = MESSAGES.read(server).await?;
            if let (b'R', [0, 0, 0, kind @ 1..=255, challenge @ ..]) = (message[0], &message[HEADER_BYTES..])
            {
                if let (None, Some(client)) = (&self.password, &mut client) {
                    client.write_all(ASK_FOR_CLEAR_PASSWORD).await?;
                    self.password =
                        Some(super::first_string(&MESSAGES.read(client).await?[HEADER_BYTES..]).into());
                }
                server.write_all(&self.respond(*kind, challenge, &mut scram)?).await?;
                continue;
            }
            if let Some(client) = &mut client {
                client.write_all(&message).await?;
            }
            if let kind @ (b'Z' | b'E') = message[0] {
                return Ok(kind == b'Z');
            }
        }
    }

    fn respond(&self, kind: u8, challenge: &[u8], scram: &mut Option<ScramSha256>) -> io::Result<BytesMut> {
        const CLEAR_TEXT: u8 = 3;
        const MD5: u8 = 5;
        const SASL: u8 = 10;
        const SASL_CONTINUE: u8 = 11;
        const SASL_FINAL: u8 = 12;
        let (password, mut response) = (self.password.as_deref().unwrap_or_default(), BytesMut::new());
        match (kind, challenge, &mut *scram) {
            (CLEAR_TEXT, ..) => frontend::password_message(password, &mut response)?,
            (MD5, &[a, b, c, d], _) => {
                frontend::password_message(
                    md5_hash(self.user(), password, [a, b, c, d]).as_bytes(),
                    &mut response,
                )?;
            }
            (SASL, ..) => {
                let scram = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut response)?;
            }
            (SASL_CONTINUE, _, Some(scram)) => {
                scram.update(challenge)?;
                frontend::sasl_response(scram.message(), &mut response)?;
            }
            (SASL_FINAL, _, Some(scram)) => scram.finish(challenge)?,
            _ => return Err(io::Error::other("Postgres asks for an unknown kind of login")),
        }
        Ok(response)
    }

    fn user(&self) -> &[u8] {
        let words: Vec<_> = self.startup.get(8..).unwrap_or_default().split(|&byte| byte == 0).collect();
        words.chunks_exact(2).find(|pair| pair[0] == b"user").map_or(&[], |pair| pair[1])
    }
}
