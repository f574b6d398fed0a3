//! What a stack is, what it has logged, and which of its processes have ended.

use std::path::PathBuf;
use std::time::Duration;

use sandtest_sandbox::ViewId;

use super::Engine;
use crate::{Cursors, Info, LogPage, LogQuery, Result, ServiceExit, Variables};

/// How often a wait for an exit asks about Postgres, which does not announce its own.
const POSTGRES_CHECK: Duration = Duration::from_millis(250);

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
        Ok(self.state.read().await.mount_plan.private_paths())
    }

    pub async fn overridden(&self) -> Result<Option<String>> {
        Ok(self.state.read().await.mount_plan.overridden.lock().clone())
    }

    pub async fn outdated(&self) -> Result<Option<String>> {
        match &self.fingerprint {
            Some(fingerprint) => fingerprint.outdated().await,
            None => Ok(None),
        }
    }

    pub async fn warnings(&self) -> Result<Vec<String>> {
        let mut warnings = self.info.warnings.clone();
        warnings.extend(self.log.warning());
        warnings.extend(self.outdated().await?);
        if let Some(postgres) = &self.state.read().await.postgres
            && !self.info.services.is_empty()
        {
            postgres.sync_log().await?;
            if !postgres.app_connected() {
                warnings.push(
                    "the app never connected to this stack's Postgres, so it may be using SQLite or another \
                     database; give it `${DATABASE_URL}` under the name that it reads"
                        .into(),
                );
            }
        }
        Ok(warnings)
    }

    /// Waits until all that has been written so far is in the log.
    pub async fn cursors(&self) -> Result<Cursors> {
        let postgres = async {
            // During a reset or restart there is no step to be exact about, and `logs -f` must go on.
            if let Ok(state) = self.state.try_read()
                && let Some(postgres) = &state.postgres
            {
                return Ok(postgres.mark().await?);
            }
            Ok(None)
        };
        let ((), database) = tokio::try_join!(self.services.catch_up(), postgres)?;
        let calls = self.network.catch_up();
        Ok(Cursors { log: self.log.end(), calls, mail: self.network.egress.mail().cursor(), database })
    }

    pub fn may_have_logged_since(&self, start: &Cursors) -> bool {
        let Ok(state) = self.state.try_read() else { return true };
        let traced = state.postgres.as_ref().zip(start.database.as_ref());
        self.log.end() != start.log
            || traced.is_some_and(|(postgres, mark)| postgres.may_have_run_since(mark))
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
        if let Some(postgres) = &self.state.read().await.postgres {
            postgres.death().await?;
        }
        self.cursors().await?;
        Ok(self.known_exits().await)
    }

    pub async fn next_exit(&self) -> Result<ServiceExit> {
        loop {
            let ended = self.services.ended.notified();
            if let Some(exit) = self.known_exits().await.into_iter().next() {
                return Ok(exit);
            }
            tokio::time::timeout(POSTGRES_CHECK, ended).await.ok();
        }
    }

    /// Postgres comes first, since its end is usually the cause of the others.
    async fn known_exits(&self) -> Vec<ServiceExit> {
        self.state.read().await.postgres_exit().into_iter().chain(self.services.exits()).collect()
    }
}
