//! The tracker's connection, for tracing, which would otherwise need one of its own.

use tokio_postgres::Client;

use super::{Obstacle, Tracker};

impl Tracker {
    /// For single statements that leave nothing behind on the connection.
    pub fn client(&self) -> &Client {
        &self.session.client
    }

    /// Runs `sql` in one transaction, once the app holds no lock that it needs.
    pub async fn execute(&self, sql: &str) -> Result<(), Obstacle> {
        self.session.transaction(|| async { Ok(self.client().batch_execute(sql).await?) }).await
    }
}
