//! The state of one process in a session.

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Control, Signal};
use tokio::sync::{Mutex, SetOnce, watch};

use super::input::Input;
use super::log::Log;
use crate::rpc::{Error, Result};

/// A process. It exists from the moment its id is reserved, before it has started.
#[derive(Default)]
pub(crate) struct Process {
    /// Set once the process has started, or to `None` if it failed to start.
    pub control: SetOnce<Option<Control>>,
    /// Locked while the process starts. The lock is fair, which keeps writes in order.
    pub input: Mutex<Input>,
    pub log: watch::Sender<Log>,
}

impl Process {
    /// Signals the process group, and returns whether the process was running.
    pub async fn signal(&self, signal: Signal) -> Result<bool> {
        match self.control.wait().await {
            Some(control) if !self.log.borrow().has_exited() => {
                control.signal_group(signal).await.map_err(Error::failed)
            }
            _ => Ok(false),
        }
    }

    pub async fn wait_until(&self, condition: impl FnMut(&Log) -> bool) {
        // `wait_for` fails only if the sender is dropped, and `self` owns the sender.
        self.log.subscribe().wait_for(condition).await.log_ignored();
    }
}
