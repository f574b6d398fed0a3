//! Starting services again on the project's current files.

use std::sync::Arc;

use sandtest_store::{Progress, Reuse};

use super::Engine;
use super::mount_plan::MountPlan;
use super::workspace::GRACE;
use crate::model::SANDBOX;
use crate::setup::Prepared;
use crate::{Restarted, Result};

/// How many views from before restarts are kept track of. Processes in older ones end with the sandbox.
const TRACKED_VIEWS: usize = 16;

impl Engine {
    pub async fn restart(&self, service: Option<String>) -> Result<Restarted> {
        let service = service.as_deref();
        service.map(|name| self.plan.check_service(name, &[])).transpose()?;
        let workspace = &mut self.state.write().await.workspace;
        // A set-up step that fails leaves the services as they are.
        let resolved = workspace.mount_plan.resolved.clone();
        let prepared = Prepared::new(&resolved, Reuse::IfPresent, &Progress::silent()).await?;
        let same_set_up = prepared.layers(&resolved) == workspace.mount_plan.prepared.layers(&resolved);
        let mount_plan = MountPlan::new(&resolved, prepared, &self.network.egress, true).await?;
        let base = if same_set_up { workspace.views.first().cloned() } else { None };

        // Where the project is a copy, the next copy replaces it under every service.
        let others_can_stay = base.is_some() && self.plan.capabilities().mounts_host_files;
        let alone = if others_can_stay { service } else { None };
        workspace.files = None;
        self.services.stop_named(alone, GRACE).await?;
        // The earlier layers stay in the store for as long as a view has them mounted.
        let _earlier = std::mem::replace(&mut workspace.mount_plan, Arc::new(mount_plan));
        let warning;
        if let Some(base) = base {
            warning = workspace.project.carry_over(&workspace.mount_plan).await?;
            self.use_view(
                base.derive(&workspace.mount_plan.remount(workspace.project.destination())).await?,
                workspace,
            );
            if workspace.views.len() > TRACKED_VIEWS {
                workspace.views.remove(1).release().await?;
            }
        } else {
            self.pin(workspace)?;
            // Commands end first, so that their last writes are carried over too.
            workspace.close_views().await?;
            warning = workspace.project.carry_over(&workspace.mount_plan).await?;
            self.rebuild_views(workspace).await?;
        }
        // The log has it even if a service then fails to start.
        warning.iter().for_each(|warning| self.log.append_text(SANDBOX, warning));
        let services = self.start_services(workspace).await?;
        if services.len() == self.info.services.len() {
            workspace.files = workspace.mount_plan.prepared.stamp();
        }
        Ok(Restarted { services, warning })
    }
}
