//! Resetting and ending a stack.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use sandtest_postgres::Reset as Attempt;
use sandtest_sandbox::View;
use sandtest_spec::config::Reset as Mode;
use sandtest_store::{Progress, Reuse};

use super::commands::{Commands, Kind};
use super::mount_plan::MountPlan;
use super::{Engine, State, exit_of_postgres};
use crate::setup::Prepared;
use crate::{POSTGRES, Reset, ResetOutcome, Result};

/// How long a service has to end by itself, when its files are going to be used again.
pub(super) const GRACE: Duration = Duration::from_secs(2);

impl Engine {
    pub async fn reset(&self, reset: Reset) -> Result<ResetOutcome> {
        let state = &mut *self.state.write().await;
        self.services.take_past_exits();
        let mut outcome = self.put_back(state, reset).await?;
        outcome.exits.extend(self.services.take_past_exits());
        Ok(outcome)
    }

    async fn put_back(&self, state: &mut State, reset: Reset) -> Result<ResetOutcome> {
        let Reset { mode, snapshot, verify } = reset;
        if let Some(name) = &snapshot {
            state.database()?.check_snapshot(name)?;
        }
        let mut outcome = ResetOutcome::default();
        let target = Target { snapshot: snapshot.as_deref(), verify };
        outcome.full_restore = match mode {
            _ if state.half_restored => Some("an earlier restore did not finish".into()),
            // The service may fail to start again, and only a full restore can then be taken back.
            _ if snapshot.is_some() && !self.services.exits().is_empty() => {
                Some("a service has ended".into())
            }
            Mode::Database => state.quick_reset(target).await?,
            Mode::None | Mode::Restart => state.postgres_exit().map(|exit| format!("Postgres {}", exit.how)),
        };
        if outcome.full_restore.is_none() && mode != Mode::Restart {
            outcome.restarted = self.start_services(state).await?;
            if outcome.restarted.is_empty() || mode == Mode::None {
                return Ok(outcome);
            }
            // What a service writes as it starts is in the baseline already.
            outcome.full_restore = state.quick_reset(target).await?;
            if outcome.full_restore.is_none() {
                return Ok(outcome);
            }
        }
        // A restore ends everything, after which nobody could tell what had died.
        self.services.catch_up().await?;
        match self.restore(state, mode == Mode::Restart, target.snapshot).await {
            Ok(restored) => Ok(ResetOutcome { full_restore: outcome.full_restore, ..restored }),
            Err(error) => self.roll_back(state).await.and(Err(error)),
        }
    }

    /// Brings back the data from before a restore that failed, if Postgres has kept it.
    async fn roll_back(&self, state: &mut State) -> Result<()> {
        let Some(postgres) = state.postgres.as_mut().filter(|postgres| postgres.can_roll_back()) else {
            return Ok(());
        };
        self.services.stop_named(None, GRACE).await?;
        postgres.roll_back().await?;
        // The restore's own error is the one to tell, and is likely to be this one again.
        if let Err(error) = self.start_services(state).await {
            self.log.append_text(
                POSTGRES,
                &format!("sandtest: the data is back, but not every service: {error}"),
            );
        }
        Ok(())
    }

    /// Repeats the start from a snapshot, or else from the migrated database, so that the services meet
    /// what they met the first time.
    async fn restore(
        &self,
        state: &mut State,
        files_too: bool,
        snapshot: Option<&str>,
    ) -> Result<ResetOutcome> {
        state.half_restored = true;
        self.services.stop_named(None, if files_too { Duration::ZERO } else { GRACE }).await?;
        if files_too {
            state.root.start_afresh();
            state.project.start_afresh();
        }
        if files_too || state.views.is_empty() {
            self.rebuild_views(state).await?;
        }
        let mut outcome = ResetOutcome::default();
        if let Some(postgres) = &mut state.postgres {
            outcome.exits.extend(postgres.restore(snapshot).await?.map(exit_of_postgres));
            outcome.database_restarted = true;
        }
        outcome.restarted = self.start_services(state).await?;
        self.seed(state, true).await?;
        state.half_restored = false;
        Ok(outcome)
    }

