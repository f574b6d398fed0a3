//! `env` tables, and the variables that a stack gives its commands.

use std::borrow::Cow;
use std::collections::HashSet;

use globset::Glob;
use indexmap::IndexMap;

use super::{Config, SetupStep, postgres};
use crate::node::{Node, Result};
use crate::scope::Names;
use crate::template::{Reference, Template};
use crate::{Diagnostic, Diagnostics, Invalid, limits, redact};

/// What every command gets from its sandbox, with values that are known only once that has started.
pub const SANDBOX_VARIABLES: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
/// The value of `STUB_URL`.
pub const STUB_URL: &str = "http://stubs.sandtest.internal";
/// The value of `SMTP_HOST`.
pub const SMTP_HOST: &str = "mail.sandtest.internal";
/// The value of `SMTP_PORT`.
pub const SMTP_PORT: u16 = 587;

/// Variables with their final values.
pub type Environment = IndexMap<String, String>;

/// Looks up a variable of the caller's: `&|name| std::env::var(name).ok()`.
pub(super) type HostVariable<'a> = &'a dyn Fn(&str) -> Option<String>;

/// An `env` table, whose values may refer to other variables. Each entry comes after those that it uses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Env(pub(crate) IndexMap<String, Template>);

impl Env {
    /// The names that it sets.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The caller's variables that it reads with `${host:NAME}`.
    pub fn host_names(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(Template::references).filter_map(|reference| match reference {
            Reference::Host { name, .. } => Some(name.as_str()),
            Reference::Variable(_) => None,
        })
    }

    /// Adds the entries of another table, which replace those of the same name.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Reads `NAME=VALUE`.
    pub fn parse_assignment(text: &str) -> Result<(String, String), Invalid> {
        let (name, value) = text.split_once('=').ok_or_else(|| Invalid::new("expected `NAME=VALUE`"))?;
        Ok((Self::check_name(name)?, value.to_owned()))
    }

    /// Reads the name of a variable.
    pub fn check_name(name: &str) -> Result<String, Invalid> {
        if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.-:".contains(c)) {
            return Ok(name.to_owned());
        }
        Err(Invalid::new(format!("`{}` is not a name for an environment variable", name.escape_debug())))
    }

    pub(super) fn used_names(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(Template::variables)
    }

    /// The entries that one of the globs matches, with those that they or `own` refer to.
    fn select(&self, globs: &[String], own: &Self) -> Self {
        let globs: Vec<_> =
            globs.iter().filter_map(|glob| Some(Glob::new(glob).ok()?.compile_matcher())).collect();
        let mut used: HashSet<_> = own.used_names().collect();
        let mut selected = IndexMap::new();
        // An entry comes after those that it uses, so one pass from the end finds them all.
        for (name, value) in self.0.iter().rev() {
            if used.contains(name.as_str()) || globs.iter().any(|glob| glob.is_match(name)) {
                used.extend(value.variables());
                selected.insert(name.clone(), value.clone());
            }
        }
        selected.reverse();
        Self(selected)
    }

    pub(super) fn read(node: &Node) -> Result<Self> {
        let mut entries = IndexMap::new();
        for entry in node.entries()? {
            if entry.value.scalar()?.contains('\0') {
                return Err(entry.value.error("a variable cannot hold a zero character"));
            }
            entries.insert(entry.key_node().parse(Self::check_name)?, Template::read(&entry.value)?);
        }
        // A value that uses its own name, as in `PATH = "bin:${PATH}"`, refers to the value from before this
        // table.
        let needs = |name: &str, value: &Template| {
            value.variables().filter(|&used| used != name).map(Into::into).collect()
        };
        super::check::topological_sort(entries, needs).map(Self).map_err(|(name, cycle)| {
            let span = node.get(&name).unwrap_or(node).span.clone();
            Diagnostic::new(format!("these variables need each other: {cycle}"), span)
        })
    }
}

/// Takes every value literally.
impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), Template::literal(value.into()))).collect())
    }
}

impl Config {
    /// The stack's own variables: those of its resources, `APP_URL`, `STUB_URL` and the mail catcher's.
    pub fn variables(&self) -> Environment {
        let mut variables: Environment = self.resources().flat_map(|resource| resource.variables).collect();
        if let Some((_, port)) = self.default_service() {
            variables.insert("APP_URL".into(), self.scheme(port).origin(port));
        }
        variables.insert("STUB_URL".into(), STUB_URL.into());
        variables.insert("SMTP_HOST".into(), SMTP_HOST.into());
        variables.insert("SMTP_PORT".into(), SMTP_PORT.to_string());
        variables
    }

    /// The names that a test or a stub may use without defining them.
    pub fn test_variable_names(&self) -> Names {
        let mut names: Names = self.variables().into_keys().chain(self.secrets.keys().cloned()).collect();
        for (name, value) in &self.env.0 {
            let is_per_service = |used: &str| {
                (used == "PORT" || (used != name && self.env.0.contains_key(used))) && !names.contains(used)
            };
            if !value.variables().any(is_per_service) {
                names.insert(name.clone());
            }
        }
        names
    }

