//! One run of a server, in a view of its own.

use std::sync::Arc;
use std::time::Duration;

use sandtest_resource::{Commands, LogSink, Operations, ServerProcess};
use sandtest_sandbox::{Command, Image, Mount, MountSource, Sandbox, Signal, View, ViewSpec};

use crate::installation::Installation;
use crate::{Error, LogLine, Result, Site, Step};

/// Long enough to recover a large database after a kill.
const START_DEADLINE: Duration = Duration::from_mins(5);
/// A probe that takes longer is made again, in case the server has ended meanwhile.
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const PROBE_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Run {
    pub view: View,
    pub site: Site,
    pub server: ServerProcess,
    pub helpers: Vec<ServerProcess>,
}

impl Installation {
    /// Where a view shows the cache's entry, which has the folder `data`.
    pub fn cached_folder(&self) -> String {
        format!("/sandtest/{}/cached", self.kind.name)
    }

    /// Where a view shows the data folders and snapshots of a long-lived stack.
    pub fn kept_folder(&self) -> String {
        format!("/sandtest/{}/kept", self.kind.name)
    }

    pub fn cached_data(&self) -> String {
        format!("{}/data", self.cached_folder())
    }

    /// The files that the server sees: the host's system and its packages, whatever the app's image.
    pub async fn open_view(&self, sandbox: &Sandbox, data: impl IntoIterator<Item = Mount>) -> Result<View> {
        let mut spec = ViewSpec::new(Image::host_system());
        spec.mounts.push(Mount::same_path(self.package.path()));
        spec.mounts.extend(data.into_iter().chain(self.driver.socket_folder()));
        Ok(sandbox.view(&spec).await?)
    }

    pub fn mount_cached(&self, source: MountSource) -> Mount {
        Mount::new(self.cached_folder(), source)
    }

    /// A site for data that is not kept, with no relay before the server.
    pub fn site(&self) -> Site {
        let prefix = self.package.path().to_owned();
        Site { prefix, data: self.cached_data(), port: self.kind.port, is_durable: false }
    }

    /// Sends each line of the server's output to the log or to the trace.
    pub fn sorter(&self, log: Option<LogSink>, operations: Operations) -> LogSink {
        let driver = self.driver.clone();
        Arc::new(move |line: &str| match (driver.read_log(line), &log) {
            (LogLine::Text(text), Some(log)) => log(&text),
            (LogLine::Operation(record), _) => operations.push(record),
            (LogLine::Text(_) | LogLine::Noise, _) => {}
        })
    }
}

impl Run {
    /// Starts the server, and returns once it responds to a query. After a failure, `view` is closed.
    pub async fn start(installation: &Installation, view: View, site: Site) -> Result<Self> {
        let started = async {
            // A killed server leaves a lock beside its socket, with an id that another process may have by now.
            if let Some(Mount { target, .. }) = installation.driver.socket_folder() {
                for entry in view.files().list(&target).await? {
                    view.files().remove_all(target.join(entry.name)).await?;
                }
            }
            let mut helpers = Vec::new();
            for command in installation.driver.commands(&site) {
                helpers.push(ServerProcess::spawn(&view, Command { batch_output: true, ..command }).await?);
            }
            let server = helpers.pop().ok_or_else(|| Error::Failed("there is no server to run".into()))?;
            await_readiness(installation, &server, view.sandbox()).await?;
            Ok(Self { view: view.clone(), site, server, helpers })
        };
        match started.await {
            Ok(run) => Ok(run),
            Err(error) => view.close(Duration::ZERO).await.map_err(Into::into).and(Err(error)),
        }
    }

    pub async fn apply(
        &self,
        installation: &Installation,
        steps: &[Step],
        commands: &dyn Commands,
    ) -> Result<()> {
        for step in steps {
            match step {
                Step::Script(script) => installation.driver.apply(&self.view, &self.site, script).await?,
                Step::Command(command) => commands.run(command).await.map_err(Error::Command)?,
            }
        }
        Ok(())
    }

    /// Lets the server write out its data, and ends all that it started.
    pub async fn shut_down(&self) -> Result<()> {
        let stopped = self.server.stop(Signal::TERM).await;
        self.kill().await?;
        Ok(stopped?)
    }

    pub async fn kill(&self) -> Result<()> {
        Ok(self.view.close(Duration::ZERO).await?)
    }
}

async fn await_readiness(
    installation: &Installation,
    server: &ServerProcess,
    sandbox: &Sandbox,
) -> Result<()> {
    let (title, began) = (installation.kind.title, tokio::time::Instant::now());
    loop {
        let problem = match tokio::time::timeout(PROBE_DEADLINE, installation.driver.probe(sandbox)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(Error::Sandbox(lost @ sandtest_sandbox::Error::Lost(_)))) => return Err(lost.into()),
            Ok(Err(error @ Error::Unusable(_))) => return Err(error),
            Ok(Err(error)) => error.to_string(),
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::trace!(problem, "{title} is not ready yet");
        if let Some(ended) = server.ended() {
            return Err(Error::ended_early(title, &ended));
        } else if began.elapsed() > START_DEADLINE {
            return Err(Error::Failed(format!("{title} was not ready after five minutes: {problem}")));
        }
        tokio::time::sleep(PROBE_PAUSE).await;
    }
}
