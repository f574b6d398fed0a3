//! The views and write layers that a stack's services and commands work in, and the [`App`] through which a
//! reset controls the services.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandtest_resource::Resource;
use sandtest_sandbox::View;
use sandtest_store::Key;
use tracing::{Instrument, debug_span};

use super::Engine;
use super::commands::CommandRunner;
use super::mount_plan::MountPlan;
use super::reset::App;
use crate::model::SANDBOX;
use crate::write_layers::WriteLayers;
use crate::{Fault, Reset, ResetOutcome, Result};

/// How long a service gets to exit cleanly when its files are going to be used again.
pub(super) const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Workspace {
    pub mount_plan: Arc<MountPlan>,
    /// The writes outside the project.
    pub root_writes: WriteLayers,
    /// The writes in the project.
    pub project_writes: WriteLayers,
    /// The base view, then those from restarts, in which a user's shell may still run. It is empty
    /// only after the base could not be built again.
    pub views: Vec<View>,
    /// The stamp of the project files that all services were started on, if it is known.
    pub project_stamp: Option<Key>,
}

impl Engine {
    pub async fn reset(&self, reset: Reset) -> Result<ResetOutcome> {
        let state = &mut *self.state.write().await;
        if state.resources.is_disturbed {
            self.end_faults_and_reset_clock().await?;
        }
        let mut app = self.app(&mut state.workspace);
        self.services.take_past_exits();
        let mut outcome = state.resources.reset(&mut app, &reset).instrument(debug_span!("reset")).await?;
        outcome.exits.extend(self.services.take_past_exits());
        Ok(outcome)
    }

    pub async fn snapshot(&self, name: String) -> Result<()> {
        self.state.write().await.resources.snapshot(&name).await
    }

    pub(super) fn app<'a>(&'a self, workspace: &'a mut Workspace) -> StackApp<'a> {
        StackApp { engine: self, workspace }
    }

    /// Ends every command, and builds the base view anew.
    pub(super) async fn rebuild_views(&self, workspace: &mut Workspace) -> Result<()> {
        workspace.close_views().await?;
        let spec = workspace
            .mount_plan
            .view(workspace.root_writes.destination(), workspace.project_writes.destination());
        self.use_view(self.sandbox.view(&spec).await?, workspace);
        workspace.root_writes.remove_earlier()?;
        workspace.project_writes.remove_earlier()
    }

    /// Makes `view` the one in which new commands run.
    pub(super) fn use_view(&self, view: View, workspace: &mut Workspace) {
        workspace.views.push(view.clone());
        *self.view.lock() = view;
    }

    /// Starts the services that are not running, and returns their names.
    pub(super) async fn start_services(&self, workspace: &Workspace) -> Result<Vec<String>> {
        let MountPlan { service_specs, prepared, .. } = &*workspace.mount_plan;
        let view = self.view();
        // A restart ends a kill as a `heal` step would.
        let services = &self.plan.config.services;
        self.faults.lock().retain(|name, fault| *fault != Fault::Kill || !services.contains_key(name));
        self.services
            .start_missing(service_specs.iter(), &view, prepared.hidden())
            .instrument(debug_span!("start services"))
            .await
    }

    /// Protects the store entries of a long-lived stack from `prune`, even while the stack is stopped.
    pub(super) fn pin(&self, workspace: &Workspace) -> Result<()> {
        let Some(state_dir) = &self.state_dir else { return Ok(()) };
        let MountPlan { resolved, prepared, .. } = &*workspace.mount_plan;
        resolved.store.unpin(&state_dir.dir)?;
        let mut entries = resolved.entries().chain(prepared.steps.iter().map(|step| &step.entry));
        Ok(entries.try_for_each(|entry| entry.pin(&state_dir.dir))?)
    }
}

impl Workspace {
    /// Ends every command.
    pub async fn close_views(&mut self) -> Result<()> {
        while let Some(view) = self.views.pop() {
            view.close(Duration::ZERO).await?;
        }
        Ok(())
    }
}

/// The real [`App`].
pub(super) struct StackApp<'a> {
    engine: &'a Engine,
    workspace: &'a mut Workspace,
}

#[async_trait]
impl App for StackApp<'_> {
    fn has_exits(&self) -> bool {
        !self.engine.services.exits().is_empty()
    }

    async fn stop(&mut self) -> Result<()> {
        // Exits are collected first. After the stop, a service that had crashed would look like one that was
        // stopped.
        self.engine.services.catch_up().await?;
        self.engine.services.stop_named(None, GRACE).await
    }

    async fn start(&mut self) -> Result<Vec<String>> {
        if self.workspace.views.is_empty() {
            self.engine.rebuild_views(self.workspace).await?;
        }
        self.engine.start_services(self.workspace).await
    }

    async fn seed(&mut self, resource: &mut dyn Resource) -> Result<()> {
        let view = self.engine.view();
        Ok(resource.seed(&CommandRunner::for_seed(&self.workspace.mount_plan, &view)).await?)
    }

    fn log(&self, line: &str) {
        self.engine.log.append_text(SANDBOX, line);
    }
}
