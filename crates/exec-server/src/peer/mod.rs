//! The state of one initialized connection.

mod handles;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::handles::Handles;
use crate::rpc::Outbox;
use crate::session::Session;
use crate::state::ServerState;

/// The state that one connection's requests share.
pub(crate) struct Peer {
    pub server: Arc<ServerState>,
    pub session: Arc<Session>,
    pub outbox: Outbox,
    pub handles: Handles,
    /// Stops the `fs/watchMissing` task when it is dropped. A new watch replaces the previous one.
    pub watch: Mutex<Option<DropGuard>>,
    pub http: sandtest_http::Client,
    /// The request ids of the HTTP responses that are being streamed.
    pub http_streams: Mutex<HashSet<String>>,
    /// Cancelled when the connection ends.
    pub disconnected: CancellationToken,
}

impl Peer {
    pub fn new(server: Arc<ServerState>, session: Arc<Session>, outbox: Outbox) -> Self {
        Self {
            session,
            outbox,
            handles: Handles::default(),
            watch: Mutex::default(),
            http: sandtest_http::Client::new(server.dialler.clone()),
            http_streams: Mutex::default(),
            disconnected: server.closing.child_token(),
            server,
        }
    }
}
