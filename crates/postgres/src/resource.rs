//! Postgres as a stack's resource.

use std::path::Path;

use async_trait::async_trait;
use sandtest_resource::trace::{Mark, Tally, Trace, Uncounted};
use sandtest_resource::{
    Commands, Context, Ended, Factory, FirstExpiry, Options, QuickReset, Resource, Result, SavedResource,
    Sources,
};
use sandtest_sandbox::{Mount, MountSource, Sandbox};
use sandtest_spec::config::{self, SqlSource};
use sandtest_spec::{Config, Diagnostic, Diagnostics};
use sandtest_store::{Entry, Key};

use crate::{Definition, Error, Postgres, SOCKET_FOLDER, SOCKET_SHARE, definition};

const NEVER_CONNECTED: &str = "the app never connected to this stack's Postgres, so it may be using SQLite or \
    another database; give it `${DATABASE_URL}` under the name that it reads";

/// The factory of `[postgres]`, if the configuration has that table.
pub async fn factory(context: Context<'_>) -> Result<Option<Box<dyn Factory>>> {
    let Context { config, root, capabilities, store, progress } = context;
    let Some(postgres) = &config.postgres else { return Ok(None) };
    let definition = if capabilities.is_local {
        Definition::new(postgres, &config.dir, root, store, progress).await
    } else {
        Definition::portable(postgres, &config.dir, root, store, progress).await
    };
    Ok(Some(Box::new(definition.map_err(|error| locate(error, config))?)))
}

/// Finds the faults that [`factory`] would, without downloading anything. It blocks.
pub fn check(config: &Config, root: &Path) -> Result<()> {
    let Some(postgres) = &config.postgres else { return Ok(()) };
    definition::check(postgres, &config.dir, root).map_err(|error| locate(error, config))
}

/// Adds the position in `sandtest.toml` to a fault in one of the keys of `[postgres]`.
fn locate(error: Error, config: &Config) -> sandtest_resource::Error {
    let (Error::Unusable { place, problem, help }, Some(postgres)) = (&error, &config.postgres) else {
        return error.into();
    };
    let item = |list: &str, sources: &[SqlSource]| {
        let is_it = |source: &SqlSource| matches!(source, SqlSource::Files(path) if Path::new(path) == Path::new(place));
        sources.iter().position(is_it).map(|index| format!("postgres.{list}.{index}"))
    };
    let key = if place.starts_with("postgres.") {
        Some(place.clone())
    } else {
        item("migrations", &postgres.migrations).or_else(|| item("seed", postgres.seed.as_deref()?))
    };
    let Some(key) = key else { return error.into() };
    Diagnostics::from(Diagnostic::new(format!("{place}: {problem}"), config.locate(&key)).help(help)).into()
}

#[async_trait]
impl Factory for Definition {
    fn name(&self) -> &'static str {
        config::Postgres::NAME
    }

    fn programs(&self) -> &Path {
        &self.build.bin
    }

    fn package(&self) -> Option<&Entry> {
        self.build.prefix.as_ref()
    }

    fn build_key(&self) -> Key {
        self.build.key
    }

    fn socket_folder(&self) -> Option<Mount> {
        Some(Mount::new(SOCKET_FOLDER, MountSource::Shared(SOCKET_SHARE.to_owned())))
    }

    async fn start(
        &self,
        sandbox: &Sandbox,
        commands: &dyn Commands,
        options: Options,
    ) -> Result<Box<dyn Resource>> {
        Ok(Box::new(Self::start(self, sandbox, commands, options).await?))
    }

    async fn start_scratch(&self, sandbox: &Sandbox) -> Result<Box<dyn Resource>> {
        Ok(Box::new(Self::start_scratch(self, sandbox).await?))
    }
}

#[async_trait]
impl Resource for Postgres {
    fn name(&self) -> &'static str {
        config::Postgres::NAME
    }

    fn ended(&self) -> Option<Ended> {
        self.exited()
    }

    async fn catch_up(&self) -> Result<Option<Mark>> {
        Ok(self.mark().await?)
    }

    async fn await_crash(&self) -> Result<()> {
        Ok(self.death().await.map(drop)?)
    }

    async fn warm_up(&self) {
        Self::warm_up(self).await;
    }

    async fn seed_came_too_early(&self) -> Result<bool> {
        Ok(Self::seed_came_too_early(self).await?)
    }

    async fn seed(&mut self, commands: &dyn Commands) -> Result<()> {
        Ok(Self::seed(self, commands).await?)
    }

    async fn take_baseline(&mut self) -> Result<()> {
        Ok(Self::take_baseline(self).await?)
    }

    async fn reset(&mut self, snapshot: Option<&str>, verify: bool) -> Result<QuickReset> {
        Ok(Self::reset(self, snapshot, verify).await?)
    }

    async fn restore(&mut self, snapshot: Option<&str>) -> Result<Option<Ended>> {
        Ok(Self::restore(self, snapshot).await?)
    }

    fn can_roll_back(&self) -> bool {
        Self::can_roll_back(self)
    }

    async fn roll_back(&mut self) -> Result<()> {
        Ok(Self::roll_back(self).await?)
    }

    async fn snapshot(&mut self, name: &str) -> Result<()> {
        Ok(Self::snapshot(self, name).await?)
    }

    fn snapshots(&self) -> Vec<String> {
        self.snapshot_names()
    }

    async fn is_busy(&self) -> Result<bool> {
        Ok(Self::is_busy(self).await?)
    }

    async fn is_unchanged(&self) -> bool {
        Self::is_unchanged(self).await
    }

    fn sources(&self) -> Result<Option<Sources>> {
        Ok(Some(Self::sources(self)?))
    }

    async fn sources_on_disk(&self, commands: &dyn Commands) -> Result<Option<Sources>> {
        Ok(Some(Self::sources_on_disk(self, commands).await?))
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        self.sync_log().await?;
        Ok(if self.app_connected() { Vec::new() } else { vec![NEVER_CONNECTED.into()] })
    }

    fn is_traced(&self) -> bool {
        Self::is_traced(self)
    }

    fn may_have_run_since(&self, mark: &Mark) -> bool {
        Self::may_have_run_since(self, mark)
    }

    async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        Ok(Self::tally(self).await?)
    }

    async fn trace(&self, start: &Mark) -> Result<Trace> {
        Ok(Self::trace(self, start).await?)
    }

    async fn first_expiry(&self) -> Result<FirstExpiry> {
        Ok(Self::first_expiry(self).await?)
    }

    async fn prepare_to_save(&mut self) {
        self.close_connections();
    }

    fn save(&self) -> Option<Box<dyn SavedResource>> {
        Some(self.save_with_processes())
    }

    async fn stop(self: Box<Self>) -> Result<()> {
        Ok(Self::stop(*self).await?)
    }
}
