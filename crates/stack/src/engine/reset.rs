//! Resetting the resources' data: by a quick reset where that is exact, and otherwise by a full restore.

use async_trait::async_trait;
use sandtest_resource::{QuickReset, Resource};
use tracing::{Instrument, debug, debug_span};

use super::resources::{Resources, exit_of};
use crate::{Reset, ResetOutcome, Result};

/// What a reset needs from the services that use the resources.
#[async_trait]
pub(super) trait App: Send {
    /// Whether a service has ended by itself.
    fn has_exits(&self) -> bool;

    /// Ends every service.
    async fn stop(&mut self) -> Result<()>;

    /// Starts the services that are not running, and returns their names.
    async fn start(&mut self) -> Result<Vec<String>>;

    /// Applies the seed of `resource`. Seed commands run beside the services.
    async fn seed(&mut self, resource: &mut dyn Resource) -> Result<()>;

    /// Adds a line to the stack's log.
    fn log(&self, line: &str);
}

/// The result of trying a quick reset.
enum QuickOutcome {
    /// The reset is done. The field names the services that had ended and were restarted.
    Done(Vec<String>),
    NeedsRestore(String),
}

impl Resources {
    /// If a full restore fails, the resources are rolled back to the data that they had before it.
    pub async fn reset(&mut self, app: &mut dyn App, reset: &Reset) -> Result<ResetOutcome> {
        let snapshot = reset.snapshot.as_deref();
        if let Some(name) = snapshot {
            self.check_snapshot(name)?;
        }
        let reason = match self.try_quick_reset(app, reset).await? {
            QuickOutcome::Done(restarted) => {
                return Ok(ResetOutcome { restarted, ..ResetOutcome::default() });
            }
            QuickOutcome::NeedsRestore(reason) => reason,
        };
        debug!(reason, "the quick reset will not do");
        match self.restore(app, reset).instrument(debug_span!("restore")).await {
            Ok(outcome) => Ok(ResetOutcome { full_restore: Some(reason), ..outcome }),
            Err(error) => {
                self.roll_back(app).await?;
                Err(error)
            }
        }
    }

    async fn try_quick_reset(&mut self, app: &mut dyn App, reset: &Reset) -> Result<QuickOutcome> {
        let restore_reason = if self.is_half_restored {
            Some("an earlier restore did not finish".to_owned())
        } else if reset.snapshot.is_some() && app.has_exits() {
            // The service may fail to restart, and only a full restore can then be rolled back.
            Some("a service has ended".to_owned())
        } else if reset.keep_data {
            self.exits().first().map(|exit| exit.headline())
        } else if self.is_disturbed {
            Some("the clock was moved, or a fault was applied".to_owned())
        } else {
            self.reset_each(reset).await?
        };
        if let Some(reason) = restore_reason {
            return Ok(QuickOutcome::NeedsRestore(reason));
        }
        let restarted = app.start().await?;
        if restarted.is_empty() || reset.keep_data {
            return Ok(QuickOutcome::Done(restarted));
        }
        // The baseline already has the rows that a service writes as it starts, so a second reset removes the
        // duplicates.
        match self.reset_each(reset).await? {
            Some(reason) => Ok(QuickOutcome::NeedsRestore(reason)),
            None => Ok(QuickOutcome::Done(restarted)),
        }
    }

    /// Stops at the first resource that needs a restore, and returns its reason.
    async fn reset_each(&mut self, reset: &Reset) -> Result<Option<String>> {
        for resource in self.except(&reset.except) {
            let snapshot = own_snapshot(&**resource, reset.snapshot.as_deref());
            if let QuickReset::NeedsRestore(reason) = resource.reset(snapshot, reset.verify).await? {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    /// Repeats the start from a snapshot, or else from the migrated data, so that the services start on the
    /// same data as the first time.
    pub async fn restore(&mut self, app: &mut dyn App, reset: &Reset) -> Result<ResetOutcome> {
        let Reset { snapshot, except, .. } = reset;
        self.is_half_restored = true;
        app.stop().await?;
        let mut outcome = ResetOutcome::default();
        for resource in self.except(except) {
            let ended = resource.restore(own_snapshot(&**resource, snapshot.as_deref())).await?;
            outcome.exits.extend(ended.map(|ended| exit_of(resource.name(), ended)));
        }
        outcome.restarted = app.start().await?;
        self.seed(app, except).await?;
        self.take_baselines(except).await?;
        (self.is_half_restored, self.is_disturbed) = (false, false);
        Ok(outcome)
    }

    pub async fn seed(&mut self, app: &mut dyn App, except: &[String]) -> Result<()> {
        for resource in self.except(except) {
            let span = debug_span!("seed", resource = resource.name());
            app.seed(&mut **resource).instrument(span).await?;
        }
        Ok(())
    }

    /// Call this after every seed has been applied, since a seed command may write to any resource.
    pub async fn take_baselines(&mut self, except: &[String]) -> Result<()> {
        for resource in self.except(except) {
            let span = debug_span!("take baseline", resource = resource.name());
            resource.take_baseline().instrument(span).await?;
        }
        Ok(())
    }

    fn except(&mut self, names: &[String]) -> Vec<&mut Box<dyn Resource>> {
        self.list.iter_mut().filter(|resource| names.iter().all(|name| name != resource.name())).collect()
    }

    async fn roll_back(&mut self, app: &mut dyn App) -> Result<()> {
        if !self.list.iter().any(|resource| resource.can_roll_back()) {
            return Ok(());
        }
        app.stop().await?;
        for resource in self.list.iter_mut().filter(|resource| resource.can_roll_back()) {
            resource.roll_back().await?;
        }
        // The caller reports the restore's own error, which is likely to be this one again.
        if let Err(error) = app.start().await {
            app.log(&format!("the data is back, but not every service: {error}"));
        }
        Ok(())
    }
}

/// `snapshot`, if `resource` has it. A resource that was added after the snapshot was taken goes to its
/// baseline instead.
fn own_snapshot<'a>(resource: &dyn Resource, snapshot: Option<&'a str>) -> Option<&'a str> {
    snapshot.filter(|name| resource.snapshots().iter().any(|own| own == name))
}
