//! [`Server`], the crate's entry point.

use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_stack::Stack;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::error::Error;
use crate::state::{Edits, SHUTDOWN_TIMEOUT, ServerState};
use crate::transport::{self, Listener};

/// An exec-server for one stack.
pub struct Server(Arc<ServerState>);

impl Server {
    /// A server whose sessions keep their processes for `resume_period` after their connection ends.
    pub async fn new(stack: Stack, edits: Edits, resume_period: Duration) -> Result<Self, Error> {
        Ok(Self(Arc::new(ServerState::new(stack, edits, resume_period).await?)))
    }

    /// Serves any number of clients until it is cancelled.
    pub async fn serve(&self, listener: &Listener) -> std::convert::Infallible {
        listener.serve(&self.0).await
    }

    /// Serves one client, with one message on each line, until its input ends.
    pub async fn serve_pipes(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<(), Error> {
        transport::serve_pipes(&self.0, input, output).await
    }

    /// Ends every session with its processes, which a long-lived stack would otherwise keep.
    pub async fn close(self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        // Only an unresponsive sandbox reaches this timeout, and then nothing more can be cleaned up.
        tokio::time::timeout(SHUTDOWN_TIMEOUT, self.0.tasks.wait()).await.log_ignored();
    }
}
