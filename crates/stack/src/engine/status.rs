//! The engine's methods for the stack's description, its log and its exits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use sandtest_sandbox::ViewId;

use super::Engine;
use crate::{Cursors, Info, LogPage, LogQuery, Result, ServiceExit, Variables};

/// How often `next_exit` polls the resources, which send no notification when they exit.
const RESOURCE_POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Engine {
    /// A restart reads the `env_file`s again, so they may have given the services new credentials.
    pub async fn info(&self) -> Result<Info> {
        Ok(Info { confidential: sandtest_spec::redact::registered(), ..self.info.clone() })
    }

    pub async fn host_variables(&self) -> Result<Variables> {
        Ok(self.plan.host_variables())
    }

    pub async fn view_id(&self) -> Result<ViewId> {
        Ok(self.view().id())
    }

    pub async fn private_paths(&self) -> Result<Vec<PathBuf>> {
        Ok(self.state.read().await.workspace.mount_plan.private_paths())
    }

    pub async fn overridden(&self) -> Result<Option<String>> {
        Ok(self.state.read().await.workspace.mount_plan.overridden.lock().clone())
    }

    pub async fn warnings(&self) -> Result<Vec<String>> {
        let mut warnings = self.info.warnings.clone();
        warnings.extend(self.log.warning());
        if !self.info.services.is_empty() {
            warnings.extend(self.state.read().await.resources.warnings().await?);
        }
        Ok(warnings)
    }

    /// Waits until all that has been written so far is in the log.
    pub async fn cursors(&self) -> Result<Cursors> {
        let resources = async {
            match self.state.try_read() {
                Ok(state) => state.resources.catch_up().await,
                // A reset or restart holds the lock. No test step runs then, and `logs -f` must not block, so
                // the resources are skipped.
                Err(_) => Ok(BTreeMap::new()),
            }
        };
        let ((), resources) = tokio::try_join!(self.services.catch_up(), resources)?;
        let calls = self.network.catch_up();
        Ok(Cursors { log: self.log.end(), calls, mail: self.network.egress.mail().cursor(), resources })
    }

    pub async fn logs(&self, query: LogQuery) -> Result<LogPage> {
        self.plan.check_log_source(&query)?;
        self.cursors().await?;
        Ok(self.log.read_waiting(&query).await)
    }

    pub async fn log(&self, source: String, text: String) -> Result<()> {
        self.log.append(&source, text.lines().map(|line| sandtest_spec::escape_controls(line).into()));
        Ok(())
    }

    pub async fn exits(&self) -> Result<Vec<ServiceExit>> {
        self.state.read().await.resources.await_crashes().await?;
        self.cursors().await?;
        Ok(self.known_exits().await)
    }

    pub async fn next_exit(&self) -> Result<ServiceExit> {
        loop {
            let ended = self.services.ended.notified();
            if let Some(exit) = self.known_exits().await.into_iter().next() {
                return Ok(exit);
            }
            tokio::select! {
                () = ended => {}
                () = tokio::time::sleep(RESOURCE_POLL_INTERVAL) => {}
            }
        }
    }

    /// Resources come first, since a resource's exit is usually the cause of the services' exits.
    async fn known_exits(&self) -> Vec<ServiceExit> {
        self.state.read().await.resources.exits().into_iter().chain(self.services.exits()).collect()
    }
}
