//! The connection on which we ask questions. It is opened when one comes, and closed when none does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_postgres::Client;

use super::Postgres;
use crate::Error;
use crate::client::connect_as_admin;
use crate::error::within;

/// An app may drop or copy its database. Postgres then waits 5 s for other connections to end.
const IDLE_LIFE: Duration = Duration::from_secs(2);
const QUESTION_SECONDS: u64 = 30;
const SETTINGS: &str = "SELECT FROM pg_db_role_setting WHERE setrole IN (0, to_regrole(current_user::text))";

/// A connection that nobody is using.
#[derive(Default)]
pub(super) struct Idle {
    client: Arc<Mutex<Option<Arc<Client>>>>,
    expiry: Mutex<JoinSet<()>>,
}

impl Idle {
    pub fn keep(&self, client: Arc<Client>) {
        // Dropping the earlier set cancels its timer.
        let mut expiry = self.expiry.lock();
        *expiry = JoinSet::new();
        *self.client.lock() = Some(client);
        let slot = self.client.clone();
        expiry.spawn(async move {
            tokio::time::sleep(IDLE_LIFE).await;
            slot.lock().take();
        });
    }

    pub fn take(&self) -> Option<Arc<Client>> {
        self.client.lock().take()
    }
}

impl Postgres {
    pub(super) async fn connect(&self) -> Result<Arc<Client>, Error> {
        Ok(Arc::new(connect_as_admin(&self.launcher.sandbox, &self.definition().config.database).await?))
    }

    /// The idle connection, whose server process has read the catalogs already. It is a new one if the
    /// app has ended that, or if a new one might get other settings.
    pub(super) async fn warm_connection(&self) -> Result<Arc<Client>, Error> {
        if let Some(client) = self.idle.take()
            && let Ok(Ok(settings)) = tokio::time::timeout(IDLE_LIFE, client.query_typed(SETTINGS, &[])).await
            && settings.is_empty()
        {
            return Ok(client);
        }
        self.connect().await
    }

    /// Asks something that leaves nothing behind on the connection.
    pub(super) async fn ask<T, F>(&self, question: impl Fn(Arc<Client>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let asking = async {
            // The app may have ended the idle connection, so its failure proves nothing.
            if let Some(client) = self.idle.take()
                && let Ok(response) = question(client.clone()).await
            {
                self.idle.keep(client);
                return Ok(response);
            }
            let client = self.connect().await?;
            let response = question(client.clone()).await?;
            self.idle.keep(client);
            Ok(response)
        };
        within(QUESTION_SECONDS, "a query of sandtest's own", asking).await?
    }
}
