//! Follows a connection to Postgres.

mod login;
mod setup;

use std::collections::VecDeque;
use std::io;

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use sandtest_sandbox::Connection;
use tokio::io::AsyncWriteExt;

use self::login::Login;
use self::setup::Setup;
use crate::frames::{Frames, Framing};
use crate::protocol::{ConnectionState, MAX_COMMANDS};

/// A message starts with its type and its length.
const HEADER_BYTES: usize = 5;
const MESSAGES: Framing =
    Framing { header_bytes: HEADER_BYTES, length: |header| (&header[1..]).get_u32() as usize + 1 };
const WRITING_COMMANDS: [&str; 9] =
    ["INSERT", "UPDATE", "DELETE", "MERGE", "COPY", "TRUNCATE", "CREATE", "ALTER", "DROP"];

struct State {
    login: Login,
    from_client: Frames,
    from_server: Frames,
    setup: Setup,
    /// The text of the unnamed statement, and that of the last one that was bound.
    unnamed: Bytes,
    bound: Bytes,
    /// What the client has asked for, and the server has yet to confirm.
    pending: VecDeque<Pending>,
    has_failed: bool,
    has_uncommitted_rows: bool,
}

enum Pending {
    /// The whole message.
    Parse(Bytes),
    /// The statements of a query, or of a bound statement.
    Run(Bytes),
    /// The server responds with `ReadyForQuery`.
    Sync,
}

pub(crate) async fn open(
    client: &mut Connection,
    server: &mut Connection,
) -> io::Result<Option<Box<dyn ConnectionState>>> {
    let Some(mut login) = Login::read(client, server).await? else { return Ok(None) };
    if !login.run(server, Some(client)).await? {
        return Ok(None);
    }
    let (from_client, from_server) = (Frames::new(MESSAGES), Frames::new(MESSAGES));
    let (setup, unnamed, bound, pending, has_failed, has_uncommitted_rows) = Default::default();
    Ok(Some(Box::new(State {
        login,
        from_client,
        from_server,
        setup,
        unnamed,
        bound,
        pending,
        has_failed,
        has_uncommitted_rows,
    })))
}

#[async_trait]
impl ConnectionState for State {
    fn client_sent(&mut self, bytes: &[u8]) {
        self.from_client.push(bytes);
        while let Some(message) = self.from_client.pop() {
            match (message[0], strings(&message)) {
                (b'Q', [sql, _]) => self.pending.extend([Pending::Run(sql), Pending::Sync]),
                (b'S' | b'F', _) => self.pending.push_back(Pending::Sync),
                (b'P', [name, sql]) => {
                    if name.is_empty() {
                        self.unnamed = sql;
                    }
                    self.pending.push_back(Pending::Parse(message));
                }
                (b'B', [_, name]) => self.bound = self.statement(&name),
                (b'E', _) => self.pending.push_back(Pending::Run(self.bound.clone())),
                (b'C', [target, _]) if target.starts_with(b"S") => {
                    drop(self.setup.prepared.shift_remove(&target[1..]))
                }
                _ => {}
            }
        }
    }

    fn server_sent(&mut self, bytes: &[u8]) {
        self.from_server.push(bytes);
        while let Some(message) = self.from_server.pop() {
            let body = &message[HEADER_BYTES..];
            match message[0] {
                b'1' => self.confirm_parse(),
                b'C' => {
                    self.has_uncommitted_rows |=
                        WRITING_COMMANDS.iter().any(|tag| body.starts_with(tag.as_bytes()));
                    self.confirm_run();
                }
                b'E' => self.has_failed = true,
                b'Z' => self.confirm_sync(body == b"I"),
                _ => {}
            }
        }
    }

    fn can_resume(&self) -> bool {
        self.pending.is_empty()
            && self.from_client.is_between_messages()
            && self.from_server.is_between_messages()
            && self.setup.len() <= MAX_COMMANDS
    }

    fn is_subscribed(&self) -> bool {
        self.setup.listens()
    }

    fn has_uncommitted_rows(&self) -> bool {
        self.has_uncommitted_rows
    }

    async fn resume(&mut self, server: &mut Connection) -> io::Result<()> {
        if !self.login.run(server, None).await? {
            return Err(io::Error::other("the new Postgres refuses the login"));
        }
        // Each has its own `ReadyForQuery`, so one that fails on the new data does not take the others with it.
        let mut script = BytesMut::new();
        self.setup.session().try_for_each(|sql| frontend::query(sql, &mut script))?;
        for parse in self.setup.prepared.values() {
            script.extend_from_slice(parse);
            frontend::sync(&mut script);
        }
        self.setup.transaction().try_for_each(|sql| frontend::query(sql, &mut script))?;

        let (mut reader, mut writer) = tokio::io::split(server);
        let replies = async {
            for _ in 0..self.setup.len() {
                while MESSAGES.read(&mut reader).await?[0] != b'Z' {}
            }
            Ok(())
        };
        tokio::try_join!(writer.write_all(&script), replies)?;
        (self.has_failed, self.has_uncommitted_rows) = (false, false);
        Ok(())
    }
}

impl State {
    fn statement(&self, name: &[u8]) -> Bytes {
        if name.is_empty() {
            return self.unnamed.clone();
        }
        let pending = self
            .pending
            .iter()
            .rev()
            .filter_map(|it| if let Pending::Parse(it) = it { Some(it) } else { None });
        let mut known = pending.chain(self.setup.prepared.get(name)).map(strings);
        known.find(|[other, _]| other == name).map(|[_, sql]| sql).unwrap_or_default()
    }

    fn confirm_parse(&mut self) {
        if let Some(Pending::Parse(message)) = self.pending.pop_front_if(|it| matches!(it, Pending::Parse(_)))
            && let [name, _] = strings(&message)
            && !name.is_empty()
        {
            // A copy does not keep the whole read buffer alive.
            self.setup.prepared.insert(Bytes::copy_from_slice(&name), Bytes::copy_from_slice(&message));
        }
    }

    fn confirm_run(&mut self) {
        if let Some(Pending::Run(sql)) = self.pending.pop_front_if(|it| matches!(it, Pending::Run(_))) {
            self.setup.add(&String::from_utf8_lossy(&sql));
        }
    }

    /// Whatever has not been confirmed by now has failed, or was skipped.
    fn confirm_sync(&mut self, is_idle: bool) {
        while !matches!(self.pending.pop_front(), Some(Pending::Sync) | None) {}
        if is_idle {
            self.setup.end_transaction(!self.has_failed);
            (self.has_failed, self.has_uncommitted_rows) = (false, false);
        }
    }
}

/// The first two strings of a message.
fn strings(message: &Bytes) -> [Bytes; 2] {
    let mut strings = message[HEADER_BYTES..].split(|&byte| byte == 0);
    [(); 2].map(|()| message.slice_ref(strings.next().unwrap_or_default()))
}

fn first_string(body: &[u8]) -> &[u8] {
    body.split(|&byte| byte == 0).next().unwrap_or_default()
}
