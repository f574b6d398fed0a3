//! Leads a test runner's connections to whichever stack is current.
//!
//! A runner outlives the stacks of its cases, and so do the connections in its pools. When the stack changes, the
//! [`Gateway`] keeps each idle connection to Postgres, MySQL or Valkey open. It logs in to the new server, and
//! repeats the commands that set the connection up. Other connections are reset, which their clients expect.

mod connection;
mod frames;
mod mysql;
mod postgres;
mod protocol;
mod valkey;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandtest_sandbox::{Connection, Destination, Sandbox};
use sandtest_spec::Config;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The way from one test runner to its stack. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    /// `None` between two stacks.
    target: watch::Sender<Option<Target>>,
    /// The connections that wait for notifications, and so must be resumed before the next case starts.
    resuming: TaskTracker,
    is_used: AtomicBool,
    is_in_setup: AtomicBool,
    /// The connections whose open transaction has rows from set-up.
    setup_transactions: TaskTracker,
}

#[derive(Clone)]
struct Target {
    sandbox: Sandbox,
    detached: CancellationToken,
    /// The connections that lead to it.
    users: TaskTracker,
}

impl Gateway {
    /// A gateway whose connections wait for the first [`attach`](Self::attach).
    pub fn new(config: Arc<Config>) -> Self {
        let (target, resuming, is_used, setup_transactions) = Default::default();
        Self(Arc::new(Shared {
            config,
            target,
            resuming,
            is_used,
            is_in_setup: true.into(),
            setup_transactions,
        }))
    }

    /// Serves a connection of the runner until it ends.
    pub async fn forward(&self, client: Connection, destination: Destination) {
        connection::serve(&self.0, client, &destination).await;
    }

    /// Leads the connections to `sandbox`.
    pub async fn attach(&self, sandbox: &Sandbox) {
        let (detached, users) = Default::default();
        self.0.target.send_replace(Some(Target { sandbox: sandbox.clone(), detached, users }));
        self.0.resuming.close();
        self.0.resuming.wait().await;
    }

    /// Waits until no connection leads to the sandbox. The runner's traffic then waits for the next one.
    pub async fn detach(&self) {
        let Some(Target { detached, users, .. }) = self.0.target.send_replace(None) else { return };
        detached.cancel();
        users.close();
        users.wait().await;
    }

    /// Whether the runner has connected or sent anything since [`Self::set_used`].
    pub fn is_used(&self) -> bool {
        self.0.is_used.load(Ordering::Relaxed)
    }

    /// Sets what [`Self::is_used`] returns until the runner's next traffic.
    pub fn set_used(&self, is_used: bool) {
        self.0.is_used.store(is_used, Ordering::Relaxed);
    }

    /// Says whether the runner's traffic is set-up that several cases share.
    pub fn set_in_setup(&self, is_in_setup: bool) {
        self.0.is_in_setup.store(is_in_setup, Ordering::Relaxed);
    }

    /// Whether set-up has written rows in a transaction that is still open. A [`detach`](Self::detach) would lose
    /// them.
    pub fn has_setup_transaction(&self) -> bool {
        !self.0.setup_transactions.is_empty()
    }
}
