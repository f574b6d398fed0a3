//! The commands in `migrations` and `seed`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use sandtest_resource::{CommandError, Dependencies};
use sandtest_sandbox::{Command, Derive, Sandbox, View};
use sandtest_spec::config::SetupStep;
use sandtest_store::Key;

use super::mount_plan::MountPlan;
use crate::project::Project;
use crate::resolved::logged_command;
use crate::setup::dependencies::{self, ObservedRun, observed_folders};
use crate::setup::inputs::settings_key;
use crate::setup::title;
use crate::task::Outcome;
use crate::wait::blocking;
use crate::{Error, Result, task};

/// Runs commands for a resource.
pub(super) struct CommandRunner<'a> {
    pub mount_plan: &'a Arc<MountPlan>,
    /// The files that a command's reads are compared with.
    pub project: Option<Arc<Project>>,
    /// The resource whose commands it runs, unless it only compares their keys.
    pub resource: Option<&'static str>,
    pub kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    /// Each migration command gets its own view, so that it changes nothing but the resource's data. It does
    /// not run at all when that data is cached.
    Migration(&'a Sandbox),
    /// Seed commands run in a view that is derived from the services' view.
    Seed(&'a View),
}

impl<'a> CommandRunner<'a> {
    pub fn for_migrations(mount_plan: &'a Arc<MountPlan>, sandbox: &'a Sandbox) -> Self {
        Self {
            mount_plan,
            project: mount_plan.prepared.project.clone(),
            resource: None,
            kind: Kind::Migration(sandbox),
        }
    }

    pub fn for_seed(mount_plan: &'a Arc<MountPlan>, view: &'a View) -> Self {
        Self { mount_plan, project: None, resource: None, kind: Kind::Seed(view) }
    }

    async fn run_to_end(&self, step: &SetupStep, observe: Vec<PathBuf>) -> Result<Outcome> {
        let MountPlan { resolved, prepared, variables, .. } = &**self.mount_plan;
        let command = logged_command(step.run.argv(), resolved.environment(variables, &step.env)?, &step.cwd);
        let (kind, view, scratch) = match self.kind {
            Kind::Migration(sandbox) => {
                let view = sandbox.view(&self.mount_plan.migration_view()).await?;
                // The other resources are scratch servers, because a migration's writes to them would be
                // missing whenever its result is cached.
                let others =
                    resolved.factories.iter().filter(|factory| Some(factory.name()) != self.resource);
                ("migration", view, try_join_all(others.map(|factory| factory.start_scratch(sandbox))).await?)
            }
            Kind::Seed(view) => ("seed", view.derive(&Derive::default()).await?, Vec::new()),
        };
        let outcome = task::run(&view, Command { observe, ..command }, step.timeout).await?;
        view.close(Duration::ZERO).await?;
        try_join_all(scratch.into_iter().map(|resource| resource.stop())).await?;
        let Some(failure) = outcome.failure else { return Ok(outcome) };
        let (what, hidden) = (format!("{kind} command `{}`", title(step)), prepared.hidden().to_vec());
        Err(Error::StepFailed { what, failure, tail: outcome.tail, hidden, met_private_address: false })
    }
}

fn key(MountPlan { resolved, prepared, .. }: &MountPlan, step: &SetupStep) -> Result<Key> {
    let settings = settings_key(step, &resolved.environment(&resolved.blank_secrets(), &step.env)?);
    Ok(Key::builder("migration command").add_key(prepared.key(resolved)).add_key(settings).finish())
}

#[async_trait]
impl sandtest_resource::Commands for CommandRunner<'_> {
    async fn key(&self, command: &SetupStep) -> Result<Key, CommandError> {
        let (mount_plan, step) = (self.mount_plan.clone(), command.clone());
        Ok(blocking(move || key(&mount_plan, &step)).await?)
    }

    async fn run(&self, command: &SetupStep) -> Result<(), CommandError> {
        Ok(self.run_to_end(command, Vec::new()).await.map(drop)?)
    }

    async fn run_observed(&self, command: &SetupStep) -> Result<Option<Dependencies>, CommandError> {
        let Some(project) = self.project.clone() else {
            self.run(command).await?;
            return Ok(None);
        };
        let started = SystemTime::now();
        let reads = self.run_to_end(command, observed_folders(&project)).await?.reads().await?;
        let (run, step) = (ObservedRun { started, reads, shadows: Vec::new() }, command.clone());
        let resolved = self.mount_plan.resolved.clone();
        Ok(Some(blocking(move || dependencies::record(run, &step, &project, &resolved)).await?))
    }

    async fn change(&self, command: &SetupStep, read: Dependencies) -> Result<Option<String>, CommandError> {
        let Some(project) = self.project.clone() else { return Ok(None) };
        let (resolved, step) = (self.mount_plan.resolved.clone(), command.clone());
        let change = blocking(move || dependencies::change(&read, &step, &project, &resolved)).await?;
        Ok(change.map(|change| format!("Migration command `{}` runs again: {change}", title(command))))
    }
}
