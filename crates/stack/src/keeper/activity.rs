//! Detects that a stack is idle.

use std::time::Duration;

use tokio::sync::watch;

/// Counts the requests that are being served.
#[derive(Clone, Default)]
pub(super) struct Activity(watch::Sender<usize>);

/// Counts one request as active until it is dropped. A running command or an open connection is such a
/// request.
pub(super) struct ActiveRequest(Activity);

impl Activity {
    pub fn begin(&self) -> ActiveRequest {
        self.0.send_modify(|requests| *requests += 1);
        ActiveRequest(self.clone())
    }

    /// Waits until there has been no request for `span`.
    pub async fn idle_for(&self, span: Duration) {
        let mut requests = self.0.subscribe();
        loop {
            let is_idle = *requests.borrow_and_update() == 0;
            if tokio::time::timeout(span, requests.changed()).await.is_err() && is_idle {
                return;
            }
        }
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.0.0.send_modify(|requests| *requests -= 1);
    }
}
