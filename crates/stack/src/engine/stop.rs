//! Ending a stack.

use std::time::Duration;

use futures_util::future::try_join_all;
use tracing::{Instrument, debug_span};

use super::Engine;
use super::workspace::GRACE;
use crate::Result;
use crate::model::SANDBOX;

impl Engine {
    /// Asks the services and commands to exit, and then stops the resources, which write out their data.
    pub async fn shut_down(&self) -> Result<()> {
        let state = &mut *self.state.write().await;
        let commands =
            try_join_all(state.workspace.views.iter().map(async |view| Ok(view.close(GRACE).await?)));
        tokio::try_join!(self.services.stop_named(None, GRACE), commands)?;
        state.resources.stop().instrument(debug_span!("stop resources")).await
    }

    pub async fn stop_services(&self) -> Result<()> {
        let _state = self.state.write().await;
        self.services.stop_named(None, GRACE).await
    }

    pub async fn discard_files(&self) -> Result<()> {
        let workspace = &mut self.state.write().await.workspace;
        self.services.stop_named(None, Duration::ZERO).await?;
        workspace.close_views().await?;
        self.services.own_views.close().await?;
        // The next view is built on new layers, and removes the earlier ones.
        workspace.root_writes.number += 1;
        workspace.project_writes.number += 1;
        Ok(())
    }

    pub async fn stop_servers(&self) -> Result<()> {
        let state = &mut *self.state.write().await;
        self.services.stop_named(None, Duration::ZERO).await?;
        // This frees the published ports for the stacks that take over.
        self.tasks.lock().abort_all();
        state.resources.stop().instrument(debug_span!("stop resources")).await
    }

    /// Kills whatever still runs.
    pub async fn close(&self) {
        self.tasks.lock().abort_all();
        self.sandbox.close().instrument(debug_span!("close sandbox")).await;
    }

    /// Logs why the sandbox ended, since there may be no client to report it to.
    pub fn log_exit_reason(&self) {
        let reason = self.sandbox.exit_reason().unwrap_or_default();
        reason.lines().for_each(|line| self.log.append_text(SANDBOX, line));
    }
}
