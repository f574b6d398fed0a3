//! A running Valkey, as a stack's resource.

mod processes;

use std::time::Duration;

use async_trait::async_trait;
use sandtest_relay::{Protocol, Relay};
use sandtest_resource::trace::{Mark, Trace};
use sandtest_resource::{
    Ended, FirstExpiry, Operations, Options, QuickReset, Resource, Result, SavedResource, ServerProcess,
};
use sandtest_sandbox::{Sandbox, Signal};
use sandtest_spec::config;
use sandtest_store::Scratch;

use self::processes::SavedValkey;
use crate::Installation;
use crate::dump::Dump;
use crate::error::{self, Error};
use crate::saved::Saved;
use crate::server::{Changes, Launcher, Settings};

pub(crate) struct Valkey {
    launcher: Launcher,
    server: ServerProcess,
    relay: Option<Relay>,
    operations: Operations,
    /// Only a long-lived stack saves anything.
    saved: Option<Saved>,
    /// Holds `saved` where the stack keeps no files.
    _scratch: Option<Scratch>,
    no_quick_reset: bool,
    /// The data that a reset goes back to.
    baseline: Option<Dump>,
    /// The server as it was when the services had last started on it.
    at_start: Option<(Settings, Changes)>,
    restoring: Option<Restoring>,
}

/// A restore that has begun. [`Resource::take_baseline`] ends it.
struct Restoring {
    /// What to go back to if it fails.
    previous: Option<Dump>,
    /// The snapshot being restored, or `None` for empty data.
    snapshot: Option<Dump>,
}

impl Valkey {
    pub async fn start(
        installation: &Installation,
        sandbox: &Sandbox,
        options: Options,
    ) -> error::Result<Self> {
        let Options { keep_in, log, no_quick_reset, snapshots, trace, .. } = options;
        let scratch = if snapshots && keep_in.is_none() { Some(installation.store.scratch()?) } else { None };
        let saved =
            keep_in.as_deref().or(scratch.as_ref().map(Scratch::path)).map(Saved::open).transpose()?;
        let baseline = match &saved {
            Some(saved) => saved.baseline()?,
            None => None,
        };
        let data_folder = if keep_in.is_some() { saved.as_ref().map(Saved::data_folder) } else { None };
        let is_unfinished = data_folder.is_some() && baseline.is_none();
        let (operations, is_traced) = (Operations::default(), trace && installation.is_traced);
        let port = if is_traced { Protocol::Valkey.server_port() } else { config::Valkey::PORT };
        let relay = async {
            let start = || Relay::start(sandbox, installation.capabilities, Protocol::Valkey, &operations);
            Ok(if is_traced { Some(start().await?) } else { None })
        };
        let (launcher, relay) =
            tokio::try_join!(Launcher::new(installation, sandbox, port, data_folder, log), relay)?;
        let server = launcher.launch().await?;
        if is_unfinished {
            // An earlier start may have failed after its services had written.
            Dump::default().load(&mut launcher.connect().await?).await?;
        }
        Ok(Self {
            launcher,
            server,
            relay,
            operations,
            saved,
            _scratch: scratch,
            no_quick_reset,
            baseline,
            at_start: None,
            restoring: None,
        })
    }

    fn find_snapshot(&self, name: Option<&str>) -> error::Result<Option<Dump>> {
        name.zip(self.saved.as_ref()).map(|(name, saved)| saved.snapshot(name)).transpose()
    }

    /// Starts a new server, which has the first one's settings again.
    async fn relaunch(&mut self) -> error::Result<()> {
        self.server.stop(Signal::KILL).await?;
        self.at_start = None;
        if let Some(relay) = &mut self.relay {
            relay.revive().await?;
        }
        self.server = self.launcher.launch().await?;
        Ok(())
    }

    async fn dump(&self) -> error::Result<Dump> {
        Dump::take(&mut self.launcher.connect().await?).await
    }

    async fn load(&self, dump: &Dump) -> error::Result<()> {
        dump.load(&mut self.launcher.connect().await?).await
    }

    async fn observe(&self) -> error::Result<(Settings, Changes)> {
        let connection = &mut self.launcher.connect().await?;
        Ok((Settings::read(connection).await?, Changes::read(connection).await?))
    }

    /// Why loading a dump would not put the server back, if it would not.
    async fn why_reset_is_unsafe(&self) -> Option<String> {
        match (self.observe().await, &self.at_start, self.ended()) {
            (_, _, Some(ended)) => Some(format!("Valkey {}", ended.exit)),
            (Err(error), ..) => Some(error.to_string()),
            (Ok((now, _)), Some((then, _)), _) if now == *then => None,
            (Ok(_), ..) => Some("Valkey's settings or users have changed".into()),
        }
    }
}

