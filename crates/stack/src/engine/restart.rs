//! Starting services again on the project's current files.

use std::sync::Arc;
use std::time::Duration;

use sandtest_store::{Progress, Reuse};

use super::Engine;
use super::change::GRACE;
use super::mount_plan::MountPlan;
use crate::setup::Prepared;
use crate::{Restarted, Result};

/// How many views from before restarts are kept track of. Processes in older ones end with the sandbox.
const TRACKED_VIEWS: usize = 16;

impl Engine {
    pub async fn restart(&self, service: Option<String>) -> Result<Restarted> {
        let service = service.as_deref();
        service.map(|name| self.plan.check_service(name, &[])).transpose()?;
        let state = &mut *self.state.write().await;
        // A set-up step that fails leaves the services as they are.
        let resolved = state.mount_plan.resolved.clone();
        let prepared = Prepared::new(&resolved, Reuse::IfPresent, &Progress::silent()).await?;
        let same_set_up = prepared.layers(&resolved) == state.mount_plan.prepared.layers(&resolved);
        let mount_plan = MountPlan::new(&resolved, prepared, &self.network.egress, true).await?;
        let base = state.views.first().filter(|_| same_set_up).cloned();

        // A pod has one copy of the project, which no service may still be using.
        let alone = service.filter(|_| base.is_some() && !self.plan.is_in_pod());
        self.services.stop_named(alone, GRACE).await?;
        // The earlier layers stay in the store for as long as a view has them mounted.
        let _earlier = std::mem::replace(&mut state.mount_plan, Arc::new(mount_plan));
        let warning;
        if let Some(base) = base {
            warning = state.project.carry_over(&state.mount_plan).await?;
            self.adopt(base.derive(&state.mount_plan.remount(state.project.destination())).await?, state);
            if state.views.len() > TRACKED_VIEWS {
                state.views.remove(1).release().await?;
            }
        } else {
            self.pin(state)?;
            // Commands end first, so that their last writes are carried over too.
            while let Some(view) = state.views.pop() {
                view.close(Duration::ZERO).await?;
            }
            warning = state.project.carry_over(&state.mount_plan).await?;
            self.rebuild_views(state).await?;
        }
        // The log has it even if a service then fails to start.
        warning.iter().for_each(|warning| self.log.append_text("sandbox", warning));
        Ok(Restarted { services: self.start_services(state).await?, warning })
    }
}
