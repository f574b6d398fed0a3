//! The calls that concern a stack's database.

use sandtest_postgres::Credentials;
use sandtest_sandbox::{Command, ViewId};

use super::Engine;
use crate::Result;
use crate::database::{Mark, Tally, Trace, Uncounted};

impl Engine {
    pub async fn credentials(&self) -> Result<Credentials> {
        Ok(self.state.read().await.database()?.credentials())
    }

    pub async fn psql(&self) -> Result<(ViewId, Command)> {
        let state = self.state.read().await;
        let (beside_server, mut command) = state.database()?.psql();
        if !state.mount_plan.resolved.image.is_host() {
            return Ok((beside_server.id(), command));
        }
        (command.cwd, command.user) = (None, None);
        command.env.retain(|name, _| name.starts_with("PG"));
        Ok((self.view().id(), command))
    }

    pub async fn snapshot(&self, name: String) -> Result<()> {
        Ok(self.state.write().await.postgres()?.snapshot(&name).await?)
    }

    pub async fn database_trace(&self, start: Mark) -> Result<Trace> {
        Ok(self.state.read().await.database()?.trace(start).await?)
    }

    pub async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        Ok(self.state.read().await.database()?.tally().await?)
    }

    pub async fn database_is_busy(&self) -> Result<bool> {
        Ok(self.state.read().await.database()?.is_busy().await?)
    }

    pub async fn database_is_unchanged(&self) -> Result<bool> {
        Ok(self.state.read().await.database()?.is_unchanged().await)
    }
}
