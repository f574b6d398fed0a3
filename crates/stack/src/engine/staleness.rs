//! Gathers what the [staleness rule](crate::staleness) compares, and refreshes a throwaway stack.

use std::sync::Arc;
use std::time::Duration;

use sandtest_store::{Progress, Reuse};

use super::commands::CommandRunner;
use super::mount_plan::MountPlan;
use super::resources::Resources;
use super::{Engine, State};
use crate::setup::PreparedProject;
use crate::staleness::{Fingerprint, Staleness, diff};
use crate::{Change, Plan, Preloads, Result};

impl Engine {
    /// What is needed to make this stack what `plan` would start now.
    pub async fn staleness(&self, plan: Box<Plan>) -> Result<Staleness> {
        let State { workspace, resources } = &*self.state.read().await;
        let project = workspace.mount_plan.resolved.read_project().await?.map(Arc::new);
        let files = project.as_ref().and_then(|project| project.stamp);
        let commands =
            CommandRunner { project, ..CommandRunner::for_migrations(&workspace.mount_plan, &self.sandbox) };
        let running = Fingerprint { files: workspace.project_stamp, ..self.fingerprint.clone() };
        resources.compare(running, Fingerprint { files, ..Fingerprint::of_plan(*plan) }, &commands).await
    }

    /// A change since the start that a restart would not apply.
    pub async fn outdated(&self) -> Result<Option<Change>> {
        // A file that no longer loads has certainly changed.
        let Ok(plan) = self.plan.reloaded() else { return Ok(Some(Change::Configuration)) };
        Ok(match self.staleness(plan.into()).await? {
            Staleness::Reuse | Staleness::RestartServices => None,
            Staleness::Rebuild(change) => Some(change),
            Staleness::Replace(_) => Some(Change::Configuration),
        })
    }

    /// Repeats the start on the project's current files. Returns `false`, and leaves the services running, if
    /// `plan` needs a new sandbox.
    pub async fn refresh(&self, plan: Plan, progress: &Progress) -> Result<bool> {
        let can_refresh = |staleness| matches!(staleness, Staleness::Reuse | Staleness::RestartServices);
        // Only a new sandbox has preloaded libraries, which save more than this would.
        if plan.preloads().is_some_and(Preloads::have_recorded) {
            return Ok(false);
        }
        let on_disk = Fingerprint::of_plan(plan);
        // The plans are compared first, so that no set-up step of an outdated configuration runs.
        if !can_refresh(diff(&self.fingerprint, &on_disk)) {
            return Ok(false);
        }
        let State { workspace, resources } = &mut *self.state.write().await;
        let resolved = workspace.mount_plan.resolved.clone();
        let prepared = PreparedProject::new(&resolved, Reuse::IfPresent, progress).await?;
        // The stack's description, such as its variables, was worked out from the old layers.
        if prepared.layers(&resolved) != workspace.mount_plan.prepared.layers(&resolved) {
            return Ok(false);
        }
        let mount_plan = Arc::new(MountPlan::new(&resolved, prepared, &self.network.egress, true).await?);
        let commands = CommandRunner::for_migrations(&mount_plan, &self.sandbox);
        if !can_refresh(resources.compare(self.fingerprint.clone(), on_disk, &commands).await?) {
            return Ok(false);
        }
        let _restarting =
            (!self.info.services.is_empty()).then(|| progress.spinner("Restarting the services"));
        self.services.stop_named(None, Duration::ZERO).await?;
        workspace.close_views().await?;
        self.services.own_views.close().await?;
        workspace.mount_plan = mount_plan;
        // The new code may write other rows as it starts, so the baseline is taken again too.
        resources.restore(&mut self.app(workspace), &crate::Reset::default()).await?;
        Ok(true)
    }
}

impl Resources {
    /// Compares the fingerprints, after adding these resources' migration and seed hashes to them.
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
