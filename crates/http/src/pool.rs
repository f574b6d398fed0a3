//! The rule for when a connection may carry another request.
//!
//! A server can close an idle connection just as a request goes out, and nobody can tell whether that
//! request was acted on. Other clients send it again; a test must not. So we only keep a connection in
//! the cases where servers do not close it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use url::Url;

use crate::connection::Connection;

/// Well under the shortest keep-alive in common use, gunicorn's two seconds.
const MAX_IDLE: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub(crate) struct Pool {
    idle: Arc<Mutex<Vec<(Instant, Connection)>>>,
}

impl Pool {
    /// A kept connection to the origin of `url` that is ready for a request.
    pub async fn take(&self, url: &Url) -> Option<Connection> {
        let mut connection = {
            let origin = url.origin();
            let mut idle = self.idle.lock();
            idle.retain(|(since, connection)| since.elapsed() < MAX_IDLE && !connection.is_closed());
            let index = idle.iter().rposition(|(_, connection)| connection.origin == origin)?;
            idle.remove(index).1
        };
        // The connection stays busy if the server responded without reading all of the last request.
        tokio::time::timeout(MAX_IDLE, connection.ready()).await.ok()?.ok()?;
        Some(connection)
    }

    /// Holds `connection` while the response with `status` is being read.
    pub fn mark_busy(&self, connection: Connection, status: StatusCode) -> BusyConnection {
        // After an error, servers such as uvicorn hang up without having said that they would.
        let reusable = !status.is_client_error() && !status.is_server_error();
        BusyConnection { connection, responded_at: Instant::now(), pool: reusable.then(|| self.clone()) }
    }
}

/// A connection that is delivering a body. Dropping it closes the connection.
pub(crate) struct BusyConnection {
    connection: Connection,
    /// When the head arrived. The server's keep-alive timer cannot have started before then, however late the
    /// body is read.
    responded_at: Instant,
    pool: Option<Pool>,
}

impl BusyConnection {
    /// Returns the connection to the pool, if it is reusable. Call this once the body has been read to its
    /// end.
    pub fn finish(self) {
        if let Some(pool) = self.pool {
            pool.idle.lock().push((self.responded_at, self.connection));
        }
    }
}
