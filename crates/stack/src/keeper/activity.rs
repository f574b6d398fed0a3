//! Tells when nobody has used a stack for a while.

use std::time::Duration;

use tokio::sync::watch;

/// Counts the requests that are being served.
#[derive(Clone, Default)]
pub(super) struct Activity(watch::Sender<usize>);

/// One request. A command that still runs, or a connection that is still open, counts as use.
pub(super) struct Busy(Activity);

impl Activity {
    pub fn begin(&self) -> Busy {
        self.0.send_modify(|requests| *requests += 1);
        Busy(self.clone())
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

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.send_modify(|requests| *requests -= 1);
    }
}
