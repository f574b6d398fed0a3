//! Starting services again on the project's current files.

use std::sync::Arc;
use std::time::Duration;

use sandtest_store::{Progress, Reuse};

use super::Engine;
use super::change::GRACE;
use super::scene::Scene;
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
        let ground = state.scene.ground.clone();
        let prepared = Prepared::new(&ground, Reuse::IfPresent, &Progress::silent()).await?;
        let same_set_up = prepared.layers(&ground) == state.scene.prepared.layers(&ground);
        let scene = Scene::new(&ground, prepared, &self.network.outside, true).await?;
        let base = state.views.first().filter(|_| same_set_up).cloned();

        // A pod has one copy of the project, which no service may still be using.
        let alone = service.filter(|_| base.is_some() && !self.plan.is_in_pod());
        self.services.stop_named(alone, GRACE).await?;
        // The earlier layers stay in the store for as long as a view has them mounted.
        let _earlier = std::mem::replace(&mut state.scene, Arc::new(scene));
        let warning;
        if let Some(base) = base {
            warning = state.project.carry_over(&state.scene).await?;
            self.adopt(base.derive(&state.scene.remount(state.project.destination())).await?, state);
            if state.views.len() > TRACKED_VIEWS {
                state.views.remove(1).release().await?;
            }
        } else {
            self.pin(state)?;
            // Commands end first, so that their last writes are carried over too.
            while let Some(view) = state.views.pop() {
                view.close(Duration::ZERO).await?;
            }
            warning = state.project.carry_over(&state.scene).await?;
            self.rebuild_views(state).await?;
        }
        // The log has it even if a service then fails to start.
        warning.iter().for_each(|warning| self.log.append_text("sandbox", warning));
        Ok(Restarted { services: self.start_services(state).await?, warning })
    }
}
