//! Counts the calls that wait for their responses.

use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::io::{InspectReader, InspectWriter};

/// How long a tunnelled call counts as pending after the client has sent data. The limit is needed because
/// not everything that a client sends gets a response.
const RESPONSE_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Pending(Arc<()>);

/// A call counts as pending until this is dropped.
pub(crate) struct PendingCall {
    _count: Arc<()>,
}

impl Pending {
    pub fn begin(&self) -> PendingCall {
        PendingCall { _count: self.0.clone() }
    }

    pub fn any(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Wraps the server's end of a tunnel, whose bytes cannot be read. While the returned future runs, a
    /// call counts as pending whenever the client was the last to send.
    pub fn follow<S: AsyncRead + AsyncWrite>(
        &self,
        server: S,
    ) -> (impl AsyncRead + AsyncWrite + use<S>, impl Future<Output = ()>) {
        let (sent, mut client_was_last) = watch::channel(false);
        let received = sent.clone();
        let server = InspectReader::new(server, move |_| _ = received.send_replace(false));
        let server = InspectWriter::new(server, move |_| _ = sent.send_replace(true));
        let following = async move {
            while client_was_last.changed().await.is_ok() {
                let _pending = self.begin();
                let response = client_was_last.wait_for(|client_was_last| !client_was_last);
                tokio::time::timeout(RESPONSE_TIME, response).await.log_ignored();
            }
        };
        (server, following)
    }
}
