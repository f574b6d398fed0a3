//! Starting a stack, from its plan until it is ready.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use sandtest_sandbox::Sandbox;
use sandtest_spec::config::Env;
use sandtest_store::{Progress, Store};
use tokio::task::JoinSet;
use tracing::{Instrument, debug, debug_span};

use super::describe::{describe, stack_stubs};
use super::preload::Preload;
use super::resources::ResourceStarter;
use super::workspace::Workspace;
use super::{Engine, State};
use crate::log::Log;
use crate::network::Network;
use crate::preload::{Attempt, Discarded};
use crate::publish::Ports;
use crate::resolved::Resolved;
use crate::services::{OwnViews, Services};
use crate::setup::PreparedProject;
use crate::staleness::Fingerprint;
use crate::state_dir::StateDir;
use crate::write_layers::WriteLayers;
use crate::{Error, Plan, Result, capabilities};

/// How many times a start is attempted if the sandbox keeps being evicted before it is ready.
const MAX_START_ATTEMPTS: u32 = 3;

/// The parts of a stack that are prepared while its sandbox starts.
struct StartInputs {
    fingerprint: Fingerprint,
    ports: Ports,
    resolved: Arc<Resolved>,
    log: Log,
    network: Network,
    /// The error is deferred: set-up needs a sandbox too, and if none can start, the stack's own sandbox has
    /// the clearer error.
    prepared: Result<PreparedProject>,
}

/// Why a start must be repeated.
enum Repeat {
    /// The services may have seen a cached seed. A seed must be applied only after they have started.
    EarlySeed,
    Preload(Discarded),
}

