//! A server that a stack uses, and how its data is replaced.

use std::time::Duration;

use futures_util::future::OptionFuture;
use sandtest_relay::Relay;
use sandtest_resource::{Commands, Ended, LogSink, Operations, Options};
use sandtest_sandbox::{Sandbox, Signal, View};
use sandtest_store::Key;

use crate::cache::CachedData;
use crate::installation::Installation;
use crate::kept::{Data, Kept};
use crate::launch::Run;
use crate::{Error, Result, Site, SqlTracer};

const PAUSE_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Running {
    pub launcher: Launcher,
    /// `None` after a restore has failed to start a server.
    pub run: Option<Run>,
    pub is_seeded: bool,
    /// The data that the server runs on, if that is to be kept once it has been seeded.
    pub unrecorded: Option<Data>,
}

/// What stays the same from one run of the server to the next.
pub(crate) struct Launcher {
    pub installation: Installation,
    pub sandbox: Sandbox,
    pub migrated: CachedData,
    pub kept: Option<Kept>,
    pub log: Option<LogSink>,
    pub tracing: Tracing,
}

/// How the app's use of a server is recorded.
#[derive(Default)]
pub(crate) struct Tracing {
    pub is_on: bool,
    pub operations: Operations,
    pub relay: Option<Relay>,
    pub sql: Option<Box<dyn SqlTracer>>,
}

impl Running {
    pub async fn start(
        installation: &Installation,
        sandbox: &Sandbox,
        migrated: CachedData,
        options: Options,
    ) -> Result<Self> {
        let Options { keep_in, snapshots, log, trace, .. } = options;
        let kept = (keep_in.is_some() || snapshots).then(|| Kept::open(installation, keep_in)).transpose()?;
        let tracing = Tracing::start(installation, sandbox, trace).await?;
        let stored = kept.as_ref().and_then(|kept| kept.record.data);
        let launcher = Launcher {
            installation: installation.clone(),
            sandbox: sandbox.clone(),
            migrated,
            kept,
            log,
            tracing,
        };
        if stored.and_then(|data| data.made_from).is_some_and(|key| key != launcher.made_from()) {
            installation.progress.message(format!(
                "{}'s migrations or seed have changed since its data was made. `sandtest reset` applies them and \
                 discards that data, which `sandtest snapshot NAME` saves first",
                installation.kind.title
            ));
        }
        let mut running = Self { launcher, run: None, is_seeded: false, unrecorded: None };
        if stored.is_some() {
            running.resume().await?
        } else {
            running.start_on(None).await?
        }
        Ok(running)
    }

    pub fn run(&self) -> Result<&Run> {
        let title = self.launcher.installation.kind.title;
        self.run
            .as_ref()
            .ok_or_else(|| Error::Failed(format!("{title} is not running, since its last restore failed")))
    }

    pub fn ended(&self) -> Option<Ended> {
        let relay = || self.launcher.tracing.relay.as_ref()?.ended();
        self.run.as_ref()?.server.ended().or_else(relay)
    }

    /// Ends the server. Data that a record names is written out first.
    pub async fn end_run(&mut self) -> Result<()> {
        let is_recorded = self.launcher.kept.is_some() && self.unrecorded.is_none();
        OptionFuture::from(self.launcher.tracing.sql.as_ref().map(|sql| sql.disconnect())).await;
        match self.run.take() {
            Some(run) if is_recorded => run.shut_down().await,
            Some(run) => run.kill().await,
            None => Ok(()),
        }
    }

    /// Starts a server on a copy of a snapshot's folder, or else of the migrated data.
    pub async fn start_on(&mut self, snapshot: Option<u64>) -> Result<()> {
        let made_from = snapshot.is_none().then(|| self.launcher.made_from());
        let launcher = &mut self.launcher;
        let (view, mut data) = (launcher.open_view().await?, launcher.installation.cached_data());
        if let Some(kept) = &mut launcher.kept {
            let source = snapshot.map_or(data, |folder| kept.path(folder));
            self.unrecorded = None;
            let folder = kept.copy(&view, &source).await?;
            kept.sync(folder).await?;
            (data, self.unrecorded) = (kept.path(folder), Some(Data { folder, made_from }));
        }
        self.is_seeded = snapshot.is_some();
        self.run = Some(launcher.launch(view, data).await?);
        Ok(())
    }

    /// Starts a server on the data that the record names.
    pub async fn resume(&mut self) -> Result<()> {
        let Some((kept, data)) = self.launcher.kept.as_ref().and_then(|kept| Some((kept, kept.record.data?)))
        else {
            return Ok(());
        };
        let view = self.launcher.open_view().await?;
        // The disk may be full.
        kept.remove_unused(&view).await?;
        (self.is_seeded, self.unrecorded) = (true, None);
        self.run = Some(self.launcher.launch(view, kept.path(data.folder)).await?);
        Ok(())
    }

