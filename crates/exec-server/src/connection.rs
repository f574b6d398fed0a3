//! One client connection: the handshake, and the dispatch of requests to methods.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::DropGuard;

use crate::peer::Peer;
use crate::rpc::{Error, Id, MAX_MESSAGE_BYTES, Message, Outbox, Request, Result};
use crate::session::Attachment;
use crate::state::ServerState;
use crate::{files, http, process};

/// The memory budget for a connection's requests in progress. Each request counts as at least 1/1,024 of it.
const BUDGET_BYTES: u32 = 256 << 20;
const MIN_REQUEST_BYTES: u32 = BUDGET_BYTES / 1024;
/// How long a request may wait for budget. The connection is not read meanwhile, so a disconnect would go
/// unnoticed without this limit.
const BUDGET_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping a connection cancels its HTTP requests and starts its session's resume period.
pub(crate) struct Connection {
    server: Arc<ServerState>,
    outbox: Outbox,
    budget: Arc<Semaphore>,
    attached: Option<Attached>,
}

struct Attached {
    peer: Arc<Peer>,
    /// Whether the client has sent `initialized`.
    is_ready: bool,
    _attachment: Attachment,
    _disconnect: DropGuard,
}

/// A protocol violation that has no error reply, so the connection is closed.
pub(crate) struct Violation(pub &'static str);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialize {
    #[serde(rename = "clientName")]
    _client_name: String,
    resume_session_id: Option<String>,
}

impl Connection {
    pub fn new(server: &Arc<ServerState>, outbox: Outbox) -> Self {
        let budget = Arc::new(Semaphore::new(BUDGET_BYTES as usize));
        Self { server: server.clone(), outbox, budget, attached: None }
    }

    /// Handles a message. A request runs in its own task, so this does not wait for the reply.
    pub async fn receive(&mut self, json: Bytes) -> std::result::Result<(), Violation> {
        match (Message::parse(&json), &mut self.attached) {
            (Ok(Message::Request(request)), _) => self.request(request, json.len()).await,
            (Ok(Message::Notification(method)), attached) if method == "initialized" => {
                attached.as_mut().ok_or(Violation("`initialized` came before `initialize`"))?.is_ready = true;
            }
            (Ok(Message::Notification(_)), _) => {
                return Err(Violation("the only notification is `initialized`"));
            }
            (Ok(Message::Reply), _) => return Err(Violation("a reply came, but nothing was asked")),
            (Err(error), _) => self.outbox.fail(&Id::UNKNOWN, error).await,
        }
        Ok(())
    }

    /// Sends the error reply for a message that was too large to read.
    pub async fn refuse_oversized(&self) {
        let problem = format!(
            "the message is over the limit of {} MiB; write large files with fs/open and fs/writeBlock",
            MAX_MESSAGE_BYTES >> 20
        );
        self.outbox.fail(&Id::UNKNOWN, Error::refused(problem)).await;
    }

    async fn request(&mut self, request: Request, size: usize) {
        if request.method == "initialize" {
            let outcome = self.initialize(&request);
            return self.outbox.reply(&request.id, outcome).await;
        }
        let Some(Attached { peer, is_ready: true, .. }) = &self.attached else {
            return self
                .outbox
                .fail(&request.id, Error::refused("send `initialize` and `initialized` first"))
                .await;
        };
        let share = u32::try_from(size).unwrap_or(BUDGET_BYTES).max(MIN_REQUEST_BYTES);
        let permit = tokio::time::timeout(BUDGET_TIMEOUT, self.budget.clone().acquire_many_owned(share));
        let Ok(Ok(permit)) = permit.await else {
            return self.outbox.fail(&request.id, Error::failed("too many requests are under way")).await;
        };
        let peer = peer.clone();
        self.server.tasks.spawn(async move {
            if let Err(error) = dispatch(&peer, &request).await {
                peer.outbox.fail(&request.id, error).await;
            }
            drop(permit);
        });
    }

    fn initialize(&mut self, request: &Request) -> Result<serde_json::Value> {
        if self.attached.is_some() {
            return Err(Error::refused("the connection is initialized already"));
        }
        let Initialize { resume_session_id, .. } = request.params()?;
        let (server, outbox) = (&self.server, &self.outbox);
        let attachment = server.sessions.attach(resume_session_id.as_deref(), outbox.clone())?;
        let peer = Arc::new(Peer::new(server.clone(), attachment.session.clone(), outbox.clone()));
        let disconnect = peer.disconnected.clone().drop_guard();
        let result = json!({ "sessionId": peer.session.id, "environmentInfo": server.environment.info });
        self.attached =
            Some(Attached { peer, is_ready: false, _attachment: attachment, _disconnect: disconnect });
        Ok(result)
    }
}

/// Sends the result of a request, or returns its error.
async fn dispatch(peer: &Peer, request: &Request) -> Result<()> {
    // The futures are boxed so that each request's task is not as large as the largest method's.
    macro_rules! call {
        ($method:path) => {
            peer.outbox.reply(&request.id, Box::pin($method(peer, request.params()?)).await).await
        };
    }
    match request.method.as_str() {
        "environment/info" => peer.outbox.reply(&request.id, Ok(&peer.server.environment.info)).await,
        "environment/status" => peer.outbox.reply(&request.id, Ok(json!({ "status": "ready" }))).await,
        "process/start" => call!(process::start),
        "process/read" => call!(process::read),
        "process/write" => call!(process::write),
        "process/signal" => call!(process::signal),
        "process/terminate" => call!(process::terminate),
        "fs/readFile" => call!(files::read),
        "fs/writeFile" => call!(files::write),
        "fs/createDirectory" => call!(files::create_directory),
        "fs/remove" => call!(files::remove),
        "fs/copy" => call!(files::copy),
        "fs/getMetadata" => call!(files::metadata),
        "fs/getMetadataBatch" => call!(files::metadata_batch),
        "fs/canonicalize" => call!(files::canonicalize),
        "fs/readDirectory" => call!(files::read_directory),
        "fs/walk" => call!(files::walk),
        "fs/watchMissing" => call!(files::watch_missing),
        "fs/open" => call!(files::open),
        "fs/readBlock" => call!(files::read_block),
        "fs/writeBlock" => call!(files::write_block),
        "fs/close" => call!(files::close),
        "http/request" => {
            let exchange = Box::pin(http::request(peer, &request.id, request.params()?));
            peer.disconnected
                .run_until_cancelled(exchange)
                .await
                .ok_or_else(|| Error::failed("the connection ended"))??;
        }
        unknown => return Err(Error::unknown_method(unknown)),
    }
    Ok(())
}
