//! From a plan to a stack that is ready.

use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use sandtest_postgres::{NoCommands, Postgres};
use sandtest_sandbox::{Interception, LimitKind, Limits, Sandbox, View};
use sandtest_spec::Stub;
use sandtest_spec::config::{Config, Env, SqlSource};
use sandtest_store::{Progress, Store};
use tokio::task::JoinSet;

use super::commands::{Commands, Kind};
use super::fingerprint::Fingerprint;
use super::mount_plan::MountPlan;
use super::{Engine, State, Writes};
use crate::keeper::StateDir;
use crate::log::Log;
use crate::network::Network;
use crate::plan::loader;
use crate::publish::Ports;
use crate::resolved::Resolved;
use crate::services::Services;
use crate::setup::Prepared;
use crate::{Error, Info, POSTGRES, Plan, Result, Variables, pod};

impl Engine {
    /// With a `state_dir`, the stack is long-lived, and keeps its files, database and log there.
    pub fn start<'a>(
        plan: Plan,
        state_dir: Option<&'a StateDir>,
        store: &'a Store,
        progress: &'a Progress,
        caches_built: Box<dyn FnOnce() + Send + 'a>,
    ) -> BoxFuture<'a, Result<Arc<Self>>> {
        Box::pin(async move {
            let (mut caches_built, mut losses) = (Some(caches_built), pod::Losses::default());
            loop {
                let announce = || caches_built.take().into_iter().for_each(|announce| announce());
                match Self::assemble(plan.clone(), state_dir, store, progress, announce).await {
                    Err(error) if losses.allow_another(&plan, &error, progress) => {}
                    Ok(None) => {}
                    Ok(Some(engine)) => return Ok(engine),
                    Err(error) => return Err(error),
                }
            }
        })
    }

    /// Returns `None` if the start must be repeated, because a cached seed would not do.
    async fn assemble(
        plan: Plan,
        state_dir: Option<&StateDir>,
        store: &Store,
        progress: &Progress,
        caches_built: impl FnOnce(),
    ) -> Result<Option<Arc<Self>>> {
        let (options, reuse) = (plan.sandbox_options(), plan.reuse());
        let preparation = async {
            let ports = Ports::take(&plan, state_dir.is_some()).await?;
            let resolved = Arc::new(Resolved::prepare(plan, store, progress).await?);
            let log = match state_dir {
                Some(state_dir) => {
                    Log::resume(&state_dir.dir).map_err(Error::io("open the log in", &state_dir.dir))?
                }
                None => Log::default(),
            };
            let fingerprint = match state_dir {
                Some(_) => Some(Fingerprint::note(&resolved).await?),
                None => None,
            };
            let network = Network::configured(&resolved.plan, log.clone());
            let variables =
                resolved.environment(&network.egress.variables().into_iter().collect(), &Env::default())?;
            let stubs = stack_stubs(resolved.config(), &variables)?;
            pod::check_stubs(&resolved.plan, &stubs)?;
            network.egress.set_stack_stubs(stubs);
            let prepared = Prepared::new(&resolved, reuse, progress).await;
            Result::<_>::Ok((ports, resolved, log, fingerprint, network, prepared))
        };
        let reporting = store.reporting_to(progress);
        // The agent's program loads while the rest is prepared. Returning early ends the empty sandbox.
        let (sandbox, preparation) = tokio::join!(biased; Sandbox::start(&reporting, &options), preparation);
        let (ports, resolved, log, fingerprint, network, prepared) = preparation?;
        let sandbox = sandbox?;
        let engine = async {
            let needs_trust = state_dir.is_some() || resolved.plan.may_stub();
            let mount_plan = MountPlan::new(&resolved, prepared?, &network.egress, needs_trust);
            let mut tasks = JoinSet::new();
            let build_sandbox = pod::build_sandbox(&resolved).await?;
            build_sandbox.iter().chain([&sandbox]).for_each(|sandbox| network.serve(sandbox, &mut tasks));
            let state =
                State::new(&resolved, mount_plan, &sandbox, build_sandbox.as_ref(), state_dir, &log).await?;
            caches_built();
            let view = state.views[0].clone();
            let mut info = describe(&state, &view, state_dir).await?;
            info.published = ports.serve(&sandbox, &mut tasks);
            let engine = Self {
                info,
                sandbox: sandbox.clone(),
                services: Services::new(sandbox.clone(), log.clone()),
                added_stubs: Vec::new().into(),
                view: view.into(),
                state: state.into(),
                state_dir: state_dir.cloned(),
                plan: resolved.plan.clone(),
                fingerprint,
                log,
                network,
                tasks: tasks.into(),
            };
            Ok(engine.start_and_seed(progress).await?.then(|| Arc::new(engine)))
        };
        let engine = engine.await;
        if !matches!(engine, Ok(Some(_))) {
            let loss = sandbox.loss().await;
            sandbox.close().await;
            // Whatever failed then, this is why.
            if let Some(reason) = loss {
                return Err(sandtest_sandbox::Error::Lost(std::io::Error::other(reason)).into());
            }
        }
        engine
    }

    /// Returns `false` if the services have met a cached seed, which should have come after them.
    async fn start_and_seed(&self, progress: &Progress) -> Result<bool> {
        let mut state = self.state.write().await;
        let names: Vec<_> = self.info.services.keys().map(String::as_str).collect();
        let _starting =
            (!names.is_empty()).then(|| progress.spinner(format!("Starting {}", names.join(", "))));
        self.pin(&state)?;
        let take_baseline = !self.plan.options.skip_baseline;
        let to_warm = state.postgres.as_ref().filter(|_| take_baseline && !names.is_empty());
        let warming = OptionFuture::from(to_warm.map(Postgres::warm_up));
        let (started, _) = tokio::join!(biased; self.start_services(&state), warming);
        // That may also be why they failed.
        if let Some(postgres) = &state.postgres
            && postgres.seed_came_too_early().await?
        {
            return Ok(false);
        }
        started?;
        self.seed(&mut state, take_baseline).await.map(|()| true)
    }
}

