//! The commands in `migrations` and `seed`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use sandtest_postgres::CommandError;
use sandtest_sandbox::{Command, Derive, Sandbox, View};
use sandtest_spec::config::SetupStep;
use sandtest_store::Key;
use serde_json::Value;

use super::mount_plan::MountPlan;
use crate::resolved::logged;
use crate::setup::dependencies::{Dependencies, Run, observed_folders};
use crate::setup::inputs::settings_key;
use crate::setup::title;
use crate::task::Outcome;
use crate::wait::blocking;
use crate::{Error, Result, task};

/// Runs commands for Postgres.
pub(super) struct Commands<'a> {
    pub mount_plan: &'a Arc<MountPlan>,
    pub kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    /// Each gets a view of its own, so that nothing but the database depends on whether it ran.
    Migration(&'a Sandbox),
    /// They run beside the services, every time.
    Seed(&'a View),
}

impl Commands<'_> {
    async fn run_to_end(&self, step: &SetupStep, observe: Vec<PathBuf>) -> Result<Outcome> {
        let MountPlan { resolved, prepared, variables, .. } = &**self.mount_plan;
        let command = logged(step.run.argv(), resolved.environment(variables, &step.env)?, &step.cwd);
        let (kind, view) = match self.kind {
            Kind::Migration(sandbox) => ("migration", sandbox.view(&self.mount_plan.migration_view()).await?),
            Kind::Seed(view) => ("seed", view.derive(&Derive::default()).await?),
        };
        let outcome = task::run(&view, Command { observe, ..command }, step.timeout).await?;
        view.close(Duration::ZERO).await?;
        let Some(failure) = outcome.failure else { return Ok(outcome) };
        let what = format!("{kind} command `{}`", title(step));
        Err(Error::StepFailed { what, failure, tail: outcome.tail, hidden: prepared.hidden().to_vec() })
    }
}

fn key(MountPlan { resolved, prepared, .. }: &MountPlan, step: &SetupStep) -> Result<Key> {
    let settings = settings_key(step, &resolved.environment(&resolved.secret_names(), &step.env)?);
    Ok(Key::builder("migration command").add_key(prepared.key(resolved)).add_key(settings).finish())
}

impl sandtest_postgres::Commands for Commands<'_> {
    fn key<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<Key, CommandError>> {
        let (mount_plan, step) = (self.mount_plan.clone(), command.clone());
        Box::pin(async { Ok(blocking(move || key(&mount_plan, &step)).await?) })
    }

    fn run<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<(), CommandError>> {
        Box::pin(async { Ok(self.run_to_end(command, Vec::new()).await.map(drop)?) })
    }

    fn run_observed<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<Value, CommandError>> {
        Box::pin(async {
            let Some(project) = self.mount_plan.prepared.project.clone() else {
                return self.run(command).await.map(|()| Value::Null);
            };
            let started = SystemTime::now();
            let reads = self.run_to_end(command, observed_folders(&project)).await?.reads().await?;
            let (run, step) = (Run { started, reads, shadows: Vec::new() }, command.clone());
            let resolved = self.mount_plan.resolved.clone();
            Ok(serde_json::to_value(
                blocking(move || Dependencies::record(run, &step, &project, &resolved)).await?,
            )?)
        })
    }

    fn change<'a>(
        &'a self,
        command: &'a SetupStep,
        read: Value,
    ) -> BoxFuture<'a, Result<Option<String>, CommandError>> {
        Box::pin(async {
            let Some(project) = self.mount_plan.prepared.project.clone() else { return Ok(None) };
            let read: Dependencies = serde_json::from_value(read)?;
            let (resolved, step) = (self.mount_plan.resolved.clone(), command.clone());
            let change = blocking(move || read.change(&step, &project, &resolved)).await?;
            Ok(change.map(|change| format!("Migration command `{}` runs again: {change}", title(command))))
        })
    }
}
