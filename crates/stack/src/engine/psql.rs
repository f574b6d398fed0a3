//! The engine's methods that only Postgres can serve: `psql`, and credentials for a test's SQL.

use sandtest_postgres::{Credentials, Postgres};
use sandtest_sandbox::{Command, ViewId};

use super::Engine;
use super::resources::Resources;
use crate::{Error, Result};

impl Resources {
    pub fn database(&self) -> Result<&Postgres> {
        self.find().ok_or(Error::NoDatabase)
    }
}

impl Engine {
    pub async fn credentials(&self) -> Result<Credentials> {
        Ok(self.state.read().await.resources.database()?.credentials())
    }

    pub async fn psql(&self) -> Result<(ViewId, Command)> {
        let state = self.state.read().await;
        let (server_view, mut command) = state.resources.database()?.psql();
        if !state.workspace.mount_plan.resolved.image.is_host() {
            return Ok((server_view.id(), command));
        }
        (command.cwd, command.user) = (None, None);
        command.env.retain(|name, _| name.starts_with("PG"));
        Ok((self.view().id(), command))
    }
}