#[async_trait]
impl Resource for Valkey {
    fn name(&self) -> &'static str {
        config::Valkey::NAME
    }

    fn ended(&self) -> Option<Ended> {
        self.server.ended().or_else(|| self.relay.as_ref()?.ended())
    }

    async fn catch_up(&self) -> Result<Option<Mark>> {
        let Some(relay) = &self.relay else { return Ok(self.server.catch_up().await.map(|()| None)?) };
        tokio::try_join!(self.server.catch_up(), relay.catch_up())?;
        Ok(Some(self.operations.mark()))
    }

    fn is_traced(&self) -> bool {
        self.relay.is_some()
    }

    fn may_have_run_since(&self, mark: &Mark) -> bool {
        self.operations.mark().position != mark.position
    }

    async fn trace(&self, start: &Mark) -> Result<Trace> {
        Ok(self.operations.trace(config::Valkey::TITLE, start))
    }

    async fn take_baseline(&mut self) -> Result<()> {
        match &self.restoring {
            // This undoes what the services wrote as they started.
            Some(Restoring { snapshot: Some(snapshot), .. }) => self.load(snapshot).await?,
            None if self.baseline.is_some() => {}
            _ if self.no_quick_reset && self.saved.is_none() => {}
            _ => {
                let baseline = match self.dump().await {
                    // Each reset is a restore then, as below, so the baseline only marks the start as finished.
                    Err(Error::Client(error)) if error.code() == Some("NOAUTH") => Dump::default(),
                    baseline => baseline?,
                };
                if let Some(saved) = &self.saved {
                    saved.save_baseline(&baseline)?;
                }
                self.baseline = Some(baseline);
            }
        }
        // A service that has set a password leaves no way to observe the server, so each reset is a restore.
        self.at_start = self.observe().await.ok();
        self.restoring = None;
        Ok(())
    }

    async fn reset(&mut self, snapshot: Option<&str>, verify: bool) -> Result<QuickReset> {
        let snapshot = self.find_snapshot(snapshot)?;
        let Some(target) = snapshot.as_ref().or(self.baseline.as_ref()) else {
            return Ok(QuickReset::NeedsRestore("Valkey has no baseline".into()));
        };
        if let Some(reason) = self.why_reset_is_unsafe().await {
            return Ok(QuickReset::NeedsRestore(reason));
        }
        self.load(target).await?;
        if verify && !self.dump().await?.has_same_keys(target) {
            return Err(Error::Verification.into());
        }
        Ok(QuickReset::Done)
    }

    async fn restore(&mut self, snapshot: Option<&str>) -> Result<Option<Ended>> {
        let snapshot = self.find_snapshot(snapshot)?;
        self.server.catch_up().await?;
        let ended = self.ended();
        // The server is started first, since one that has died gets its data back from its files.
        self.relaunch().await?;
        let previous = match (self.restoring.take(), &self.saved) {
            (Some(unfinished), _) => unfinished.previous,
            (None, None) => None,
            (None, Some(_)) => match self.dump().await {
                // A reset is how a user gets rid of that much data, so it goes on without a way to roll back.
                Err(Error::TooLarge) => None,
                previous => Some(previous?),
            },
        };
        let target = snapshot.clone().unwrap_or_default();
        self.restoring = Some(Restoring { previous, snapshot });
        self.load(&target).await?;
        Ok(ended)
    }

    fn can_roll_back(&self) -> bool {
        self.restoring.as_ref().is_some_and(|restoring| restoring.previous.is_some())
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.relaunch().await?;
        if let Some(Restoring { previous: Some(previous), .. }) = &self.restoring {
            self.load(previous).await?;
        }
        self.restoring = None;
        Ok(())
    }

    async fn snapshot(&mut self, name: &str) -> Result<()> {
        let dump = self.dump().await?;
        match &mut self.saved {
            Some(saved) => Ok(saved.save_snapshot(name, &dump)?),
            None => Err(sandtest_resource::Error::Usage("this stack was started without snapshots".into())),
        }
    }

    fn snapshots(&self) -> Vec<String> {
        self.saved.iter().flat_map(Saved::snapshot_names).cloned().collect()
    }

    /// Never true: a command either uses the processor or blocks, and a client that blocks is a worker with
    /// no work.
    async fn is_busy(&self) -> Result<bool> {
        Ok(false)
    }

    async fn is_unchanged(&self) -> bool {
        self.at_start.is_some() && self.observe().await.ok() == self.at_start
    }

    async fn first_expiry(&self) -> Result<FirstExpiry> {
        Ok(self.dump().await?.first_expiry())
    }

    fn save(&self) -> Option<Box<dyn SavedResource>> {
        Some(Box::new(SavedValkey::of(self)))
    }

    async fn stop(self: Box<Self>) -> Result<()> {
        self.server.stop(Signal::TERM).await?;
        if let Some(relay) = &self.relay {
            relay.stop().await?;
        }
        Ok(self.launcher.view.close(Duration::ZERO).await?)
    }
}
