//! One outbound connection.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandtest_spec::config::STUB_URL;
use tokio_util::sync::CancellationToken;

use crate::call::Outcome;
use crate::client_stream::Transport;
use crate::destination::Destination;
use crate::local::LocalServer;
use crate::open::Tracker;
use crate::policy::Permit;
use crate::protocol::Protocol;
use crate::state::State;
use crate::stubs::Interception;

pub struct Connection {
    pub state: Arc<State>,
    pub destination: Destination,
    pub permit: Option<Permit>,
    /// It never comes with a permit.
    pub local: Option<LocalServer>,
    /// Cancelling this token resets the connection.
    pub abort: CancellationToken,
    pub tracker: Tracker,
    /// Whether the TLS handshake was a browser's.
    pub is_browser: AtomicBool,
}

impl Connection {
    /// Accepts the client's TLS handshake with a certificate from sandtest's authority.
    pub async fn accept_tls<S: Transport>(&self, stream: S) -> Result<impl Transport + use<S>, Outcome> {
        let secured = self.state.authority.accept(&self.destination.host, stream, &self.is_browser).await;
        secured.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                self.left_without_request(false)
            }
            _ => Outcome::Failed {
                stub: None,
                reason: untrusted(&format!("the TLS handshake failed ({error})")),
            },
        })
    }

    /// The outcome of a TLS connection that had no request. Node checks the certificate after the handshake, and
    /// rejects it by dropping the connection. A browser drops its spare connections too, but rejects with an alert.
    pub fn left_without_request(&self, was_closed_cleanly: bool) -> Outcome {
        let reason = untrusted("the client closed its TLS connection without a request");
        if was_closed_cleanly || self.is_browser.load(Ordering::Relaxed) {
            Outcome::Unused { reason }
        } else {
            Outcome::Failed { stub: None, reason }
        }
    }

    /// Adds a journal entry for the whole connection, with no request.
    pub fn log_call(&self, outcome: Outcome) {
        self.state.log_call(self.destination.clone(), None, outcome);
    }

    pub fn interception(&self) -> Interception {
        if self.local.is_some() || self.state.secrets.go_to(&self.destination) {
            return Interception::ThisHost;
        }
        self.state.stubs.borrow().interception(&self.destination)
    }

    /// Whether a stub or a secret may apply to this connection, given its protocol.
    pub fn intercepts(&self, protocol: Protocol) -> bool {
        match (protocol, self.interception()) {
            (Protocol::Other, _) | (_, Interception::None) => false,
            (Protocol::Tls, Interception::AnyHost) => self.destination.port == 443,
            _ => true,
        }
    }
}

/// The reason for a failure that usually means that the client rejected sandtest's certificate.
fn untrusted(what_happened: &str) -> String {
    format!(
        "{what_happened}, so the client probably does not trust sandtest's certificate authority\n\
         If it has roots built in, point it at STUB_URL ({STUB_URL}), or have it load SSL_CERT_FILE."
    )
}