    /// A command's whole environment: `base`, then `[env]`, then the command's `own` table.
    ///
    /// `base` is what the command has before those: `PATH` and the like, an `env_file`, and whichever of
    /// [`Config::variables`], the secrets' placeholders and `PORT` it gets. An entry of `[env]` is left out
    /// if it needs one of those that the command does not get, such as `DATABASE_URL` in a set-up step.
    pub fn environment(
        &self,
        base: Environment,
        own: &Env,
        host: HostVariable<'_>,
    ) -> Result<Environment, Diagnostics> {
        self.fill(base, &self.env, own, host)
    }

    /// Like [`Self::environment`], with only the entries of `[env]` that the step's `pass_env` names.
    pub fn step_environment(
        &self,
        base: Environment,
        step: &SetupStep,
        host: HostVariable<'_>,
    ) -> Result<Environment, Diagnostics> {
        let Some(globs) = &step.pass_env else { return self.environment(base, &step.env, host) };
        let shared = self.env.select(globs, &step.env);
        let mut environment = self.fill(base, &shared, &step.env, host)?;
        // It changes with the app's port, and no app runs yet.
        if shared.names().chain(step.env.names()).all(|name| name != "APP_URL") {
            environment.shift_remove("APP_URL");
        }
        Ok(environment)
    }

    /// Like [`Self::environment`], for a `base` that has `[env]` in it already.
    pub fn extend_environment(
        &self,
        base: Environment,
        own: &Env,
        host: HostVariable<'_>,
    ) -> Result<Environment, Diagnostics> {
        self.fill(base, &Env::default(), own, host)
    }

    fn fill(
        &self,
        base: Environment,
        shared: &Env,
        own: &Env,
        host: HostVariable<'_>,
    ) -> Result<Environment, Diagnostics> {
        let stack = self.variables();
        let has_port = self.services.values().any(|service| service.port.is_some());
        let mut optional: HashSet<&str> =
            stack.keys().chain(self.secrets.keys()).map(String::as_str).collect();
        if has_port {
            optional.insert("PORT");
        }

        let (mut environment, mut errors, mut bytes) = (base, Diagnostics::default(), 0);
        let shared = shared.0.iter().map(|entry| (entry, true));
        for ((name, template), is_shared) in shared.chain(own.0.iter().map(|entry| (entry, false))) {
            let missing: Vec<_> =
                template.variables().filter(|&used| !environment.contains_key(used)).collect();
            if is_shared && !missing.is_empty() && missing.iter().all(|used| optional.contains(used)) {
                optional.insert(name);
                continue;
            }
            let value = template.render(|reference| match reference {
                Reference::Variable(used) => match environment.get(used) {
                    Some(value) => Ok(Cow::from(value)),
                    None => Err(self.undefined(used, &environment)),
                },
                Reference::Host { name, default } => {
                    let (value, default) = (host(name), default.as_deref());
                    redact::register_from_host(self, name, value.as_deref().unwrap_or_default(), default);
                    host_value(name, value, default).map(Cow::from)
                }
            });
            let value = errors.keep(value).unwrap_or_default();
            bytes += value.len();
            if bytes > limits::EXPANDED_BYTES {
                return Err(limits::too_many_copies().at(template.span()).into());
            }
            environment.insert(name.clone(), value);
        }
        errors.or_ok(environment)
    }

    fn undefined(&self, name: &str, defined: &Environment) -> Invalid {
        let is_in_env = self.env.0.contains_key(name);
        let why = match name {
            "PORT" => "only a service with a `port` has it",
            "APP_URL" if self.default_service().is_none() => {
                "give one service a `port`, or name one as `service` under `[tests]`"
            }
            _ if postgres::VARIABLES.contains(&name) && self.postgres.is_some() => {
                "a set-up step has a database only with `postgres = true`"
            }
            _ if self.resources().any(|resource| resource.variables.contains_key(name)) => {
                "a set-up step runs before that server starts"
            }
            _ if postgres::VARIABLES.contains(&name) => "add a `[postgres]` table",
            "MYSQL_URL" if !is_in_env => "add a `[mysql]` table",
            "MONGODB_URL" if !is_in_env => "add a `[mongodb]` table",
            "REDIS_URL" if !is_in_env => "add a `[valkey]` table",
            "AWS_ENDPOINT_URL_S3" if !is_in_env => "add an `[s3]` table",
            "AMQP_URL" if !is_in_env => "add a `[rabbitmq]` table",
            _ if is_in_env && self.env.used_names().any(|used| used != name) => {
                "its value in `[env]` needs a variable that this command does not have"
            }
            _ => {
                let help = match crate::nearest(name, defined.keys().map(String::as_str)) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!(
                        "write `${{host:{name}}}` for the caller's variable, or `$${{{name}}}` for that text"
                    ),
                };
                return Invalid::new(format!("unknown variable `{name}`")).help(help);
            }
        };
        Invalid::new(format!("the variable `{name}` is not set here")).help(why)
    }
}

/// As in a shell, a default also replaces an empty value.
fn host_value(name: &str, value: Option<String>, default: Option<&str>) -> Result<String, Invalid> {
    match (value, default) {
        (Some(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => Ok(default.to_owned()),
        (_, None) => Err(Invalid::new(format!("the variable `{name}` is not set on the host"))
            .help(format!("set it, or give a default: `${{host:{name}:-default}}`"))),
    }
}
