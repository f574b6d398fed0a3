//! Sends commands, each as one `OP_MSG`. MongoDB's own driver cannot use a connection that it did not make.

use std::io;

use bson::{Bson, Document, doc};
use sandtest_relay::OWN_CLIENT;
use sandtest_sandbox::{Connection, Sandbox};
use sandtest_server::{Error, Result};
use sandtest_spec::config::Mongodb;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::json::plain;

const OP_MSG: u32 = 2013;
/// The length, two ids, the operation, the flags, and the kind of the only section.
const HEADER_BYTES: usize = 21;
/// The server's own limit.
const MAX_MESSAGE_BYTES: usize = 48_000_000;
/// The most that the documents of one command may take.
const MAX_RESULT_BYTES: usize = 256 << 20;

/// One connection.
pub struct Client {
    connection: Connection,
    received: usize,
}

/// The result of a command that succeeded. Ids, dates and decimals are plain text and numbers.
pub struct Reply {
    /// The server's first reply.
    pub whole: Value,
    /// The first documents of its cursor, if it has one.
    pub documents: Option<Vec<Value>>,
    /// How many documents its cursor had, or else how many the command counted, matched or wrote.
    pub count: Option<u64>,
}

/// Why the server refused a command, or a write in it.
pub struct Refusal {
    /// Such as 11000, for a duplicate key.
    pub code: i64,
    /// The server's own words.
    pub message: String,
}

impl Client {
    /// Connects under sandtest's own name, so that its commands are not traced.
    pub async fn connect(sandbox: &Sandbox) -> Result<Self> {
        let mut client = Self { connection: sandbox.dial_past_faults(Mongodb::PORT).await?, received: 0 };
        let metadata = doc! {
            "application": { "name": OWN_CLIENT },
            "driver": { "name": OWN_CLIENT, "version": env!("CARGO_PKG_VERSION") },
            "os": { "type": "Linux" },
        };
        client.admin(doc! { "isMaster": 1, "client": metadata }).await?;
        Ok(client)
    }

    /// Runs a command that is written in extended JSON, reads its cursor to the end, and keeps `limit` documents.
    pub async fn run(
        &mut self,
        database: &str,
        command: Value,
        limit: usize,
    ) -> Result<Result<Reply, Refusal>> {
        let command = match Bson::try_from(command) {
            Ok(Bson::Document(command)) => command,
            Ok(_) => return Err(Error::Failed("a command is an object, such as `{ find: users }`".into())),
            Err(error) => {
                return Err(Error::Failed(format!("the command is not valid extended JSON: {error}")));
            }
        };
        let mut reply = self.send(database, command).await?;
        let whole = plain(Bson::Document(reply.clone()));
        let mut result = Reply { documents: None, count: whole["n"].as_u64(), whole };
        loop {
            if let Some(refusal) = Refusal::in_reply(&reply) {
                return Ok(Err(refusal));
            }
            let Some(Bson::Document(mut cursor)) = reply.remove("cursor") else { return Ok(Ok(result)) };
            if let Some(Bson::Array(batch)) =
                cursor.remove("firstBatch").or_else(|| cursor.remove("nextBatch"))
            {
                *result.count.get_or_insert(0) += batch.len() as u64;
                let documents = result.documents.get_or_insert_default();
                documents.extend(batch.into_iter().take(limit - documents.len()).map(plain));
            }
            let (id, namespace) =
                (cursor.get_i64("id").unwrap_or(0), cursor.get_str("ns").unwrap_or_default());
            let Some((_, collection)) = namespace.split_once('.').filter(|_| id != 0) else {
                return Ok(Ok(result));
            };
            if self.received > MAX_RESULT_BYTES {
                let limit = MAX_RESULT_BYTES >> 20;
                return Err(Error::Failed(format!(
                    "the documents are larger than the limit of {limit} MiB; find fewer"
                )));
            }
            reply = self.send(database, doc! { "getMore": id, "collection": collection }).await?;
        }
    }

    pub(crate) async fn admin(&mut self, command: Document) -> Result<Document> {
        let reply = self.send("admin", command).await?;
        Refusal::in_reply(&reply).map_or(Ok(reply), |refusal| Err(failure(refusal.message)))
    }

    async fn send(&mut self, database: &str, mut command: Document) -> Result<Document> {
        command.insert("$db", database);
        let body = command.to_vec().map_err(failure)?;
        let length = u32::try_from(HEADER_BYTES + body.len()).map_err(failure)?;
        let header = [length, 0, 0, OP_MSG, 0].map(u32::to_le_bytes).concat();
        let exchange = async {
            self.connection.write_all(&[&header[..], &[0], &body].concat()).await?;
            let length =
                (self.connection.read_u32_le().await? as usize).clamp(HEADER_BYTES, MAX_MESSAGE_BYTES);
            let mut rest = vec![0; length - size_of::<u32>()];
            self.connection.read_exact(&mut rest).await?;
            io::Result::Ok(rest)
        };
        let rest = exchange.await.map_err(failure)?;
        self.received += rest.len();
        Document::from_reader(&rest[HEADER_BYTES - size_of::<u32>()..]).map_err(failure)
    }
}

impl Refusal {
    /// A command whose writes fail is still "ok".
    fn in_reply(reply: &Document) -> Option<Self> {
        let of_write = reply.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document());
        let error = of_write.or(reply.get_document("writeConcernError").ok()).unwrap_or(reply);
        let message = error.get_str("errmsg").ok()?.to_owned();
        Some(Self { code: error.get_i32("code").unwrap_or(0).into(), message })
    }
}

pub(crate) fn failure(reason: impl ToString) -> Error {
    Error::Client { server: Mongodb::TITLE, reason: reason.to_string() }
}