impl State {
    async fn new(
        resolved: &Resolved,
        mount_plan: impl Future<Output = Result<MountPlan>>,
        sandbox: &Sandbox,
        build_sandbox: Option<&Sandbox>,
        state_dir: Option<&StateDir>,
        log: &Log,
    ) -> Result<Self> {
        let folder =
            state_dir.filter(|_| !resolved.plan.is_in_pod()).map(|state_dir| state_dir.dir.as_path());
        let (root, mut project) = (Writes::root(folder)?, Writes::project(folder)?);
        let view = async {
            let mount_plan = Arc::new(mount_plan.await?);
            project.resume_over(&mount_plan).await?;
            let view = sandbox.view(&mount_plan.view(root.destination(), project.destination())).await?;
            Result::<_>::Ok((mount_plan, view))
        };
        let mut migrations = resolved.config().postgres.iter().flat_map(|postgres| &postgres.migrations);
        // Only a command among the migrations makes Postgres wait for the mount plan.
        let ((mount_plan, base), postgres) = if migrations.any(|item| matches!(item, SqlSource::Command(_))) {
            let (mount_plan, base) = view.await?;
            let commands =
                Commands { mount_plan: &mount_plan, kind: Kind::Migration(build_sandbox.unwrap_or(sandbox)) };
            let postgres =
                start_postgres(resolved, sandbox, build_sandbox, &commands, state_dir, log).await?;
            ((mount_plan, base), postgres)
        } else {
            tokio::try_join!(
                view,
                start_postgres(resolved, sandbox, build_sandbox, &NoCommands, state_dir, log)
            )?
        };
        Ok(Self { mount_plan, root, project, views: vec![base], postgres, half_restored: false })
    }
}

