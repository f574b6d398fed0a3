//! A connection whose server process has already read the catalogs, kept for the baseline.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_postgres::Client;

/// An app may drop or copy its database as it starts. Postgres then waits 5 s for other connections to end.
const LIFE: Duration = Duration::from_secs(2);
const SETTINGS: &str = "SELECT FROM pg_db_role_setting WHERE setrole IN (0, to_regrole(current_user::text))";

#[derive(Default)]
pub(super) struct Spare(Arc<Mutex<Option<Client>>>);

impl Spare {
    pub fn keep(&self, client: Client) {
        *self.0.lock() = Some(client);
        let slot = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            tokio::time::sleep(LIFE).await;
            drop(slot.upgrade().and_then(|slot| slot.lock().take()));
        });
    }

    /// The connection, unless its time is up, the app has ended it, or a new one might get other settings.
    pub async fn take(&self) -> Option<Client> {
        let client = self.0.lock().take()?;
        let settings = tokio::time::timeout(LIFE, client.query_typed(SETTINGS, &[])).await.ok()?.ok()?;
        settings.is_empty().then_some(client)
    }
}
