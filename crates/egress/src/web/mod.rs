//! HTTP/1.1 and HTTP/2 on connections whose requests must be read.

mod body;
mod canned;
mod exchange;
mod forward;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;

pub use self::body::{Frames, MAX_BYTES as MAX_BODY_BYTES};
pub use self::canned::Canned;
use self::upstream::Upstream;
use crate::call::Outcome;
use crate::connection::{Connection, distrust};
use crate::guest::Transport;

/// One connection's requests.
struct Session {
    connection: Connection,
    secure: bool,
    upstream: Upstream,
    has_request: AtomicBool,
}

/// Serves requests until the client leaves. `secure` says that `stream` came out of TLS.
pub async fn serve(connection: Connection, stream: impl Transport, secure: bool) {
    let session = Arc::new(Session {
        connection,
        secure,
        upstream: Upstream::default(),
        has_request: AtomicBool::new(false),
    });
    let service = service_fn(|request| {
        session.has_request.store(true, Ordering::Relaxed);
        exchange::handle(session.clone(), request)
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().preserve_header_case(true);
    let serving = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
    let Some(ending) = session.connection.breaker.run_until_cancelled(serving).await else { return };

    // Each request has its own entry in the journal. What is left are connections that never got to one.
    let unreadable = ending.as_ref().err().and_then(|error| error.downcast_ref::<hyper::Error>());
    if let Some(error) = unreadable.filter(|error| error.is_parse()) {
        let reason = format!(
            "what the client sent is not HTTP ({error}), and only HTTP can be stubbed or given a secret"
        );
        session.connection.note(Outcome::Failed { stub: None, reason });
    } else if !session.has_request.load(Ordering::Relaxed) {
        session.connection.note(if secure {
            // Node, for one, judges a certificate only after the handshake.
            distrust("the client left after the TLS handshake without a request")
        } else {
            Outcome::Failed { stub: None, reason: "the client left in the middle of its request".into() }
        });
    }
}
