//! Restarting services on the project's current files.

use std::sync::Arc;

use sandtest_sandbox::Writes;
use sandtest_store::{Progress, Reuse};

use super::carry_over::warning;
use super::mount_plan::MountPlan;
use super::workspace::GRACE;
use super::{Engine, State};
use crate::model::SANDBOX;
use crate::setup::PreparedProject;
use crate::{Error, Restarted, Result};

/// How many views from earlier restarts are tracked. Processes in older views end with the sandbox.
const TRACKED_VIEWS: usize = 16;

impl Engine {
    pub async fn restart(&self, service: Option<String>) -> Result<Restarted> {
        let service = service.as_deref();
        if let Some(name) = service {
            self.plan.check_service(name, &[])?;
        }
        let State { workspace, resources } = &mut *self.state.write().await;
        let has_copies = !self.plan.capabilities().mounts_host_files;
        // The services would fail for want of it, and say less.
        if let Some(exit) = resources.exits().first() {
            let help = match has_copies {
                true => "`down` and then `up` start the stack afresh",
                false => "`up` starts it again, with its data",
            };
            return Err(Error::Usage(format!("{}; {help}", exit.headline())));
        }
        // Set-up runs before the services stop, so that a failing step leaves them running.
        let resolved = workspace.mount_plan.resolved.clone();
        let prepared = PreparedProject::new(&resolved, Reuse::IfPresent, &Progress::silent()).await?;
        let same_setup = prepared.layers(&resolved) == workspace.mount_plan.prepared.layers(&resolved);
        let mount_plan = MountPlan::new(&resolved, prepared, &self.network.egress, true).await?;
        let base = if same_setup { workspace.views.first().cloned() } else { None };

        // If the backend copies the project, the files of every service change, so all must restart.
        let others_can_stay = base.is_some() && !has_copies;
        let only_service = if others_can_stay { service } else { None };
        workspace.project_stamp = None;
        self.services.stop_named(only_service, GRACE).await?;
        // The earlier layers stay in the store for as long as a view has them mounted.
        let _earlier = std::mem::replace(&mut workspace.mount_plan, Arc::new(mount_plan));
        let warning;
        if has_copies && self.state_dir.is_some() {
            self.pin(workspace)?;
            warning = self.update_copies(&workspace.mount_plan).await?;
        } else if let Some(base) = base {
            warning = workspace.project_writes.carry_over(&workspace.mount_plan).await?;
            self.use_view(
                base.derive(&workspace.mount_plan.remount(workspace.project_writes.destination())).await?,
                workspace,
            );
            if workspace.views.len() > TRACKED_VIEWS {
                workspace.views.remove(1).release().await?;
            }
        } else {
            self.pin(workspace)?;
            // Commands end first, so that their last writes are carried over too.
            workspace.close_views().await?;
            warning = workspace.project_writes.carry_over(&workspace.mount_plan).await?;
            self.rebuild_views(workspace).await?;
        }
        // The warning is logged now, because it is not returned if a service fails to start.
        if let Some(warning) = &warning {
            self.log.append_text(SANDBOX, warning);
        }
        let services = self.start_services(workspace).await?;
        if services.len() == self.info.services.len() {
            workspace.project_stamp = workspace.mount_plan.prepared.stamp();
        }
        Ok(Restarted { services, warning })
    }

    /// A pod has no layer whose writes could be carried over, so its files are updated in place.
    async fn update_copies(&self, mount_plan: &MountPlan) -> Result<Option<String>> {
        let overridden =
            self.sandbox.update_copies(&mount_plan.view(Writes::Discard, Writes::Discard)).await?;
        let warnings = Vec::from_iter(overridden.iter().flat_map(|it| warning(&it.paths, Some(&it.backup))));
        Ok((!warnings.is_empty()).then(|| warnings.join("\n")))
    }
}
