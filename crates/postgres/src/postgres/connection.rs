//! The connection for sandtest's own queries. It is opened on demand, and closed when idle.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_postgres::Client;

use super::Postgres;
use crate::Error;
use crate::client::connect_as_admin;
use crate::error::within;

/// Short, because an app may drop or copy its database, and Postgres then waits only 5 s for other
/// connections to end.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const QUERY_SECONDS: u64 = 30;
const SETTINGS: &str = "SELECT FROM pg_db_role_setting WHERE setrole IN (0, to_regrole(current_user::text))";

/// A connection that nobody is using.
#[derive(Default)]
pub(super) struct IdleConnection {
    client: Arc<Mutex<Option<Arc<Client>>>>,
    expiry: Mutex<JoinSet<()>>,
}

impl IdleConnection {
    pub fn keep(&self, client: Arc<Client>) {
        // Dropping the earlier set cancels its timer.
        let mut expiry = self.expiry.lock();
        *expiry = JoinSet::new();
        *self.client.lock() = Some(client);
        let slot = self.client.clone();
        expiry.spawn(async move {
            tokio::time::sleep(IDLE_TIMEOUT).await;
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
            && let Ok(Ok(settings)) =
                tokio::time::timeout(IDLE_TIMEOUT, client.query_typed(SETTINGS, &[])).await
            && settings.is_empty()
        {
            return Ok(client);
        }
        self.connect().await
    }

    /// Runs a query that leaves no state on the connection.
    pub(super) async fn run_query<T, F>(&self, query: impl Fn(Arc<Client>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let querying = async {
            // The app may have ended the idle connection, so its failure proves nothing.
            if let Some(client) = self.idle.take()
                && let Ok(response) = query(client.clone()).await
            {
                self.idle.keep(client);
                return Ok(response);
            }
            let client = self.connect().await?;
            let response = query(client.clone()).await?;
            self.idle.keep(client);
            Ok(response)
        };
        within(QUERY_SECONDS, "a query of sandtest's own", querying).await?
    }
}