async fn start_postgres(
    resolved: &Resolved,
    sandbox: &Sandbox,
    build_sandbox: Option<&Sandbox>,
    commands: &dyn sandtest_postgres::Commands,
    state_dir: Option<&StateDir>,
    log: &Log,
) -> Result<Option<Postgres>> {
    let Some(blueprint) = &resolved.postgres else { return Ok(None) };
    let log = log.clone();
    let options = sandtest_postgres::Options {
        keep_in: if resolved.plan.is_in_pod() {
            None
        } else {
            state_dir.map(|state_dir| state_dir.dir.join("postgres"))
        },
        snapshots: state_dir.is_some(),
        seed_reuse: resolved.plan.options.seed_reuse.clone(),
        no_quick_reset: resolved.plan.options.no_quick_reset,
        reuse: resolved.plan.reuse(),
        trace: !resolved.plan.options.skip_baseline,
        log: Some(Arc::new(move |line: &str| log.append_text(POSTGRES, line))),
        build_sandbox: build_sandbox.cloned(),
    };
    Ok(Some(blueprint.start(sandbox, commands, options).await?))
}

async fn describe(state: &State, view: &View, state_dir: Option<&StateDir>) -> Result<Info> {
    let sandbox = view.sandbox();
    let MountPlan { resolved, variables, .. } = &*state.mount_plan;
    let (config, env) = (resolved.config(), resolved.environment(variables, &Env::default())?);
    let mut warnings = state.mount_plan.warnings();
    warnings.extend(sandbox.warnings());
    warnings.extend(
        sandbox.limits().iter().filter(|limit| limit.not_in_force.is_some()).map(ToString::to_string),
    );
    if resolved.plan.is_in_pod() {
        warnings.extend(state_dir.map(|_| pod::KEEPS_NOTHING.to_owned()));
    } else if let Interception::DeclaredPorts { reason } = sandbox.interception() {
        warnings.push(format!("only calls by name to the usual and the allowed ports are caught: {reason}"));
    }
    let in_force =
        |kind| sandbox.limits().iter().any(|limit| limit.kind == kind && limit.not_in_force.is_none());
    let wanted = resolved.plan.sandbox_options().limits;
    Ok(Info {
        name: state_dir.map(|state_dir| state_dir.name.clone()),
        backend: config.sandbox.backend,
        root: resolved.root.clone(),
        workdir: resolved.workdir(),
        user: match &resolved.plan.options.user {
            Some(user) => view.find_user(user).await?,
            None => resolved.image.user(),
        },
        variables: for_tests(config, &env),
        env,
        services: config.services.iter().map(|(name, service)| (name.clone(), service.port)).collect(),
        default_service: config.default_service().map(|(name, _)| name.to_owned()),
        has_database: state.postgres.is_some(),
        traces_database: state.postgres.as_ref().is_some_and(Postgres::is_traced),
        confidential: sandtest_spec::redact::registered(),
        published: Vec::new(),
        limits: Limits {
            memory: wanted.memory.filter(|_| in_force(LimitKind::Memory)),
            cpus: wanted.cpus.filter(|_| in_force(LimitKind::Cpus)),
            processes: wanted.processes.filter(|_| in_force(LimitKind::Processes)),
        },
        warnings,
    })
}

/// The part of a command's environment that tests and stubs may name.
fn for_tests(config: &Config, env: &Variables) -> Variables {
    let own = config.variables();
    let names = own.keys().chain(config.secrets.keys()).map(String::as_str).chain(config.env.names());
    names.filter_map(|name| Some((name.to_owned(), env.get(name)?.clone()))).collect()
}

pub(super) fn stack_stubs(config: &Config, env: &Variables) -> Result<Vec<Stub>> {
    let Some(file) = &config.network.stubs else { return Ok(Vec::new()) };
    let variables = for_tests(config, env).into_iter().map(|(name, value)| (name, value.into())).collect();
    loader(&config.dir).stubs(file, config)?.iter().map(|stub| Ok(stub.resolve(&variables)?)).collect()
}
