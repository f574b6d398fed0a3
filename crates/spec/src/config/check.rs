//! Checks that span several tables.

use indexmap::IndexMap;

use super::env::HostVariable;
use super::{Config, Env, Environment, Image, Suite, postgres};
use crate::node::Result;
use crate::{Diagnostic, Diagnostics, Invalid, limits};

impl Config {
    /// Checks that every `env` table can be filled in, with `host` for the caller's variables. Loading has
    /// already checked everything that does not depend on those.
    ///
    /// Their values, and those of `[secrets]`, are [redacted](crate::redact) from here on.
    pub fn check_variables(&self, host: HostVariable<'_>) -> Result<(), Diagnostics> {
        for name in self.secrets.keys() {
            crate::redact::register_secret(self, name, &host(name).unwrap_or_default());
        }
        let mut errors = Diagnostics::default();
        let mut check = |own: &Env, has_resource: &dyn Fn(&str) -> bool, has_port: bool| {
            errors.keep(self.check_table(own, has_resource, has_port, host));
        };
        check(&Env::default(), &|_| true, false);
        for step in &self.setup {
            check(&step.env, &|name| step.uses(name), false);
        }
        for command in self.resource_commands() {
            check(&command.env, &|_| true, false);
        }
        for service in self.services.values() {
            check(&service.env, &|_| true, service.port.is_some());
        }
        errors.or_ok(())
    }

    /// Like [`Self::check_variables`] for a suite, whose variables are needed only if it is selected.
    pub fn check_suite(&self, suite: &Suite, host: HostVariable<'_>) -> Result<(), Diagnostics> {
        self.check_table(&suite.env, &|_| true, false, host)
    }

    fn check_table(
        &self,
        own: &Env,
        has_resource: &dyn Fn(&str) -> bool,
        has_port: bool,
        host: HostVariable<'_>,
    ) -> Result<(), Diagnostics> {
        let unavailable: Vec<_> = self.resources().filter(|resource| !has_resource(resource.name)).collect();
        let is_unavailable =
            |name: &str| unavailable.iter().any(|resource| resource.variables.contains_key(name));
        let mut names: Vec<_> = self.variables().into_keys().filter(|name| !is_unavailable(name)).collect();
        names.extend(self.secrets.keys().cloned().chain(super::SANDBOX_VARIABLES.map(String::from)));
        if has_port {
            names.push("PORT".into());
        }
        if self.sandbox.image != Image::Host {
            // Any other name may be one of the image's, which are not known until it is pulled.
            let is_set_by_sandtest =
                |name: &str| is_unavailable(name) || postgres::VARIABLES.contains(&name) || name == "APP_URL";
            let used = self.env.used_names().chain(own.used_names());
            names.extend(used.filter(|name| !is_set_by_sandtest(name)).map(String::from));
        }
        let base: Environment = names.into_iter().map(|name| (name, String::new())).collect();
        self.environment(base, own, host).map(drop)
    }

    /// Runs the checks that span tables, and sorts the services into start order.
    pub(super) fn finish(mut self) -> Result<Self, Diagnostics> {
        if let Some((name, _)) = self.services.get_index(limits::SERVICES) {
            let message = format!("there are more than {} services", limits::SERVICES);
            return Err(Diagnostic::new(message, self.locate(&format!("services.{name}.run"))).into());
        }
        let mut errors = Diagnostics::default();
        errors.keep(self.check_ports());
        errors.keep(self.check_hosts());
        if errors.keep(self.check_tests_service()).is_some() {
            let any_value = &|_: &str| Some(String::new());
            errors.keep(self.check_variables(any_value));
            for suite in self.suites.values() {
                errors.keep(self.check_suite(suite, any_value));
            }
            errors.keep(self.check_openapi());
        }
        errors.keep(self.check_secrets());
        errors.keep(self.order_services());
        errors.or_ok(self)
    }