impl Engine {
    /// Starts a stack. With a `state_dir` it is long-lived, and keeps its files, data and log there.
    /// `caches_built` is called once another stack would find all that it needs in the store.
    pub fn start<'a>(
        plan: Plan,
        state_dir: Option<&'a StateDir>,
        store: &'a Store,
        progress: &'a Progress,
        caches_built: Box<dyn FnOnce() + Send + 'a>,
    ) -> BoxFuture<'a, Result<Arc<Self>>> {
        let start = async move {
            let (mut caches_built, mut attempts, mut discarded) = (Some(caches_built), 1, None);
            loop {
                let notify_once = || {
                    if let Some(notify) = caches_built.take() {
                        notify();
                    }
                };
                match Self::try_start(plan.clone(), state_dir, store, progress, discarded.take(), notify_once)
                    .await
                {
                    Ok(Ok(engine)) => return Ok(Arc::new(engine)),
                    Ok(Err(Repeat::EarlySeed)) => {
                        debug!("starting again, since the services may have seen a cached seed")
                    }
                    Ok(Err(Repeat::Preload(last))) => discarded = Some(last),
                    Err(error @ Error::Sandbox(sandtest_sandbox::Error::Lost(_)))
                        if plan.capabilities().can_be_evicted && attempts < MAX_START_ATTEMPTS =>
                    {
                        progress.message(format!("warning: {error}; starting another"));
                        attempts += 1;
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        Box::pin(start.instrument(debug_span!("start stack")))
    }

    async fn try_start(
        plan: Plan,
        state_dir: Option<&StateDir>,
        store: &Store,
        progress: &Progress,
        discarded: Option<Discarded>,
        caches_built: impl FnOnce(),
    ) -> Result<Result<Self, Repeat>> {
        let (options, reporting) = (plan.sandbox_options(), store.reporting_to(progress));
        let (preloads, new_sandbox) = (plan.preloads().cloned(), Sandbox::start(&reporting, &options));
        let inputs = StartInputs::new(plan, state_dir, store, progress);
        let (inputs, preload, sandbox) = if let Some(preloads) = preloads {
            let inputs = inputs.await?;
            let preload = match &inputs.prepared {
                Ok(prepared) => {
                    let StartInputs { resolved, network, .. } = &inputs;
                    Some(
                        Preload::new(&preloads, resolved, prepared.clone(), &network.egress, discarded)
                            .await?,
                    )
                }
                Err(_) => None,
            };
            let sandbox = match preload.as_ref().and_then(|preload| preload.restored.as_ref()) {
                Some(restored) => restored.sandbox.clone(),
                None => new_sandbox.await?,
            };
            (inputs, preload, sandbox)
        } else {
            // The agent's program loads while the rest is prepared. Returning early ends the empty sandbox.
            let (sandbox, inputs) = tokio::join!(biased; new_sandbox, inputs);
            (inputs?, None, sandbox?)
        };
        let started = async {
            let engine = Self::assemble(inputs, &sandbox, preload.as_ref(), state_dir).await?;
            caches_built();
            Ok(engine.start_and_seed(preload.map(|it| it.attempt), progress).await?.map(|()| engine))
        };
        let started = started.await;
        if !matches!(started, Ok(Ok(_))) {
            let eviction = sandbox.eviction().await;
            sandbox.close().await;
            // An eviction explains whatever else has failed.
            if let Some(reason) = eviction {
                return Err(sandtest_sandbox::Error::Lost(io::Error::other(reason)).into());
            }
        }
        started
    }

    /// An engine whose resources run, and whose services have yet to start.
    async fn assemble(
        inputs: StartInputs,
        sandbox: &Sandbox,
        preload: Option<&Preload>,
        state_dir: Option<&StateDir>,
    ) -> Result<Self> {
        let StartInputs { fingerprint, ports, resolved, log, network, prepared } = inputs;
        let (plan, prepared) = (&resolved.plan, prepared?);
        let mut tasks = JoinSet::new();
        // Migrated data is cached, so it is built on this machine. It is also built apart from a resource that
        // has started, whose port a scratch server would need.
        let with_commands =
            resolved.factories.iter().filter(|it| resolved.has_migration_commands(it.as_ref()));
        let builds_apart =
            with_commands.count() > 1 || !(plan.capabilities().is_local || resolved.factories.is_empty());
        let build_sandbox = if builds_apart {
            Some(Sandbox::start(&resolved.store, &plan.sandbox_options().for_building()).await?)
        } else {
            None
        };
        network.serve(sandbox, &mut tasks);
        if let Some(build_sandbox) = &build_sandbox {
            network.serve(build_sandbox, &mut tasks);
            network.add_names(build_sandbox).await?;
        }
        let starter =
            ResourceStarter { plan, sandbox, build_sandbox: build_sandbox.as_ref(), state_dir, log: &log };
        let workspace = Workspace::new(&resolved, prepared, preload, &network, &starter);
        let state = State::new(&resolved, workspace, &starter).await;
        if let Some(build_sandbox) = &build_sandbox {
            build_sandbox.close().await;
        }
        let (state, own_views) = (state?, OwnViews::new(WriteLayers::of_services(starter.persistent_dir())));
        let view = state.workspace.views[0].clone();
        let mut info = describe(&state, &view, state_dir).await?;
        info.published = ports.serve(sandbox, &mut tasks);
        let services = Services::new(plan, sandbox.clone(), log.clone(), own_views);
        if let Some(Preload { restored: Some(restored), .. }) = preload {
            services.preloaded_views.lock().clone_from(&restored.services);
        }
        Ok(Self {
            info,
            sandbox: sandbox.clone(),
            services,
            added_stubs: Vec::new().into(),
            faults: Default::default(),
            view: view.into(),
            state: state.into(),
            state_dir: state_dir.cloned(),
            plan: plan.clone(),
            fingerprint,
            log,
            network,
            tasks: tasks.into(),
        })
    }

    async fn start_and_seed(
        &self,
        preload: Option<Attempt>,
        progress: &Progress,
    ) -> Result<Result<(), Repeat>> {
        let State { workspace, resources } = &mut *self.state.write().await;
        let names: Vec<_> = self.info.services.keys().map(String::as_str).collect();
        let _starting =
            (!names.is_empty()).then(|| progress.spinner(format!("Starting {}", names.join(", "))));
        self.pin(workspace)?;
        let takes_baselines = !self.plan.options.skip_baseline;
        let warming = async {
            if takes_baselines && !names.is_empty() {
                resources.warm_up().await;
            }
        };
        if let Some(preload) = &preload {
            preload.begin(&self.view()).await?;
        }
        let (started, ()) = tokio::join!(biased; self.start_services(workspace), warming);
        // This is checked before the services' error, since an early seed may be why they failed.
        if resources.seed_came_too_early().await? {
            return Ok(Err(Repeat::EarlySeed));
        }
        if let Some(preload) = preload
            && let Some(discarded) = preload.end(&self.view(), started.is_ok()).await?
        {
            return Ok(Err(Repeat::Preload(discarded)));
        }
        started?;
        resources.seed(&mut self.app(workspace), &[]).await?;
        if takes_baselines {
            resources.take_baselines(&[]).await?;
        }
        Ok(Ok(()))
    }
}

impl StartInputs {
    async fn new(
        plan: Plan,
        state_dir: Option<&StateDir>,
        store: &Store,
        progress: &Progress,
    ) -> Result<Self> {
        let (fingerprint, is_long_lived) = (Fingerprint::of_plan(plan.clone()), state_dir.is_some());
        let ports = Ports::bind(&plan, is_long_lived).await?;
        let takes_stamp = is_long_lived || plan.preloads().is_some();
        let resolving = Resolved::prepare(plan, takes_stamp, store, progress);
        let resolved = Arc::new(resolving.instrument(debug_span!("resolve inputs")).await?);
        let log = match state_dir {
            Some(StateDir { dir, .. }) => Log::resume(dir).map_err(Error::io("open the log in", dir))?,
            None => Log::default(),
        };
        let network = Network::configured(&resolved.plan, log.clone());
        let variables =
            resolved.environment(&network.egress.variables().into_iter().collect(), &Env::default())?;
        let stubs = stack_stubs(resolved.config(), &variables)?;
        capabilities::check_stubs(&resolved.plan, &stubs)?;
        network.egress.set_stack_stubs(stubs);
        let prepared = PreparedProject::new(&resolved, resolved.plan.reuse(), progress).await;
        Ok(Self { fingerprint, ports, resolved, log, network, prepared })
    }
}
