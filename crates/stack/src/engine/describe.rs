//! Builds the [`Info`] of a stack that has started.

use sandtest_sandbox::{Interception, LimitKind, Limits, View};
use sandtest_spec::Stub;
use sandtest_spec::config::{Config, Env};

use super::State;
use super::mount_plan::MountPlan;
use crate::config_file::loader;
use crate::state_dir::StateDir;
use crate::{Info, Result, Routes, Variables};

pub(super) async fn describe(state: &State, view: &View, state_dir: Option<&StateDir>) -> Result<Info> {
    let sandbox = view.sandbox();
    let MountPlan { resolved, variables, .. } = &*state.workspace.mount_plan;
    let (config, env) = (resolved.config(), resolved.environment(variables, &Env::default())?);
    let mut warnings = state.workspace.mount_plan.warnings();
    warnings.extend(sandbox.warnings());
    warnings.extend(
        sandbox.limits().iter().filter(|limit| limit.not_in_force.is_some()).map(ToString::to_string),
    );
    let capabilities = resolved.plan.capabilities();
    if state_dir.is_some() && !capabilities.mounts_host_files {
        warnings
            .push(format!("{} keeps nothing once it ends, so each `up` starts afresh", capabilities.noun));
    }
    // A backend that only ever intercepts declared ports needs no warning, since `capabilities::check` has
    // rejected what it cannot intercept.
    if capabilities.catches_any_destination
        && let Interception::DeclaredPorts { reason } = sandbox.interception()
    {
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
        variables: test_variables(config, &env),
        env,
        services: config.services.iter().map(|(name, service)| (name.clone(), service.port)).collect(),
        default_service: config.default_service().map(|(name, _)| name.to_owned()),
        routes: Routes::of(config),
        resources: resolved.factories.iter().map(|factory| factory.name().to_owned()).collect(),
        has_database: config.has_sql_database(),
        socket_folders: resolved
            .factories
            .iter()
            .filter_map(|factory| Some((factory.name().to_owned(), factory.socket_folder()?.target)))
            .collect(),
        confidential: sandtest_spec::redact::registered(),
        published: Vec::new(),
        limits: Limits {
            memory: if in_force(LimitKind::Memory) { wanted.memory } else { None },
            cpus: if in_force(LimitKind::Cpus) { wanted.cpus } else { None },
            processes: if in_force(LimitKind::Processes) { wanted.processes } else { None },
        },
        warnings,
    })
}

/// The part of a command's environment that tests and stubs may name.
fn test_variables(config: &Config, env: &Variables) -> Variables {
    let own = config.variables();
    let names = own.keys().chain(config.secrets.keys()).map(String::as_str).chain(config.env.names());
    names.filter_map(|name| Some((name.to_owned(), env.get(name)?.clone()))).collect()
}

pub(super) fn stack_stubs(config: &Config, env: &Variables) -> Result<Vec<Stub>> {
    let Some(file) = &config.network.stubs else { return Ok(Vec::new()) };
    let variables =
        test_variables(config, env).into_iter().map(|(name, value)| (name, value.into())).collect();
    loader(&config.dir).stubs(file, config)?.iter().map(|stub| Ok(stub.resolve(&variables)?)).collect()
}
