//! Connections, and the rule for when one may carry another request.
//!
//! A server can close an idle connection just as a request goes out, and nobody can tell whether that
//! request was acted on. Other clients send it again; a test must not. So we only keep a connection in
//! the cases where servers do not close it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use url::{Origin, Url};

use crate::{Dial, Error, root_cause};

/// Well under the shortest keep-alive in common use, gunicorn's two seconds.
const MAX_IDLE: Duration = Duration::from_millis(500);

pub(crate) struct Connection {
    pub sender: http1::SendRequest<Full<Bytes>>,
    origin: Origin,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn open(dialler: &dyn Dial, url: &Url) -> Result<Self, Error> {
        let origin = url.origin();
        let stream = dialler
            .dial(url)
            .await
            .map_err(|source| Error::Connect { origin: origin.ascii_serialization(), source })?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| Error::NoResponse(root_cause(&error)))?;
        // The driver's error also reaches the request or body that it concerns.
        let driver = tokio::spawn(async move { drop(driver.await) });
        Ok(Self { sender, origin, _driver: AbortOnDropHandle::new(driver) })
    }
}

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
            idle.retain(|(since, connection)| since.elapsed() < MAX_IDLE && !connection.sender.is_closed());
            let index = idle.iter().rposition(|(_, connection)| connection.origin == origin)?;
            idle.remove(index).1
        };
        // The connection stays busy if the server responded without reading all of the last request.
        tokio::time::timeout(MAX_IDLE, connection.sender.ready()).await.ok()?.ok()?;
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