    /// Repeats the start on the project's current files, unless they call for another set-up or database.
    pub async fn refresh(&self, progress: &Progress) -> Result<bool> {
        let state = &mut *self.state.write().await;
        let resolved = state.mount_plan.resolved.clone();
        let prepared = Prepared::new(&resolved, Reuse::IfPresent, progress).await?;
        if prepared.layers(&resolved) != state.mount_plan.prepared.layers(&resolved) {
            return Ok(false);
        }
        let mount_plan = Arc::new(MountPlan::new(&resolved, prepared, &self.network.egress, true).await?);
        let commands = Commands { mount_plan: &mount_plan, kind: Kind::Migration(&self.sandbox) };
        if let Some(postgres) = &state.postgres
            && !postgres.is_current(&commands).await?
        {
            return Ok(false);
        }
        state.mount_plan = mount_plan;
        let _restarting =
            (!self.info.services.is_empty()).then(|| progress.spinner("Restarting the services"));
        // The new code may write other rows as it starts, so the baseline is taken again too.
        self.restore(state, true, None).await.map(|_| true)
    }

    /// Ends every command, and builds the view anew.
    pub(super) async fn rebuild_views(&self, state: &mut State) -> Result<()> {
        while let Some(view) = state.views.pop() {
            view.close(Duration::ZERO).await?;
        }
        let spec = state.mount_plan.view(state.root.destination(), state.project.destination());
        self.adopt(self.sandbox.view(&spec).await?, state);
        state.root.remove_earlier().and(state.project.remove_earlier())
    }

    pub(super) fn adopt(&self, view: View, state: &mut State) {
        state.views.push(view.clone());
        *self.view.lock() = view;
    }

    pub(super) async fn start_services(&self, state: &State) -> Result<Vec<String>> {
        self.services
            .start_missing(&state.mount_plan.recipes, &self.view(), state.mount_plan.prepared.hidden())
            .await
    }

    pub(super) async fn seed(&self, state: &mut State, take_baseline: bool) -> Result<()> {
        let Some(postgres) = &mut state.postgres else { return Ok(()) };
        postgres.seed(&Commands { mount_plan: &state.mount_plan, kind: Kind::Seed(&self.view()) }).await?;
        if take_baseline {
            postgres.take_baseline().await?;
        }
        Ok(())
    }

    /// Keeps `prune` from what a long-lived stack needs, also while it is stopped.
    pub(super) fn pin(&self, state: &State) -> Result<()> {
        let (Some(state_dir), MountPlan { resolved, prepared, .. }) = (&self.state_dir, &*state.mount_plan)
        else {
            return Ok(());
        };
        resolved.store.unpin(&state_dir.dir)?;
        let mut entries = resolved.entries().chain(prepared.steps.iter().map(|step| &step.entry));
        Ok(entries.try_for_each(|entry| entry.pin(&state_dir.dir))?)
    }

    /// Lets the services and commands end by themselves, and shuts Postgres down cleanly.
    pub async fn wind_down(&self) -> Result<()> {
        let state = &mut *self.state.write().await;
        let commands = try_join_all(state.views.iter().map(async |view| Ok(view.close(GRACE).await?)));
        tokio::try_join!(self.services.stop_named(None, GRACE), commands)?;
        match state.postgres.take() {
            Some(postgres) => Ok(postgres.stop().await?),
            None => Ok(()),
        }
    }

    /// Kills whatever still runs.
    pub async fn close(&self) {
        self.tasks.lock().abort_all();
        self.sandbox.close().await;
    }
}

/// What the database is to be put back to.
#[derive(Clone, Copy)]
struct Target<'a> {
    snapshot: Option<&'a str>,
    verify: bool,
}

impl State {
    /// Returns why the quick way will not do, if it will not.
    async fn quick_reset(&mut self, target: Target<'_>) -> Result<Option<String>> {
        let Some(postgres) = &mut self.postgres else { return Ok(None) };
        Ok(match postgres.reset(target.snapshot, target.verify).await? {
            Attempt::Done => None,
            Attempt::NeedsRestore(reason) => Some(reason),
        })
    }
}
