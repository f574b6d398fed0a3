//! A running server, as a stack's resource.

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use sandtest_relay::Relay;
use sandtest_resource::trace::{Mark, Tally, Trace, Uncounted};
use sandtest_resource::{Commands, Ended, QuickReset, Resource, Result, SavedResource, Sources};
use sandtest_store::Key;

use crate::cache;
use crate::running::{Launcher, Running};
use crate::saved::SavedServer;

#[async_trait]
impl Resource for Running {
    fn name(&self) -> &'static str {
        self.launcher.installation.kind.name
    }

    fn ended(&self) -> Option<Ended> {
        Self::ended(self)
    }

    async fn catch_up(&self) -> Result<Option<Mark>> {
        let Launcher { tracing, sandbox, .. } = &self.launcher;
        if let Some(sql) = &tracing.sql {
            let (read, mark) = tokio::join!(self.read_output(), sql.mark(sandbox));
            return read.map(|()| mark);
        }
        self.read_output().await?;
        Ok(tracing.is_on.then(|| tracing.operations.mark()))
    }

    async fn read_output(&self) -> Result<()> {
        let server = OptionFuture::from(self.run.as_ref().map(|run| run.server.catch_up()));
        let relay = OptionFuture::from(self.launcher.tracing.relay.as_ref().map(Relay::catch_up));
        let (server, relay) = tokio::join!(server, relay);
        Ok(server.into_iter().chain(relay).collect::<Result<(), _>>()?)
    }

    async fn seed(&mut self, commands: &dyn Commands) -> Result<()> {
        Ok(Self::seed(self, commands).await?)
    }

    async fn take_baseline(&mut self) -> Result<()> {
        Ok(self.record_data().await?)
    }

    async fn reset(&mut self, _: Option<&str>, _: bool) -> Result<QuickReset> {
        let title = self.launcher.installation.kind.title;
        Ok(QuickReset::NeedsRestore(format!("{title} is reset by starting it again")))
    }

    async fn restore(&mut self, snapshot: Option<&str>) -> Result<Option<Ended>> {
        let folder = snapshot
            .zip(self.launcher.kept.as_ref())
            .and_then(|(name, kept)| kept.record.snapshots.get(name).copied());
        self.read_output().await?;
        let ended = Self::ended(self);
        self.end_run().await?;
        self.launcher.revive_relay().await?;
        self.start_on(folder).await?;
        Ok(ended)
    }

    fn can_roll_back(&self) -> bool {
        let has_data = self.launcher.kept.as_ref().is_some_and(|kept| kept.record.data.is_some());
        has_data && (self.run.is_none() || self.unrecorded.is_some())
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.end_run().await?;
        Ok(self.resume().await?)
    }

    async fn snapshot(&mut self, name: &str) -> Result<()> {
        Ok(Self::snapshot(self, name).await?)
    }

    fn snapshots(&self) -> Vec<String> {
        self.launcher.kept.iter().flat_map(|kept| kept.record.snapshots.keys()).cloned().collect()
    }

    async fn is_busy(&self) -> Result<bool> {
        let Launcher { installation, sandbox, .. } = &self.launcher;
        Ok(Self::ended(self).is_none() && installation.driver.is_busy(sandbox).await?)
    }

    fn sources(&self) -> Result<Option<Sources>> {
        let Launcher { installation, migrated, .. } = &self.launcher;
        Ok(Some(Sources { migrations: migrated.origin.key, seed: installation.steps.seed_key() }))
    }

    async fn sources_on_disk(&self, commands: &dyn Commands) -> Result<Option<Sources>> {
        let Launcher { installation, migrated, kept, .. } = &self.launcher;
        let outdated = Key::builder("outdated").finish();
        // The next start reports what is wrong with the files.
        let Ok(steps) = installation.read_again().await else {
            return Ok(Some(Sources { migrations: outdated, seed: outdated }));
        };
        // The data of a long-lived stack is expected to age.
        let is_outdated = (kept.is_none() && migrated.has_expired())
            || migrated.origin.change(&steps.migrations, commands).await?.is_some();
        let migrations = if is_outdated {
            outdated
        } else {
            cache::key(installation, &steps.migrations, commands).await?
        };
        Ok(Some(Sources { migrations, seed: steps.seed_key() }))
    }

    fn is_traced(&self) -> bool {
        let tracing = &self.launcher.tracing;
        // A server that has ended can no longer be asked for its statements.
        tracing.is_on && (tracing.sql.is_none() || Self::ended(self).is_none())
    }

    fn may_have_run_since(&self, mark: &Mark) -> bool {
        let tracing = &self.launcher.tracing;
        tracing.sql.is_some() || tracing.operations.mark().position != mark.position
    }

    async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        match &self.launcher.tracing.sql {
            Some(sql) => Ok(sql.tally(&self.launcher.sandbox).await),
            None => Ok(Ok(Tally::default())),
        }
    }

    async fn trace(&self, start: &Mark) -> Result<Trace> {
        let Launcher { installation, sandbox, tracing, .. } = &self.launcher;
        match &tracing.sql {
            Some(sql) => Ok(sql.trace(sandbox, start).await),
            None => Ok(tracing.operations.trace(installation.kind.title, start)),
        }
    }

    async fn prepare_to_save(&mut self) {
        if let Some(sql) = &self.launcher.tracing.sql {
            sql.disconnect().await;
        }
    }

    fn save(&self) -> Option<Box<dyn SavedResource>> {
        Some(Box::new(SavedServer::of(self)?))
    }

    async fn stop(mut self: Box<Self>) -> Result<()> {
        self.end_run().await?;
        if let Some(relay) = &self.launcher.tracing.relay {
            relay.stop().await?;
        }
        Ok(())
    }
}
