//! The variables that each kind of command gets.

use std::path::Path;

use sandtest_sandbox::Command;
use sandtest_spec::config::{Config, Env, Run, Service, SetupStep};

use super::Resolved;
use crate::caches::Caches;
use crate::config_file::loader;
use crate::{Plan, Result, Variables};

impl Resolved {
    /// The environment of a command whose own `env` table is `own`. `extra` has the variables for secrets and
    /// certificates.
    pub fn environment(&self, extra: &Variables, own: &Env) -> Result<Variables> {
        let mut base = self.base(|_| true);
        base.extend(self.config().variables().into_iter().chain(extra.clone()));
        expand(&self.plan, base, own)
    }

    /// The environment of a set-up step. It has no secrets, and only the variables of the resources that the
    /// step uses.
    pub fn setup_environment(&self, extra: &Variables, step: &SetupStep) -> Result<Variables> {
        let mut base = self.base(|name| step.uses(name));
        base.extend(setup_variables(self.config(), step).into_iter().chain(extra.clone()));
        Ok(self.config().step_environment(base, step, &|name| self.plan.host_variable(name))?)
    }

    /// A service's command, with the current contents of its `env_file`.
    pub fn service_command(&self, name: &str, service: &Service, extra: &Variables) -> Result<Command> {
        let own_image = self.service_images.get(name);
        let mut base = own_image
            .map_or_else(|| self.base(|_| true), |own| own.image.env().clone().into_iter().collect());
        // Python buffers what it prints to a pipe, so a step's log lines would otherwise arrive too late.
        base.insert("PYTHONUNBUFFERED".into(), "1".into());
        base.extend(service_variables(self.config(), service)?.into_iter().chain(extra.clone()));
        let mut env = expand(&self.plan, base, &service.env)?;
        if own_image.is_none() && self.caches.is_some() && self.plan.capabilities().mounts_host_files {
            let own = env.shift_remove("NODE_OPTIONS").map(|options| options + " ");
            env.insert("NODE_OPTIONS".into(), own.unwrap_or_default() + &Caches::node_option());
        }
        Ok(match (own_image, &service.run) {
            (Some(own), None) => {
                // The entry script of a database's image would take `PGHOST` or `MYSQL_HOST` for its own settings.
                let is_asked_for = |name: &String| {
                    service.env.names().chain(self.config().env.names()).any(|own| own == name)
                };
                let mut from_resources =
                    self.config().resources().flat_map(|it| it.variables.into_keys()).collect::<Vec<_>>();
                from_resources.retain(|name| !is_asked_for(name));
                env.retain(|name, _| !from_resources.contains(name));
                let from_file = env_file(self.config(), service)?.into_iter();
                env.extend(from_file.filter(|(name, _)| from_resources.contains(name)));
                logged_command(own.argv.clone(), env, own.image.workdir())
            }
            (_, run) => logged_command(run.iter().flat_map(Run::argv).collect(), env, &service.cwd),
        })
    }

    /// An empty value for each secret, for an environment that is only hashed or inspected.
    pub fn blank_secrets(&self) -> Variables {
        self.config().secrets.keys().map(|name| (name.clone(), String::new())).collect()
    }

    /// The image's variables, with the packages first on `PATH` and the wanted resources' programs last.
    fn base(&self, is_wanted: impl Fn(&str) -> bool) -> Variables {
        let mut base: Variables = self.image.env().clone().into_iter().collect();
        let packages =
            self.packages.as_ref().map(|packages| packages.path().join("bin").display().to_string());
        let resources = self.factories.iter().filter(|factory| is_wanted(factory.name()));
        let clients = resources.map(|factory| factory.programs().display().to_string());
        let first = self.activation.get("PATH").cloned().into_iter().chain(packages);
        let path: Vec<_> = first.chain(base.get("PATH").cloned()).chain(clients).collect();
        base.extend(self.activation.clone());
        base.insert("PATH".into(), path.join(":"));
        if self.caches.is_some() {
            base.insert("PYTHONPYCACHEPREFIX".into(), Caches::python_prefix());
        }
        base
    }
}

/// A command whose standard error is merged into its standard output, for a log.
pub(crate) fn logged_command(argv: Vec<String>, env: Variables, cwd: &Path) -> Command {
    Command { merge_stderr: true, ..Command::new(argv).envs(env).cwd(cwd) }
}

/// Fails if an `env_file` or a host variable is missing.
pub(crate) fn check_variables(plan: &Plan) -> Result<()> {
    let config = &plan.config;
    config.check_variables(&|name| plan.host_variable(name))?;
    config.services.values().try_for_each(|service| service_variables(config, service).map(drop))
}

fn expand(plan: &Plan, base: Variables, own: &Env) -> Result<Variables> {
    Ok(plan.config.environment(base, own, &|name| plan.host_variable(name))?)
}

fn setup_variables(config: &Config, step: &SetupStep) -> Variables {
    let mut variables = config.variables();
    for unused in config.resources().filter(|resource| !step.uses(resource.name)) {
        variables.retain(|name, _| !unused.variables.contains_key(name));
    }
    variables
}

fn env_file(config: &Config, service: &Service) -> Result<Variables> {
    match &service.env_file {
        Some(file) => Ok(loader(&config.dir).env_file(file, config)?),
        None => Ok(Variables::new()),
    }
}

fn service_variables(config: &Config, service: &Service) -> Result<Variables> {
    let mut variables = env_file(config, service)?;
    variables.extend(config.variables());
    variables.extend(service.port.map(|port| ("PORT".to_owned(), port.to_string())));
    Ok(variables)
}
