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
use super::origin::Origin;
use super::scene::Scene;
use super::{Engine, State, Writes};
use crate::ground::Ground;
use crate::keeper::Home;
use crate::log::Log;
use crate::network::Network;
use crate::plan::loader;
use crate::publish::Ports;
use crate::services::Services;
use crate::setup::Prepared;
use crate::{Error, Info, POSTGRES, Plan, Result, Variables, pod};

impl Engine {
    /// With a `home`, the stack is long-lived, and keeps its files, database and log there.
    pub fn start<'a>(
        plan: Plan,
        home: Option<&'a Home>,
        store: &'a Store,
        progress: &'a Progress,
        caches_built: Box<dyn FnOnce() + Send + 'a>,
    ) -> BoxFuture<'a, Result<Arc<Self>>> {
        Box::pin(async move {
            let (mut caches_built, mut losses) = (Some(caches_built), pod::Losses::default());
            loop {
                let announce = || caches_built.take().into_iter().for_each(|announce| announce());
                match Self::assemble(plan.clone(), home, store, progress, announce).await {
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
        home: Option<&Home>,
        store: &Store,
        progress: &Progress,
        caches_built: impl FnOnce(),
    ) -> Result<Option<Arc<Self>>> {
        let (options, reuse) = (plan.sandbox_options(), plan.reuse());
        let preparation = async {
            let ports = Ports::take(&plan, home.is_some()).await?;
            let ground = Arc::new(Ground::prepare(plan, store, progress).await?);
            let log = match home {
                Some(home) => Log::resume(&home.dir).map_err(Error::io("open the log in", &home.dir))?,
                None => Log::default(),
            };
            let origin = match home {
                Some(_) => Some(Origin::note(&ground).await?),
                None => None,
            };
            let network = Network::configured(&ground.plan, log.clone());
            let variables =
                ground.environment(&network.outside.variables().into_iter().collect(), &Env::default())?;
            let stubs = stack_stubs(ground.config(), &variables)?;
            pod::check_stubs(&ground.plan, &stubs)?;
            network.outside.set_stack_stubs(stubs);
            let prepared = Prepared::new(&ground, reuse, progress).await;
            Result::<_>::Ok((ports, ground, log, origin, network, prepared))
        };
        let reporting = store.reporting_to(progress);
        // The agent's program loads while the rest is prepared. Returning early ends the empty sandbox.
        let (sandbox, preparation) = tokio::join!(biased; Sandbox::start(&reporting, &options), preparation);
        let (ports, ground, log, origin, network, prepared) = preparation?;
        let sandbox = sandbox?;
        let engine = async {
            let needs_trust = home.is_some() || ground.plan.may_stub();
            let scene = Scene::new(&ground, prepared?, &network.outside, needs_trust);
            let mut tasks = JoinSet::new();
            let workshop = pod::workshop(&ground).await?;
            workshop.iter().chain([&sandbox]).for_each(|sandbox| network.serve(sandbox, &mut tasks));
            let state = State::new(&ground, scene, &sandbox, workshop.as_ref(), home, &log).await?;
            caches_built();
            let view = state.views[0].clone();
            let mut info = describe(&state, &view, home).await?;
            info.published = ports.serve(&sandbox, &mut tasks);
            let engine = Self {
                info,
                sandbox: sandbox.clone(),
                services: Services::new(sandbox.clone(), log.clone()),
                added_stubs: Vec::new().into(),
                view: view.into(),
                state: state.into(),
                home: home.cloned(),
                plan: ground.plan.clone(),
                origin,
                log,
                network,
                tasks: tasks.into(),
            };
            Ok(engine.open_for_business(progress).await?.then(|| Arc::new(engine)))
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
    async fn open_for_business(&self, progress: &Progress) -> Result<bool> {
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
        ground: &Ground,
        scene: impl Future<Output = Result<Scene>>,
        sandbox: &Sandbox,
        workshop: Option<&Sandbox>,
        home: Option<&Home>,
        log: &Log,
    ) -> Result<Self> {
        let folder = home.filter(|_| !ground.plan.is_in_pod()).map(|home| home.dir.as_path());
        let (root, mut project) = (Writes::root(folder)?, Writes::project(folder)?);
        let view = async {
            let scene = Arc::new(scene.await?);
            project.resume_over(&scene).await?;
            let view = sandbox.view(&scene.view(root.destination(), project.destination())).await?;
            Result::<_>::Ok((scene, view))
        };
        let mut migrations = ground.config().postgres.iter().flat_map(|postgres| &postgres.migrations);
        // Only a command among the migrations makes Postgres wait for the scene.
        let ((scene, base), postgres) = if migrations.any(|item| matches!(item, SqlSource::Command(_))) {
            let (scene, base) = view.await?;
            let commands = Commands { scene: &scene, kind: Kind::Migration(workshop.unwrap_or(sandbox)) };
            let postgres = start_postgres(ground, sandbox, workshop, &commands, home, log).await?;
            ((scene, base), postgres)
        } else {
            tokio::try_join!(view, start_postgres(ground, sandbox, workshop, &NoCommands, home, log))?
        };
        Ok(Self { scene, root, project, views: vec![base], postgres, half_restored: false })
    }
}

async fn start_postgres(
    ground: &Ground,
    sandbox: &Sandbox,
    workshop: Option<&Sandbox>,
    commands: &dyn sandtest_postgres::Commands,
    home: Option<&Home>,
    log: &Log,
) -> Result<Option<Postgres>> {
    let Some(blueprint) = &ground.postgres else { return Ok(None) };
    let log = log.clone();
    let options = sandtest_postgres::Options {
        keep_in: if ground.plan.is_in_pod() { None } else { home.map(|home| home.dir.join("postgres")) },
        snapshots: home.is_some(),
        seed_reuse: ground.plan.options.seed_reuse.clone(),
        no_quick_reset: ground.plan.options.no_quick_reset,
        reuse: ground.plan.reuse(),
        trace: !ground.plan.options.skip_baseline,
        log: Some(Arc::new(move |line: &str| log.append_text(POSTGRES, line))),
        workshop: workshop.cloned(),
    };
    Ok(Some(blueprint.start(sandbox, commands, options).await?))
}

async fn describe(state: &State, view: &View, home: Option<&Home>) -> Result<Info> {
    let sandbox = view.sandbox();
    let Scene { ground, variables, .. } = &*state.scene;
    let (config, env) = (ground.config(), ground.environment(variables, &Env::default())?);
    let mut warnings = state.scene.warnings();
    warnings.extend(sandbox.warnings());
    warnings.extend(
        sandbox.limits().iter().filter(|limit| limit.not_in_force.is_some()).map(ToString::to_string),
    );
    if ground.plan.is_in_pod() {
        warnings.extend(home.map(|_| pod::KEEPS_NOTHING.to_owned()));
    } else if let Interception::DeclaredPorts { reason } = sandbox.interception() {
        warnings.push(format!("only calls by name to the usual and the allowed ports are caught: {reason}"));
    }
    let in_force =
        |kind| sandbox.limits().iter().any(|limit| limit.kind == kind && limit.not_in_force.is_none());
    let wanted = ground.plan.sandbox_options().limits;
    Ok(Info {
        name: home.map(|home| home.name.clone()),
        backend: config.sandbox.backend,
        root: ground.root.clone(),
        workdir: ground.workdir(),
        user: match &ground.plan.options.user {
            Some(user) => view.find_user(user).await?,
            None => ground.image.user(),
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