    fn check_ports(&self) -> Result<()> {
        let mut owners: IndexMap<_, _> =
            self.resources().map(|resource| (resource.port, resource.title.to_owned())).collect();
        for (name, service) in &self.services {
            let Some(port) = service.port else { continue };
            if let Some(owner) = owners.insert(port, format!("the service `{name}`")) {
                let span = self.locate(&format!("services.{name}.port"));
                return Err(Diagnostic::new(format!("port {port} is already taken by {owner}"), span));
            }
        }
        Ok(())
    }

    fn check_tests_service(&self) -> Result<()> {
        let Some(name) = &self.tests.service else { return Ok(()) };
        self.service_port(name).map(drop).map_err(|invalid| invalid.at(&self.locate("tests.service")))
    }

    fn check_openapi(&self) -> Result<()> {
        if self.tests.openapi.is_none() || self.default_service().is_some() {
            return Ok(());
        }
        let error =
            Diagnostic::new("cannot tell which service the document describes", self.locate("tests.openapi"));
        Err(error.help("give one service a `port`, or name one as `service` under `[tests]`"))
    }

    /// The port of a service that requests are sent to.
    pub fn service_port(&self, name: &str) -> Result<u16, Invalid> {
        let service = self.services.get(name).ok_or_else(|| self.unknown_service(name))?;
        service.port.ok_or_else(|| Invalid::new(format!("the service `{name}` has no `port`")))
    }

    fn unknown_service(&self, name: &str) -> Invalid {
        Invalid::unknown("service", name, self.services.keys().map(String::as_str))
    }

    fn check_secrets(&self) -> Result<()> {
        match self.env.names().find(|&name| self.secrets.contains_key(name)) {
            Some(name) => {
                Err(Diagnostic::new(format!("`{name}` is a secret too"), self.locate(&format!("env.{name}")))
                    .help("remove it from `[env]`: this value would replace the secret's placeholder"))
            }
            None => Ok(()),
        }
    }

    fn order_services(&mut self) -> Result<()> {
        // Resources are always ready first, so naming one in `after` is allowed and has no effect.
        let mut resources: Vec<_> = self.resources().map(|resource| resource.name).collect();
        resources.retain(|&name| !self.services.contains_key(name));
        for service in self.services.values_mut() {
            service.after.retain(|name| !resources.contains(&name.as_str()));
        }
        let after = |name: &str| self.locate(&format!("services.{name}.after"));
        for (name, service) in &self.services {
            if let Some(unknown) = service.after.iter().find(|&other| !self.services.contains_key(other)) {
                return Err(self.unknown_service(unknown).at(&after(name).narrow(unknown)));
            }
        }
        self.services = topological_sort(self.services.clone(), |_, service| service.after.clone()).map_err(
            |(name, cycle)| {
                Diagnostic::new(format!("these services wait for each other: {cycle}"), after(&name))
            },
        )?;
        Ok(())
    }
}

/// Puts each item after those that it `needs`, and otherwise keeps their order. The error is a name in a
/// cycle, and that cycle written out.
pub(super) fn topological_sort<T>(
    mut items: IndexMap<String, T>,
    needs: impl Fn(&str, &T) -> Vec<String>,
) -> Result<IndexMap<String, T>, (String, String)> {
    let mut ordered = IndexMap::new();
    for name in items.keys().cloned().collect::<Vec<_>>() {
        let mut chain = indexmap::IndexSet::from([name]);
        while let Some(last) = chain.last() {
            let needed = items.get(last).map(|item| needs(last, item)).unwrap_or_default();
            let Some(next) = needed.into_iter().find(|name| items.contains_key(name)) else {
                ordered.extend(items.swap_remove_entry(last));
                chain.pop();
                continue;
            };
            if let (start, false) = chain.insert_full(next.clone()) {
                let cycle: Vec<_> = chain.iter().skip(start).chain([&next]).map(String::as_str).collect();
                let cycle = cycle.join(" -> ");
                return Err((next, cycle));
            }
        }
    }
    Ok(ordered)
}
