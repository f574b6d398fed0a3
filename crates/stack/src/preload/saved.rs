//! A saved sandbox in which each preloaded service's Python waits with its libraries.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::try_join_all;
use sandtest_sandbox::snapshot::{self, Saver, Snapshot};
use sandtest_sandbox::{Derive, Event, Options, Process, Sandbox, View, ViewId, ViewSpec};
use sandtest_store::{Key, Store};

use super::recording::{Fault, Progress, Recording};
use super::{Hook, Messages, Preloaded};
use crate::Result;
use crate::wait::Backoff;

/// How long a save is tried again while a library's thread is busy.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Everything that a preloaded library may depend on, apart from the project's files.
#[derive(Clone)]
pub(crate) struct Environment {
    /// It covers the other fields, the services' commands and the contents of the layers.
    pub key: Key,
    pub store: Store,
    pub sandbox: Options,
    pub view: ViewSpec,
    pub hooks: Vec<Hook>,
    /// The folders of the view that show the host's files.
    pub project: Vec<PathBuf>,
    /// The paths among those that set-up's layers cover.
    pub layers: Vec<PathBuf>,
}

pub(super) struct Saved {
    /// What has been imported.
    pub recordings: Vec<Recording>,
    snapshot: Snapshot,
    base: ViewId,
    /// The view of each recording's process.
    views: Vec<ViewId>,
}

enum Failure {
    Import(Fault),
    Other(String),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.to_string())
    }
}

impl Saved {
    /// Makes as many of the imports as can be made ahead of time. Returns `None` if that is none.
    pub async fn new(
        environment: Environment,
        mut recordings: Vec<Recording>,
        messages: Messages,
    ) -> Option<Self> {
        while !recordings.is_empty() {
            match Self::try_new(&environment, &recordings).await {
                Ok(saved) => return Some(saved),
                // The import may have left anything behind, so the earlier ones are made again in a new sandbox.
                Err(Failure::Import(fault)) => {
                    messages.fault(&fault);
                    fault.cut(&mut recordings);
                }
                Err(Failure::Other(error)) => {
                    messages.unavailable(format_args!("its process cannot be saved: {error}"));
                    break;
                }
            }
        }
        None
    }

    async fn try_new(environment: &Environment, recordings: &[Recording]) -> Result<Self, Failure> {
        let saver = Saver::new(environment.sandbox.clone())?;
        let sandbox = Sandbox::start(&environment.store, &environment.sandbox).await?;
        let saved = async {
            let base = sandbox.view(&environment.view).await?;
            let waiting = try_join_all(recordings.iter().map(|it| import(it, &base, environment))).await?;
            let views = waiting.iter().map(|(view, _)| view.id()).collect();
            let snapshot = save(&saver, &sandbox).await?;
            // The save is complete only once a restore has begun, so this comes before the sandbox is closed.
            let trial = snapshot.restore(&environment.store, true).await?.sandbox;
            trial.close().await;
            Ok(Self { recordings: recordings.to_vec(), snapshot, base: base.id(), views })
        };
        let saved = saved.await;
        sandbox.close().await;
        saved
    }

    pub async fn restore(&self, environment: &Environment) -> snapshot::Result<Preloaded> {
        let restored = self.snapshot.restore(&environment.store, false).await?;
        let sandbox = restored.sandbox.clone();
        restored.thaw().await?;
        let names = self.recordings.iter().map(|recording| recording.hook.service.clone());
        let services = names.zip(self.views.iter().map(|view| sandbox.view_by_id(view.clone()))).collect();
        Ok(Preloaded { base: sandbox.view_by_id(self.base.clone()), services, sandbox })
    }
}

/// Starts the recorded process in a view for its service, and waits until it has made its imports.
async fn import(
    recording: &Recording,
    base: &View,
    environment: &Environment,
) -> Result<(View, Process), Failure> {
    let Recording { hook, command, imports } = recording;
    hook.install(base, environment).await?;
    base.files().write(hook.folder.join("imports"), imports.concat().as_bytes()).await?;
    let view = base.derive(&Derive::default()).await?;
    let mut process = view.spawn(command.clone()).await?;
    let has_imported = async {
        while let Ok(Some(Event::Output(_, bytes))) = process.events.next().await {
            if bytes.contains(&0) {
                return true;
            }
        }
        false
    };
    if tokio::time::timeout(hook.timeout, has_imported).await == Ok(true) {
        return Ok((view, process));
    }
    let Progress { count, problem } = recording.progress(base).await?;
    let unexplained =
        || (count.saturating_sub(1), "an import hangs or crashes unless the app's code has run".into());
    let (import, reason) = problem.unwrap_or_else(unexplained);
    Err(Failure::Import(recording.fault(import, reason)))
}

async fn save(saver: &Saver, sandbox: &Sandbox) -> snapshot::Result<Snapshot> {
    let backoff = Backoff::start();
    loop {
        match saver.save(sandbox).await {
            Err(snapshot::Error::Busy(_)) if backoff.elapsed() < BUSY_TIMEOUT => backoff.pause().await,
            saved => return saved?.keep().await,
        }
    }
}
