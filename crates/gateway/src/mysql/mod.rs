//! Follows a connection to MySQL.

mod login;

use std::io;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use mysql_common::constants::StatusFlags;
use mysql_common::io::ParseBuf;
use sandtest_sandbox::Connection;
use sandtest_spec::config::Mysql;
use tokio::io::AsyncWriteExt;

use self::login::Login;
use crate::frames::{Frames, Framing};
use crate::protocol::{ConnectionState, MAX_COMMANDS};

/// A packet starts with its length, and its place in the exchange.
const HEADER_BYTES: usize = 4;
const PACKETS: Framing = Framing {
    header_bytes: HEADER_BYTES,
    length: |mut header| HEADER_BYTES + (header.get_u32_le() & 0xff_ffff) as usize,
};
const OK: u8 = 0;

const USE_DATABASE: u8 = 0x02;
const QUERY: u8 = 0x03;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE_STATEMENT: u8 = 0x19;
const SET_OPTION: u8 = 0x1b;
const RESET_CONNECTION: u8 = 0x1f;

struct State {
    login: Login,
    from_client: Frames,
    from_server: Frames,
    /// The commands that have set the connection up. A statement's id is its number among those that were prepared,
    /// so closed ones are kept too.
    setup: Vec<Bytes>,
    /// The `BEGIN` and the savepoints of the open transaction.
    transaction: Vec<Bytes>,
    /// The command whose response has yet to start.
    awaited: Option<u8>,
    has_uncommitted_rows: bool,
    is_opaque: bool,
}

pub(crate) async fn open(
    settings: &Mysql,
    client: &mut Connection,
    server: &mut Connection,
) -> io::Result<Option<Box<dyn ConnectionState>>> {
    let Some(login) = Login::open(settings, client, server).await? else { return Ok(None) };
    let (from_client, from_server) = (Frames::new(PACKETS), Frames::new(PACKETS));
    let (setup, transaction, awaited, has_uncommitted_rows, is_opaque) = Default::default();
    Ok(Some(Box::new(State {
        login,
        from_client,
        from_server,
        setup,
        transaction,
        awaited,
        has_uncommitted_rows,
        is_opaque,
    })))
}

impl State {
    fn note_query(&mut self, packet: &[u8]) {
        // The text may come after two bytes that count its attributes.
        let start = &packet[HEADER_BYTES + 1..packet.len().min(1 << 12)];
        let sql = String::from_utf8_lossy(start).to_lowercase();
        let sql = sql.trim_matches(|c: char| c <= ' ' || c == ';');
        let mut words =
            sql.split(|c: char| !c.is_ascii_alphabetic() && c != '_').filter(|word| !word.is_empty());
        match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
            // Another statement may follow, which would bring back what its case did. So would these.
            _ if sql.contains(';') => {}
            ("set", "global" | "persist" | "persist_only" | "password" | "transaction") => {}
            ("set" | "use", _) => {
                self.setup.retain(|earlier| earlier != packet);
                self.setup.push(Bytes::copy_from_slice(packet));
            }
            ("begin" | "savepoint" | "release", _) | ("start", "transaction") | ("rollback", "to") => {
                self.transaction.push(Bytes::copy_from_slice(packet));
            }
            _ => {}
        }
    }

    fn note_success(&mut self, mut fields: ParseBuf<'_>) -> Option<()> {
        let (changed_rows, _last_id) = (fields.checked_eat_lenenc_int()?, fields.checked_eat_lenenc_int()?);
        let status = StatusFlags::from_bits_truncate(fields.checked_eat_u16_le()?);
        if status.contains(StatusFlags::SERVER_STATUS_IN_TRANS) {
            self.has_uncommitted_rows |= changed_rows > 0;
        } else {
            (self.transaction, self.has_uncommitted_rows) = Default::default();
        }
        Some(())
    }
}

#[async_trait]
impl ConnectionState for State {
    fn client_sent(&mut self, bytes: &[u8]) {
        self.from_client.push(bytes);
        while let Some(packet) = self.from_client.pop() {
            let [_, _, _, 0, command, ..] = packet[..] else { continue };
            match command {
                SEND_LONG_DATA | CLOSE_STATEMENT => continue,
                QUERY => self.note_query(&packet),
                USE_DATABASE | PREPARE | SET_OPTION | RESET_CONNECTION => {
                    self.setup.push(Bytes::copy_from_slice(&packet));
                }
                CHANGE_USER => self.is_opaque = true,
                _ => {}
            }
            self.awaited = Some(command);
        }
    }

    fn server_sent(&mut self, bytes: &[u8]) {
        self.from_server.push(bytes);
        while let Some(packet) = self.from_server.pop() {
            if let (Some(QUERY | EXECUTE), [OK, fields @ ..]) = (self.awaited.take(), &packet[HEADER_BYTES..])
            {
                self.note_success(ParseBuf(fields));
            }
        }
    }

    fn can_resume(&self) -> bool {
        !self.is_opaque
            && self.awaited.is_none()
            && self.from_client.is_between_messages()
            && self.from_server.is_between_messages()
            && self.setup.len() + self.transaction.len() <= MAX_COMMANDS
    }

    fn has_uncommitted_rows(&self) -> bool {
        self.has_uncommitted_rows
    }

    async fn resume(&mut self, server: &mut Connection) -> io::Result<()> {
        self.login.resume(server).await?;
        let commands = [&self.setup[..], &self.transaction, &[packet(0, &[PING]).into()]].concat();
        let script = commands.concat();
        let (mut reader, mut writer) = tokio::io::split(server);
        // The packets of each response are numbered from 1, and that to the ping is a single packet.
        let responses = async {
            for _ in &commands {
                while PACKETS.read(&mut reader).await?[3] != 1 {}
            }
            Ok(())
        };
        tokio::try_join!(writer.write_all(&script), responses)?;
        self.has_uncommitted_rows = false;
        Ok(())
    }
}

fn packet(number: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[number], payload].concat()
}
