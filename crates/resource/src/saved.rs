//! What a resource keeps with a snapshot of its stack's processes.

use std::time::Duration;

use sandtest_sandbox::snapshot::{self, Restored};

use crate::{LogSink, Resource};

/// All that this process knew of a server when the server's processes were saved.
pub trait SavedResource: Send + Sync {
    /// The resource for the restored server, whose processes are still frozen.
    fn resume(&self, restored: &mut Restored, log: LogSink) -> snapshot::Result<Box<dyn Resource>>;
}

/// How long it is until data first expires by the wall clock, which a restore does not put back.
pub type FirstExpiry = Option<Duration>;
