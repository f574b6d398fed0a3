//! The commands in `migrations` and `seed`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sandtest_postgres::CommandError;
use sandtest_sandbox::{Derive, Sandbox, View};
use sandtest_spec::config::SetupStep;
use sandtest_store::Key;

use super::scene::Scene;
use crate::ground::logged;
use crate::setup::inputs::{Inputs, step_key};
use crate::setup::title;
use crate::wait::blocking;
use crate::{Error, Result, task};

/// Runs commands for Postgres.
pub(super) struct Commands<'a> {
    pub scene: &'a Arc<Scene>,
    pub kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    /// Each gets a view of its own, so that nothing but the database depends on whether it ran.
    Migration(&'a Sandbox),
    /// They run beside the services, every time.
    Seed(&'a View),
}

impl Commands<'_> {
    async fn run_to_end(&self, step: &SetupStep) -> Result<()> {
        let Scene { ground, prepared, variables, .. } = &**self.scene;
        let command = logged(step.run.argv(), ground.environment(variables, &step.env)?, &step.cwd);
        let (kind, view) = match self.kind {
            Kind::Migration(sandbox) => ("migration", sandbox.view(&self.scene.migration_view()).await?),
            Kind::Seed(view) => ("seed", view.derive(&Derive::default()).await?),
        };
        let outcome = task::run(&view, command, step.timeout).await?;
        view.close(Duration::ZERO).await?;
        let Some(failure) = outcome.failure else { return Ok(()) };
        let what = format!("{kind} command `{}`", title(step));
        Err(Error::StepFailed { what, failure, tail: outcome.tail, hidden: prepared.hidden().to_vec() })
    }
}

fn key(Scene { ground, prepared, .. }: &Scene, step: &SetupStep) -> Result<Key> {
    let inputs = match &prepared.project {
        Some(project) => Inputs::declared(step, project, ground.config())?.digest(project, &ground.store)?,
        None => Key::builder("no project").finish(),
    };
    Ok(step_key(prepared.key(ground), step, &ground.environment(&ground.secret_names(), &step.env)?, inputs))
}

impl sandtest_postgres::Commands for Commands<'_> {
    fn key<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<Key, CommandError>> {
        let (scene, step) = (self.scene.clone(), command.clone());
        Box::pin(async { Ok(blocking(move || key(&scene, &step)).await?) })
    }

    fn run<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<(), CommandError>> {
        Box::pin(async { Ok(self.run_to_end(command).await?) })
    }
}
