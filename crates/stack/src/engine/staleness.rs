//! Gathers what the [staleness rule](crate::staleness) compares, and refreshes a throwaway stack.

use std::sync::Arc;
use std::time::Duration;

use sandtest_store::{Progress, Reuse};

use super::commands::Commands;
use super::mount_plan::MountPlan;
use super::resources::Resources;
use super::{Engine, State};
use crate::setup::Prepared;
use crate::staleness::{Change, Fingerprint, Staleness, diff};
use crate::{Plan, Result};

impl Engine {
    /// What it takes for this stack to be what `plan` would start now.
    pub async fn staleness(&self, plan: Box<Plan>) -> Result<Staleness> {
        let State { workspace, resources } = &*self.state.read().await;
        let project = workspace.mount_plan.resolved.read_project().await?.map(Arc::new);
        let files = project.as_ref().and_then(|project| project.stamp);
        let commands = Commands { project, ..Commands::for_migrations(&workspace.mount_plan, &self.sandbox) };
        let running = Fingerprint { files: workspace.files, ..self.fingerprint.clone() };
        resources.compare(running, Fingerprint { files, ..Fingerprint::of_plan(*plan) }, &commands).await
    }

    /// What has changed that a restart does not apply.
    pub async fn outdated(&self) -> Result<Option<Change>> {
        // A file that no longer loads has certainly changed.
        let Ok(plan) = self.plan.reloaded() else { return Ok(Some(Change::Configuration)) };
        Ok(match self.staleness(plan.into()).await? {
            Staleness::Reuse | Staleness::RestartServices => None,
            Staleness::Rebuild(change) => Some(change),
            Staleness::Replace(_) => Some(Change::Configuration),
        })
    }

    /// Repeats the start on the project's current files, and returns `true`; unless `plan` takes a new sandbox.
    pub async fn refresh(&self, plan: Plan, progress: &Progress) -> Result<bool> {
        let fits = |staleness| matches!(staleness, Staleness::Reuse | Staleness::RestartServices);
        let on_disk = Fingerprint::of_plan(plan);
        // This comes first, so that no set-up step of an earlier configuration runs.
        if !fits(diff(&self.fingerprint, &on_disk)) {
            return Ok(false);
        }
        let State { workspace, resources } = &mut *self.state.write().await;
        let resolved = workspace.mount_plan.resolved.clone();
        let prepared = Prepared::new(&resolved, Reuse::IfPresent, progress).await?;
        let mount_plan = Arc::new(MountPlan::new(&resolved, prepared, &self.network.egress, true).await?);
        let commands = Commands::for_migrations(&mount_plan, &self.sandbox);
        if !fits(resources.compare(self.fingerprint.clone(), on_disk, &commands).await?) {
            return Ok(false);
        }
        let _restarting =
            (!self.info.services.is_empty()).then(|| progress.spinner("Restarting the services"));
        self.services.stop_named(None, Duration::ZERO).await?;
        workspace.close_views().await?;
        workspace.mount_plan = mount_plan;
        // The new code may write other rows as it starts, so the baseline is taken again too.
        resources.restore(&mut self.app(workspace), None).await.map(|_| true)
    }
}

impl Resources {
    /// Applies the rule, with these resources' sources added.
    pub async fn compare(
        &self,
        mut running: Fingerprint,
        mut on_disk: Fingerprint,
        commands: &dyn sandtest_resource::Commands,
    ) -> Result<Staleness> {
        running.sources = self.sources()?;
        on_disk.sources = self.sources_on_disk(commands).await?;
        Ok(diff(&running, &on_disk))
    }
}
