//! The state that lasts from one call to the next.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use sandtest_runner::Warm;
use sandtest_stack::{Name, Record, Stack};
use tokio_util::task::TaskTracker;

use crate::exec_session::ExecSessions;

#[derive(Default)]
pub(crate) struct ServerState {
    /// Cached connections to keepers, so that a call needs no handshake.
    pub connections: Mutex<HashMap<Name, (Stack, Arc<Record>)>>,
    pub exec_sessions: ExecSessions,
    /// What one `stack_test` leaves ready for the next.
    pub warm: Warm,
    /// The running calls and cleanups, which the server waits for before it exits.
    pub tasks: TaskTracker,
    at_exit: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl ServerState {
    pub fn at_exit(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.at_exit.lock().push(work.boxed());
    }

    pub async fn shut_down(&self) {
        self.exec_sessions.clear();
        self.tasks.close();
        self.tasks.wait().await;
        let work = std::mem::take(&mut *self.at_exit.lock());
        tokio::join!(join_all(work), self.warm.close());
    }
}
