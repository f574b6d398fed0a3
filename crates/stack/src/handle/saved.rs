//! Snapshots of a running stack's processes, from which fresh stacks are restored.

use std::sync::Arc;
use std::time::Duration;

use sandtest_sandbox::snapshot::{Error, Restored, Result, Snapshot};
use sandtest_store::Store;
use tracing::{Instrument, debug_span};

use super::Stack;
use crate::api::Link;
use crate::engine::SavedEngine;

/// A throwaway stack as it was at one moment: its processes, files, logs and stubs. Clones share it.
#[derive(Clone)]
pub struct ProcessSnapshot {
    sandbox: Arc<Snapshot>,
    engine: Arc<SavedEngine>,
    /// How long after the save some of its data expires by the wall clock, which a restore does not put back.
    pub first_expiry: Option<Duration>,
}

/// A restored stack whose processes have yet to go on.
pub struct FrozenStack {
    restored: Restored,
    engine: Arc<SavedEngine>,
}

impl Stack {
    /// Saves a throwaway stack that nobody is using. It goes on running, unless the error is
    /// [`Broken`](Error::Broken).
    pub async fn save_processes(&self) -> Result<ProcessSnapshot> {
        let Link::Local(engine) = &self.0.link else { return Err(Error::Refused("it is long-lived".into())) };
        let (sandbox, engine, first_expiry) =
            Box::pin(engine.save().instrument(debug_span!("save stack"))).await?;
        Ok(ProcessSnapshot { sandbox: sandbox.into(), engine: engine.into(), first_expiry })
    }

    /// How soon some of a throwaway stack's data expires by the wall clock.
    pub async fn first_expiry(&self) -> crate::Result<Option<Duration>> {
        let Link::Local(engine) = &self.0.link else { return Ok(None) };
        engine.first_expiry().await
    }
}

impl ProcessSnapshot {
    /// Restores it in a new sandbox.
    pub async fn restore(&self, store: &Store) -> Result<FrozenStack> {
        let restored =
            Box::pin(self.sandbox.restore(store, false).instrument(debug_span!("restore stack"))).await?;
        Ok(FrozenStack { restored, engine: self.engine.clone() })
    }

    /// Restores a copy, compares its processes with the saved ones, and runs its readiness probes.
    ///
    /// The stacks for tests are not probed, because an app that has really started has had no more probes either.
    pub async fn check(&self, store: &Store) -> Result<()> {
        let checked = async {
            let engine = self.engine.resume(self.sandbox.restore(store, true).await?).await?;
            let probed = engine.probe().await;
            engine.close().await;
            probed
        };
        Box::pin(checked.instrument(debug_span!("check snapshot"))).await
    }
}

impl FrozenStack {
    /// Lets the processes go on.
    pub async fn thaw(self) -> Result<Stack> {
        let engine = Box::pin(self.engine.resume(self.restored)).await?;
        let (info, sandbox) = (engine.info.clone(), engine.sandbox.clone());
        Ok(Stack::new(Link::Local(engine.into()), info, sandbox))
    }

    /// Ends it, and waits until it is gone.
    pub async fn close(self) {
        let sandbox = self.restored.sandbox.clone();
        drop(self);
        sandbox.close().await;
    }
}
