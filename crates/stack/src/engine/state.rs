//! Mounting the project and starting the resources, for a stack that is starting.

use std::sync::Arc;

use futures_util::future::try_join_all;
use sandtest_resource::NoCommands;
use tracing::{Instrument, debug_span};

use super::State;
use super::commands::CommandRunner;
use super::mount_plan::MountPlan;
use super::preload::Preload;
use super::resources::{ResourceStarter, Resources};
use super::workspace::Workspace;
use crate::Result;
use crate::network::Network;
use crate::resolved::Resolved;
use crate::setup::PreparedProject;
use crate::write_layers::WriteLayers;

impl State {
    /// Builds the base view and starts the resources, concurrently unless a migration command needs the view.
    pub async fn new(
        resolved: &Arc<Resolved>,
        workspace: impl Future<Output = Result<Workspace>>,
        starter: &ResourceStarter<'_>,
    ) -> Result<Self> {
        let (with_commands, others): (Vec<_>, Vec<_>) = resolved
            .factories
            .iter()
            .map(AsRef::as_ref)
            .partition(|&factory| resolved.has_migration_commands(factory));
        let others = try_join_all(others.into_iter().map(|factory| starter.start(factory, &NoCommands)));
        let mut resources = Resources::default();
        if with_commands.is_empty() {
            let (workspace, list) = tokio::try_join!(workspace, others)?;
            return Ok(Self { workspace, resources: Resources { list, ..resources } });
        }
        // A migration command needs the project's view. It also gets scratch servers on the other resources'
        // ports, so those resources start last.
        let workspace = workspace.await?;
        for factory in with_commands {
            let sandbox = starter.build_sandbox.unwrap_or(starter.sandbox);
            let commands = CommandRunner {
                resource: Some(factory.name()),
                ..CommandRunner::for_migrations(&workspace.mount_plan, sandbox)
            };
            resources.list.push(starter.start(factory, &commands).await?);
        }
        resources.list.extend(others.await?);
        // The seeds run in this order, whichever resource started first.
        resources
            .list
            .sort_by_key(|it| resolved.factories.iter().position(|factory| factory.name() == it.name()));
        Ok(Self { workspace, resources })
    }
}

impl Workspace {
    pub async fn new(
        resolved: &Arc<Resolved>,
        prepared: PreparedProject,
        preload: Option<&Preload>,
        network: &Network,
        starter: &ResourceStarter<'_>,
    ) -> Result<Self> {
        let (project_stamp, needs_trust) =
            (prepared.stamp(), starter.state_dir.is_some() || resolved.plan.may_stub());
        let (root_writes, mut project_writes) =
            (WriteLayers::root(starter.persistent_dir())?, WriteLayers::project(starter.persistent_dir())?);
        let mount_plan = match preload {
            Some(preload) => preload.mount_plan.clone(),
            None => Arc::new(MountPlan::new(resolved, prepared, &network.egress, needs_trust).await?),
        };
        project_writes.resume_over(&mount_plan).await?;
        let spec = mount_plan.view(root_writes.destination(), project_writes.destination());
        let base = match preload.and_then(|preload| preload.restored.as_ref()) {
            Some(restored) => restored.base.clone(),
            None => starter.sandbox.view(&spec).instrument(debug_span!("mount the project")).await?,
        };
        // A pod takes no request until its first view has created it.
        network.add_names(starter.sandbox).await?;
        network.intercept_ollama(starter.plan, starter.sandbox).await?;
        Ok(Self { mount_plan, root_writes, project_writes, views: vec![base], project_stamp })
    }
}
