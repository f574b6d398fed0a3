//! One outbound connection.

use std::io::ErrorKind;
use std::sync::Arc;

use sandtest_spec::config::STUB_URL;
use tokio_util::sync::CancellationToken;

use crate::call::{Outcome, UNUSED};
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
}

impl Connection {
    /// Accepts the client's TLS handshake with a certificate from sandtest's authority.
    pub async fn accept_tls<S: Transport>(&self, stream: S) -> Result<impl Transport + use<S>, Outcome> {
        let secured = self.state.authority.accept(&self.destination.host, stream).await;
        secured.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                untrusted_certificate(UNUSED)
            }
            _ => untrusted_certificate(&format!("the TLS handshake failed ({error})")),
        })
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

/// The outcome for a failure that usually means that the client rejected sandtest's certificate.
pub fn untrusted_certificate(what_happened: &str) -> Outcome {
    let reason = format!(
        "{what_happened}, so the client probably does not trust sandtest's certificate authority\n\
         If it has roots built in, point it at STUB_URL ({STUB_URL}), or have it load SSL_CERT_FILE."
    );
    Outcome::Failed { stub: None, reason }
}
