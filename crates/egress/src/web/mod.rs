//! HTTP/1.1 and HTTP/2 on connections whose requests must be read.

mod exchange;
mod forward;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;

use self::upstream::Upstream;
use crate::call::Outcome;
use crate::client_stream::Transport;
use crate::connection::Connection;
use crate::open::ResumePoint;

/// The state that the requests of one connection share.
struct HttpConnection {
    connection: Connection,
    secure: bool,
    upstream: Upstream,
    has_request: AtomicBool,
}

/// Serves requests until the client disconnects. `secure` says whether `stream` was decrypted from TLS.
pub async fn serve(connection: Connection, stream: impl Transport, secure: bool) {
    serve_from(connection, stream, secure, false).await;
}

/// Like [`serve`], for a plain connection that had requests before its sandbox was saved.
pub async fn resume(connection: Connection, stream: impl Transport) {
    serve_from(connection, stream, false, true).await;
}

async fn serve_from(connection: Connection, stream: impl Transport, secure: bool, has_request: bool) {
    let http = Arc::new(HttpConnection {
        connection,
        secure,
        upstream: Upstream::default(),
        has_request: has_request.into(),
    });
    let service = service_fn(|request: hyper::Request<_>| {
        let is_resumable = !secure && request.version() != hyper::Version::HTTP_2;
        http.connection.tracker.set_resume_point(is_resumable.then_some(ResumePoint::Http));
        http.has_request.store(true, Ordering::Relaxed);
        exchange::handle(http.clone(), request)
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().preserve_header_case(true);
    let serving = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
    let Some(ending) = http.connection.abort.run_until_cancelled(serving).await else { return };

    // Each request has its own journal entry. Only unparsable input and connections without a request are
    // left to report.
    let unreadable = ending.as_ref().err().and_then(|error| error.downcast_ref::<hyper::Error>());
    if let Some(error) = unreadable.filter(|error| error.is_parse()) {
        let reason = format!(
            "what the client sent is not HTTP ({error}), and only HTTP can be stubbed or given a secret"
        );
        http.connection.log_call(Outcome::Failed { stub: None, reason });
    } else if !http.has_request.load(Ordering::Relaxed) {
        http.connection.log_call(if secure {
            http.connection.left_without_request(ending.is_ok())
        } else {
            Outcome::Failed { stub: None, reason: "the client left in the middle of its request".into() }
        });
    }
}
