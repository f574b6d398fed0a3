//! Starting, resuming and updating long-lived stacks.

use std::time::Duration;

use sandtest_store::{Progress, Store};

use super::Stack;
use crate::keeper::{IfPresent, bring_up};
use crate::staleness::Staleness;
use crate::state_dir::StateDir;
use crate::wait::Backoff;
use crate::{Error, Name, Plan, Record, Result, ServiceExit, StopMode, Up, stop};

/// Longer than a keeper takes between its last reply and its exit, including the shutdown of its resources.
const KEEPER_EXIT_DEADLINE: Duration = Duration::from_secs(90);

/// A running long-lived stack, and what was done to get it running.
pub struct UpOutcome {
    /// The handle on the stack.
    pub stack: Stack,
    /// Whether it was created, resumed, restarted or left alone.
    pub up: Up,
    /// Warnings for the user.
    pub warnings: Vec<String>,
}

/// What to do with a stack that is running already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfRunning {
    Update,
    Leave,
}

impl Stack {
    /// Makes the long-lived stack `name` run as `plan` says, on the project's current files. The stack is
    /// created, resumed, restarted or left alone as needed, and keeps its files and data.
    pub async fn up(name: &Name, plan: Plan, store: &Store, progress: &Progress) -> Result<UpOutcome> {
        Box::pin(Self::ensure_running(name, plan, IfRunning::Update, store, progress)).await
    }

    /// Like [`Self::up`], but a stack that is running stays as it is.
    pub async fn resume(name: &Name, plan: Plan, store: &Store, progress: &Progress) -> Result<UpOutcome> {
        Box::pin(Self::ensure_running(name, plan, IfRunning::Leave, store, progress)).await
    }

    /// Starts a new long-lived stack. It fails if a stack of that name exists, even a stopped one.
    pub async fn create(name: &Name, plan: Plan, store: &Store, progress: &Progress) -> Result<Self> {
        bring_up(&StateDir::new(store, name), plan, IfPresent::Refuse, progress).await?;
        Self::attach(name, store).await
    }

    async fn ensure_running(
        name: &Name,
        plan: Plan,
        if_running: IfRunning,
        store: &Store,
        progress: &Progress,
    ) -> Result<UpOutcome> {
        let (state_dir, backoff) = (StateDir::new(store, name), Backoff::start());
        let mut ended_resources: Vec<ServiceExit> = Vec::new();
        loop {
            // With the lock held, no other `up` updates the stack at the same time.
            let (up, _lock) = bring_up(&state_dir, plan.clone(), IfPresent::Use, progress).await?;
            let stack = match Self::attach(name, store).await {
                // The keeper was shutting down. Its record says `Running` until the shutdown is complete.
                Err(Error::NotRunning(_))
                    if up == Up::AlreadyRunning && backoff.elapsed() < KEEPER_EXIT_DEADLINE =>
                {
                    backoff.pause().await;
                    continue;
                }
                stack => stack?,
            };
            let mut outcome = UpOutcome { warnings: stack.info().warnings.clone(), stack, up };
            if up == Up::Resumed {
                outcome.warnings.extend(outcome.stack.0.link.overridden().await?);
                outcome
                    .warnings
                    .extend(ended_resources.iter().map(|exit| format!("{exit}\nIt has been started again.")));
            }
            if up != Up::AlreadyRunning || if_running == IfRunning::Leave {
                return Ok(outcome);
            }
            ended_resources = outcome.stack.exits().await?;
            ended_resources.retain(|exit| outcome.stack.info().resources.contains(&exit.service));
            if let Some(updated) =
                outcome.update(name, &plan, ended_resources.is_empty(), store, progress).await?
            {
                return Ok(updated);
            }
        }
    }
}

impl UpOutcome {
    /// Brings a running stack up to date. Returns `None` if the stack had to be stopped, and the caller must
    /// resume it.
    async fn update(
        mut self,
        name: &Name,
        plan: &Plan,
        has_all_resources: bool,
        store: &Store,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let staleness = self.stack.0.link.staleness(plan.clone().into()).await?;
        tracing::debug!(?staleness, "compared the running stack with its files");
        match staleness {
            Staleness::Reuse if has_all_resources => Ok(Some(self)),
            Staleness::RestartServices if has_all_resources => {
                let _lease = self.stack.lease(progress).await?;
                let _restarting = progress.spinner("Restarting");
                self.warnings.extend(self.stack.restart(None).await?.warning);
                Ok(Some(Self { up: Up::Restarted, ..self }))
            }
            Staleness::Reuse | Staleness::RestartServices | Staleness::Rebuild(_) => {
                // The plan is checked first, so that an invalid plan does not stop a working stack.
                plan.check(store)?;
                Record::get(store, name)?.check_keeps_files()?;
                let _lease = self.stack.lease(progress).await?;
                stop(store, name, StopMode::CLEAN).await?;
                Ok(None)
            }
            Staleness::Replace(mismatch) => Err(Error::Mismatch { name: name.clone(), mismatch }),
        }
    }
}
