//! A connection that sends exactly the messages that it is told to.
//!
//! A client library would not do: it ends each prepared statement with its own Sync, and hides whether a
//! transaction is open.

use std::io;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend::{self, CopyData};
use sandtest_sandbox::Sandbox;
use sandtest_spec::config;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::{Config, NoTls};

use crate::client::ADMIN;
use crate::error::within;
use crate::{Definition, Error};

pub(crate) struct Connection {
    stream: sandtest_sandbox::Connection,
    pub(super) in_transaction: bool,
}

/// Why an exchange did not succeed. The connection is of no use afterwards.
pub(super) enum Failure {
    Refused(ServerError),
    /// The server waits for the rows of a `COPY`, and there are none to send.
    WantsRows {
        completed: usize,
    },
    Io(io::Error),
}

/// An error that the server sent.
#[derive(Default)]
pub(super) struct ServerError {
    /// How many statements of the exchange had succeeded.
    pub completed: usize,
    pub sqlstate: String,
    pub message: String,
    /// The detail, hint and context, as `psql` prints them.
    pub details: Vec<String>,
    /// The character of the query that the server points at, counted from 1.
    pub position: Option<usize>,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Connection {
    /// Connects as the app's user.
    pub async fn open(sandbox: &Sandbox, definition: &Definition) -> Result<Self, Error> {
        let config::Postgres { database, user, password, .. } = &definition.config;
        let mut stream = sandbox.dial(config::Postgres::PORT).await?;
        let mut config = Config::new();
        config.dbname(database).user(user).password(password).application_name(ADMIN);
        // The library only logs in. It sends nothing more unless its connection is polled.
        drop(within(60, "connecting to Postgres", config.connect_raw(&mut stream, NoTls)).await??);
        Ok(Self { stream, in_transaction: false })
    }

    /// Returns once the server has ended the session, and with it any open transaction.
    pub async fn close(mut self) -> Result<(), Error> {
        let mut messages = BytesMut::new();
        frontend::terminate(&mut messages);
        let closing = async {
            self.stream.write_all(&messages).await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        within(60, "disconnecting from Postgres", closing).await?.map_err(sandtest_sandbox::Error::Lost)?;
        Ok(())
    }

    /// Sends a simple query, and then `rows` if it is a `COPY`.
    pub(super) async fn query(&mut self, sql: &str, rows: Option<&str>) -> Result<(), Failure> {
        let mut messages = BytesMut::new();
        frontend::query(sql, &mut messages)?;
        if let Some(rows) = rows {
            for chunk in rows.as_bytes().chunks(1 << 16) {
                CopyData::new(chunk)?.write(&mut messages);
            }
            frontend::copy_done(&mut messages);
        }
        self.exchange(&messages, rows.is_some()).await
    }

    /// Sends each statement by the extended protocol, and one Sync after the last.
    pub(super) async fn pipeline(&mut self, statements: &[&str]) -> Result<(), Failure> {
        let mut messages = BytesMut::new();
        for statement in statements {
            frontend::parse("", statement, [], &mut messages)?;
            frontend::bind("", "", [], [(); 0], |(), _| Ok(IsNull::Yes), [], &mut messages)
                .map_err(|_| io::Error::other("cannot encode a Bind message"))?;
            frontend::execute("", 0, &mut messages)?;
        }
        frontend::sync(&mut messages);
        self.exchange(&messages, false).await
    }

    async fn exchange(&mut self, messages: &[u8], has_rows: bool) -> Result<(), Failure> {
        let (reader, mut writer) = tokio::io::split(&mut self.stream);
        // The server stops reading while its results are not read, so both go on at once.
        let write = async {
            writer.write_all(messages).await?;
            Ok(writer.flush().await?)
        };
        (self.in_transaction, ()) = tokio::try_join!(until_ready(reader, has_rows), write)?;
        Ok(())
    }
}

/// Reads until the server is ready again, and returns whether a transaction is open then.
async fn until_ready(mut reader: impl AsyncRead + Unpin, has_rows: bool) -> Result<bool, Failure> {
    let (mut buffer, mut completed) = (BytesMut::new(), 0);
    loop {
        match Message::parse(&mut buffer)? {
            Some(Message::ReadyForQuery(body)) => return Ok(body.status() != b'I'),
            Some(Message::CommandComplete(_) | Message::EmptyQueryResponse) => completed += 1,
            Some(Message::ErrorResponse(body)) => {
                return Err(Failure::Refused(server_error(&body, completed)?));
            }
            Some(Message::CopyInResponse(_)) if !has_rows => return Err(Failure::WantsRows { completed }),
            Some(_) => {}
            None => {
                buffer.reserve(1 << 13);
                if reader.read_buf(&mut buffer).await? == 0 {
                    return Err(Failure::Io(io::ErrorKind::UnexpectedEof.into()));
                }
            }
        }
    }
}

fn server_error(body: &ErrorResponseBody, completed: usize) -> io::Result<ServerError> {
    let mut server_error = ServerError { completed, ..ServerError::default() };
    let mut fields = body.fields();
    while let Some(field) = fields.next()? {
        let value = String::from_utf8_lossy(field.value_bytes());
        let first_line = value.lines().next().unwrap_or_default();
        match field.type_() {
            b'C' => server_error.sqlstate = first_line.into(),
            b'M' => server_error.message = first_line.into(),
            b'P' => server_error.position = value.parse().ok(),
            b'D' => server_error.details.push(format!("DETAIL:  {first_line}")),
            b'H' => server_error.details.push(format!("HINT:  {first_line}")),
            b'W' => server_error.details.push(format!("CONTEXT:  {first_line}")),
            _ => {}
        }
    }
    Ok(server_error)
}
