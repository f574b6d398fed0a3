//! Saving a running stack with its processes, and making the engine of a restored copy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use sandtest_egress::{Egress, SaveError};
use sandtest_resource::{FirstExpiry, SavedResource};
use sandtest_sandbox::ViewId;
use sandtest_sandbox::snapshot::{Error, Restored, Result, Saved, Saver, Snapshot};
use sandtest_spec::config::Writes;
use sandtest_store::Key;
use tokio::task::JoinSet;
use tracing::debug;

use super::mount_plan::MountPlan;
use super::resources::Resources;
use super::workspace::Workspace;
use super::{Engine, State};
use crate::log::Log;
use crate::network::Network;
use crate::services::{SavedService, Services};
use crate::staleness::Fingerprint;
use crate::write_layers::WriteLayers;
use crate::{Info, Plan};

/// How long a save is tried again while the stack is in a state that cannot be saved, but may pass.
const BUSY_TIMEOUT: Duration = Duration::from_millis(1500);
/// The same for a stack that is still computing.
const COMPUTING_TIMEOUT: Duration = Duration::from_secs(15);
/// A test may begin this late after a real start too.
const UNNOTICED_DELAY: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// All that the engine knew of its stack when the processes were saved.
pub(crate) struct SavedEngine {
    info: Info,
    plan: Plan,
    fingerprint: Fingerprint,
    log: Log,
    egress: Egress,
    services: Vec<SavedService>,
    resources: Vec<(&'static str, Box<dyn SavedResource>)>,
    mount_plan: Arc<MountPlan>,
    view: ViewId,
    project_stamp: Option<Key>,
}

impl Plan {
    /// What keeps the processes of this plan's stacks from being saved, whatever they do.
    pub fn obstacle_to_saving(&self) -> Option<String> {
        let (capabilities, sandbox) = (self.capabilities(), &self.config.sandbox);
        let has_writable_mounts = sandbox.mounts.iter().any(|mount| !mount.read_only)
            || self.options.mounts.iter().any(|mount| !mount.read_only);
        if !capabilities.saves_processes {
            Some(format!("the processes of {} cannot be saved", capabilities.noun))
        } else if has_writable_mounts || !sandbox.cache.is_empty() || sandbox.writes == Some(Writes::Shared) {
            // A real start would repeat what the stack did to the host's files, and a restore would not.
            Some("it can write to folders of the host".into())
        } else {
            None
        }
    }
}

impl Engine {
    /// Saves a throwaway stack that nobody is using.
    pub async fn save(&self) -> Result<(Snapshot, SavedEngine, FirstExpiry)> {
        if let Some(obstacle) = self.plan.obstacle_to_saving() {
            return Err(Error::Refused(obstacle));
        }
        if !self.info.published.is_empty() {
            return Err(Error::Refused("it has published ports".into()));
        }
        let state = &mut *self.state.write().await;
        let saver = Saver::new(self.plan.sandbox_options())?;
        let first_expiry =
            state.resources.first_expiry().await.map_err(|error| Error::Refused(error.to_string()))?;
        join_all(state.resources.list.iter_mut().map(|resource| resource.prepare_to_save())).await;
        let outbound = || (self.network.egress.calls().cursor(), self.network.egress.mail().cursor());
        let (began, when_ready, mut pause) = (Instant::now(), outbound(), FIRST_PAUSE);
        let mut was_computing = false;
        loop {
            // The tests would miss a call that they see after a real start, and so would the test on this stack.
            if began.elapsed() > UNNOTICED_DELAY && outbound() != when_ready {
                return Err(Error::Broken(
                    "the app made a call or sent mail before it was quiet enough".into(),
                ));
            }
            match self.try_to_save(&saver, state).await {
                Err(Error::Busy(cause)) if self.may_settle(began.elapsed(), &mut was_computing).await => {
                    debug!(cause, "trying to save again")
                }
                saved => return saved.map(|(snapshot, engine)| (snapshot, engine, first_expiry)),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    pub async fn first_expiry(&self) -> crate::Result<FirstExpiry> {
        self.state.read().await.resources.first_expiry().await
    }

    /// gunicorn, for one, listens before its workers have loaded the app and can accept our probe's connection.
    /// A stack that has fallen idle since the last try gets one more.
    async fn may_settle(&self, waited: Duration, was_computing: &mut bool) -> bool {
        let is_computing = self.sandbox.is_computing().await.unwrap_or(false);
        let has_computed = std::mem::replace(was_computing, is_computing) || is_computing;
        waited < BUSY_TIMEOUT || (waited < COMPUTING_TIMEOUT && has_computed)
    }

    async fn try_to_save(&self, saver: &Saver, state: &State) -> Result<(Snapshot, SavedEngine)> {
        let saved = saver.save(&self.sandbox).await?;
        match self.copy_state(&saved, state).await {
            Ok(engine) => Ok((saved.keep().await?, engine)),
            Err(error) => {
                saved.discard().await?;
                Err(error)
            }
        }
    }

    /// The processes are frozen, so nothing changes once all that they wrote has been read.
    async fn copy_state(&self, saved: &Saved, State { workspace, resources }: &State) -> Result<SavedEngine> {
        let caught_up = tokio::try_join!(self.services.catch_up(), resources.read_output());
        caught_up.map_err(|error| Error::Refused(error.to_string()))?;
        self.check_nothing_has_ended(resources)?;
        let egress = self.network.egress.save(&saved.outbound).map_err(|error| match error {
            SaveError::Busy | SaveError::KeptConnection(_) => Error::Busy(error.to_string()),
            SaveError::RealCall(_) => Error::Refused(error.to_string()),
        })?;
        self.network.catch_up();
        let resources = resources.list.iter().map(|resource| match resource.save() {
            Some(saved) => Ok((resource.name(), saved)),
            None => Err(Error::Refused(format!("`{}` cannot be saved", resource.name()))),
        });
        Ok(SavedEngine {
            info: self.info.clone(),
            plan: self.plan.clone(),
            fingerprint: self.fingerprint.clone(),
            log: self.log.fork(),
            egress,
            services: self.services.save(),
            resources: resources.collect::<Result<_>>()?,
            mount_plan: workspace.mount_plan.clone(),
            view: self.view().id(),
            project_stamp: workspace.project_stamp,
        })
    }

    fn check_nothing_has_ended(&self, resources: &Resources) -> Result<()> {
        match self.services.exits().into_iter().chain(resources.exits()).next() {
            Some(exit) => Err(Error::Refused(exit.headline())),
            None => Ok(()),
        }
    }

    /// Fails unless a restored stack's services pass their readiness probes again, and its resources still run.
    pub async fn probe(&self) -> Result<()> {
        let State { workspace, resources } = &*self.state.read().await;
        let probed = async {
            self.services.probe(&workspace.mount_plan.service_specs).await?;
            resources.await_crashes().await
        };
        let first_line =
            |error: crate::Error| error.to_string().lines().next().unwrap_or_default().to_owned();
        probed.await.map_err(|error| Error::Refused(first_line(error)))?;
        self.check_nothing_has_ended(resources)
    }
}

impl Resources {
    async fn first_expiry(&self) -> crate::Result<FirstExpiry> {
        let expiries = try_join_all(self.list.iter().map(|resource| resource.first_expiry())).await?;
        Ok(expiries.into_iter().flatten().min())
    }
}

impl SavedEngine {
    /// Makes the engine of a restored sandbox, and lets its processes go on.
    pub async fn resume(&self, mut restored: Restored) -> Result<Engine> {
        let (sandbox, log) = (restored.sandbox.clone(), self.log.fork());
        let (network, view) = (
            Network::resumed(&self.plan, self.egress.fork(), log.clone()),
            sandbox.view_by_id(self.view.clone()),
        );
        let mut resources = Resources::default();
        for &(name, ref saved) in &self.resources {
            let log = log.clone();
            resources
                .list
                .push(saved.resume(&mut restored, Arc::new(move |line: &str| log.append_text(name, line)))?);
        }
        let services = Services::resume(&self.plan, &self.services, &mut restored, log.clone())?;
        let mut tasks = JoinSet::new();
        network.serve(&sandbox, &mut tasks);
        network.add_names(&sandbox).await?;
        network.intercept_ollama(&self.plan, &sandbox).await?;
        restored.thaw().await?;
        let workspace = Workspace {
            mount_plan: self.mount_plan.clone(),
            root_writes: WriteLayers::DISCARDED,
            project_writes: WriteLayers::DISCARDED,
            views: vec![view.clone()],
            project_stamp: self.project_stamp,
        };
        Ok(Engine {
            info: self.info.clone(),
            sandbox,
            network,
            plan: self.plan.clone(),
            fingerprint: self.fingerprint.clone(),
            state_dir: None,
            log,
            services,
            added_stubs: Vec::new().into(),
            faults: Default::default(),
            view: view.into(),
            state: State { workspace, resources }.into(),
            tasks: tasks.into(),
        })
    }
}
