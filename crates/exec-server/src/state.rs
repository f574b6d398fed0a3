//! The state that all connections share.

use std::sync::Arc;
use std::time::Duration;

use sandtest_sandbox::{Files, View};
use sandtest_stack::Stack;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::dial::Dialler;
use crate::environment::Environment;
use crate::policy::Placeholders;
use crate::session::Sessions;

/// How long requests and processes get to finish when the server shuts down.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a client's edits to the project are meant to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edits {
    /// Edits go to the checkout. An edit that would not reach it is refused.
    ReachCheckout,
    /// The user has asked that edits stay in the sandbox.
    StayInside,
}

pub(crate) struct ServerState {
    pub stack: Stack,
    pub edits: Edits,
    /// The cached view and files of a throwaway stack. A named stack's view is not cached, because another
    /// process may restart the stack.
    cached_view: Option<(View, Files)>,
    pub environment: Environment,
    pub sessions: Arc<Sessions>,
    pub dialler: Arc<Dialler>,
    pub placeholders: Placeholders,
    /// Work that must run to its end, because it changes files or cleans up.
    pub tasks: TaskTracker,
    pub closing: CancellationToken,
}

impl ServerState {
    pub async fn new(stack: Stack, edits: Edits, resume_period: Duration) -> sandtest_stack::Result<Self> {
        let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
        let mut cached_view = None;
        if stack.info().name.is_none() {
            let view = stack.view().await?;
            let files = view.files().with_shortcut().await?;
            cached_view = Some((view, files));
        }
        Ok(Self {
            cached_view,
            environment: Environment::of(&stack).await?,
            sessions: Arc::new(Sessions::new(resume_period, tasks.clone(), closing.clone())),
            dialler: Arc::new(Dialler::new(stack.clone())),
            placeholders: Placeholders::default(),
            stack,
            edits,
            tasks,
            closing,
        })
    }

    /// The stack's current view, and its files.
    pub async fn view(&self) -> sandtest_stack::Result<(View, Files)> {
        if let Some(cached_view) = &self.cached_view {
            return Ok(cached_view.clone());
        }
        let view = self.stack.view().await?;
        let files = view.files();
        Ok((view, files))
    }
}