    pub async fn seed(&mut self, commands: &dyn Commands) -> Result<()> {
        if !self.is_seeded {
            let installation = &self.launcher.installation;
            self.run()?.apply(installation, &installation.steps.seed, commands).await?;
            self.is_seeded = true;
        }
        Ok(())
    }

    /// Makes the data that the server runs on the stack's own, in place of any earlier data.
    pub async fn record_data(&mut self) -> Result<()> {
        let view = self.run()?.view.clone();
        if let (Some(kept), Some(data)) = (&mut self.launcher.kept, self.unrecorded) {
            kept.commit(&view, |record| record.data = Some(data)).await?;
            self.unrecorded = None;
        }
        Ok(())
    }

    /// Copies the data folder while the server is paused. The copy is what a kill would have left, which each
    /// server recovers from, and the app's connections stay open.
    pub async fn snapshot(&mut self, name: &str) -> Result<()> {
        self.record_data().await?;
        let (Some(run), Some(kept)) = (&self.run, &mut self.launcher.kept) else {
            return Err(Error::Failed("this stack was started without snapshots".into()));
        };
        if run.server.ended().is_none() {
            self.launcher.installation.driver.flush(&self.launcher.sandbox).await?;
        }
        run.server.signal(Signal::STOP).await?;
        let copied = async {
            await_pause(run).await?;
            kept.copy(&run.view, &run.site.data).await
        };
        let copied = copied.await;
        run.server.signal(Signal::CONT).await?;
        let folder = copied?;
        kept.sync(folder).await?;
        kept.commit(&run.view, |record| record.snapshots.extend([(name.to_owned(), folder)])).await
    }
}

impl Launcher {
    fn made_from(&self) -> Key {
        Key::builder("made from 1")
            .add_key(self.migrated.origin.key)
            .add_key(self.installation.steps.seed_key())
            .finish()
    }

    /// Starts the relay again if it has been killed.
    pub async fn revive_relay(&mut self) -> Result<()> {
        match &mut self.tracing.relay {
            Some(relay) => Ok(relay.revive().await?),
            None => Ok(()),
        }
    }

    async fn open_view(&self) -> Result<View> {
        let mounts = self.kept.iter().map(Kept::mount).chain([self.migrated.mount(&self.installation)]);
        self.installation.open_view(&self.sandbox, Vec::from_iter(mounts)).await
    }

    async fn launch(&self, view: View, data: String) -> Result<Run> {
        let Self { installation, kept, log, tracing, .. } = self;
        let behind_relay = installation.kind.relay.filter(|_| tracing.relay.is_some());
        let site = Site {
            data,
            port: behind_relay.map_or(installation.kind.port, |protocol| protocol.server_port()),
            is_durable: kept.as_ref().is_some_and(Kept::is_durable),
            ..installation.site()
        };
        let run = Run::start(installation, view, site).await?;
        installation.driver.prepare(&run.view, &run.site).await?;
        run.server.log_to(Some(installation.sorter(log.clone(), tracing.operations.clone()))).await?;
        Ok(run)
    }
}

impl Tracing {
    async fn start(installation: &Installation, sandbox: &Sandbox, is_wanted: bool) -> Result<Self> {
        let (capabilities, protocol) = (installation.capabilities, installation.kind.relay);
        let is_possible = protocol.is_none() || Relay::is_possible(capabilities);
        if !(is_wanted && is_possible && installation.driver.settings().trace) {
            return Ok(Self::default());
        }
        let operations = Operations::default();
        let relay = protocol.map(|protocol| Relay::start(sandbox, capabilities, protocol, &operations));
        let relay = OptionFuture::from(relay).await.transpose()?;
        Ok(Self { is_on: true, relay, operations, sql: installation.driver.sql_tracer() })
    }
}

/// Waits until every thread of the server has stopped, since one may be in the middle of a write.
async fn await_pause(run: &Run) -> Result<()> {
    let (files, tasks) = (run.view.files(), format!("/proc/{}/task", run.server.pid().0));
    let paused = async {
        for task in files.list(&tasks).await.unwrap_or_default() {
            let is_running = async || {
                let stat = files.read(format!("{tasks}/{}/stat", task.name), 4096).await.unwrap_or_default();
                let state = stat.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1).copied());
                matches!(state, Some(b'R' | b'S' | b'D'))
            };
            while is_running().await {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    };
    let paused = tokio::time::timeout(PAUSE_DEADLINE, paused).await;
    paused.map_err(|_| Error::Failed("the server did not pause for its snapshot in a minute".into()))
}
