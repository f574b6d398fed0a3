//! What all connections share.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Files, View};
use sandtest_stack::Stack;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::environment::Environment;
use crate::http::Dialler;
use crate::policy::Placeholders;
use crate::session::Sessions;
use crate::transport::{self, Listener};

/// How long requests and processes get to wind up when the server ends.
pub(crate) const WIND_UP: Duration = Duration::from_secs(30);

/// Why a server could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Anyone who reached this address could run commands.
    #[error("{0} is not a loopback address, so it needs a secret")]
    NeedsSecret(SocketAddr),
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// The pipes failed.
    #[error("lost the client: {0}")]
    Pipe(io::Error),
    /// The client sent something that has no answer.
    #[error("the client broke the protocol: {0}")]
    Protocol(&'static str),
    /// The stack failed.
    #[error(transparent)]
    Stack(#[from] sandtest_stack::Error),
}

/// Where a client's edits to the project are meant to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edits {
    /// To the checkout. One that would not get there is refused.
    ReachCheckout,
    /// The user has asked that they stay in the sandbox.
    StayInside,
}

/// An exec-server for one stack.
pub struct Server(Arc<Shared>);

pub(crate) struct Shared {
    pub stack: Stack,
    pub edits: Edits,
    /// The view of a stack that is ours alone, and the quickest way to its files. Others may restart a named one.
    lasting: Option<(View, Files)>,
    pub environment: Environment,
    pub sessions: Arc<Sessions>,
    pub dialler: Arc<Dialler>,
    pub placeholders: Placeholders,
    /// Work that must run to its end, because it changes files or cleans up.
    pub tasks: TaskTracker,
    pub closing: CancellationToken,
}

impl Shared {
    /// The stack's current view, and its files.
    pub async fn view(&self) -> sandtest_stack::Result<(View, Files)> {
        if let Some(lasting) = &self.lasting {
            return Ok(lasting.clone());
        }
        let view = self.stack.view().await?;
        let files = view.files();
        Ok((view, files))
    }
}

impl Server {
    /// A server whose sessions keep their processes for `resume_period` after their connection ends.
    pub async fn new(stack: Stack, edits: Edits, resume_period: Duration) -> Result<Self, Error> {
        let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
        let mut lasting = None;
        if stack.info().name.is_none() {
            let view = stack.view().await?;
            let files = view.files().with_shortcut().await.map_err(sandtest_stack::Error::from)?;
            lasting = Some((view, files));
        }
        Ok(Self(Arc::new(Shared {
            lasting,
            environment: Environment::of(&stack).await?,
            sessions: Arc::new(Sessions::new(resume_period, tasks.clone(), closing.clone())),
            dialler: Arc::new(Dialler::new(stack.clone())),
            placeholders: Placeholders::default(),
            stack,
            edits,
            tasks,
            closing,
        })))
    }

    /// Serves any number of clients until it is cancelled.
    pub async fn serve(&self, listener: &Listener) -> std::convert::Infallible {
        listener.serve(&self.0).await
    }

    /// Serves one client, a message to a line, until its input ends.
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
        // Only a sandbox that no longer answers takes this long, and then nothing more can be done.
        tokio::time::timeout(WIND_UP, self.0.tasks.wait()).await.log_ignored();
    }
}
