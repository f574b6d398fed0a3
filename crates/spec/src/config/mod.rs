//! `sandtest.toml`, as plain data with every default filled in.
//!
//! Paths are absolute. Globs stay as they were typed and are relative to [`Config::dir`].

mod check;
mod env;
mod kubernetes;
mod network;
mod overrides;
mod parse;
mod postgres;
mod resource;
mod sandbox;
mod suites;
mod testing;
mod valkey;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;

pub use self::env::{Env, Environment, SANDBOX_VARIABLES, SMTP_HOST, SMTP_PORT, STUB_URL};
pub use self::kubernetes::Kubernetes;
pub use self::network::{Allow, HOST_LOOPBACK, HostPattern, Network, Publish, Secret};
pub use self::overrides::Overrides;
pub(crate) use self::parse::schema;
pub use self::postgres::{Postgres, Preset, SqlSource};
pub use self::resource::Resource;
pub use self::sandbox::{Backend, Image, Mount, Sandbox, Writes, parse_cpus, parse_size};
pub use self::suites::{OpenApi, Suite};
pub use self::testing::{Reset, Tests, Unstubbed};
pub use self::valkey::Valkey;
use crate::{Pattern, Span};

/// The name of the configuration file.
pub const FILE_NAME: &str = "sandtest.toml";

/// Everything that describes a stack.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The folder of `sandtest.toml`, or the project's folder when there is no file.
    pub dir: PathBuf,
    /// `[sandbox]`.
    pub sandbox: Sandbox,
    /// `[env]`: variables for every command. See [`Config::environment`].
    pub env: Env,
    /// `[[setup]]`, in order.
    pub setup: Vec<SetupStep>,
    /// `[postgres]`; `None` means no database.
    pub postgres: Option<Postgres>,
    /// `[valkey]`.
    pub valkey: Option<Valkey>,
    /// `[services]`, ordered so that each comes after those it names in `after`.
    pub services: IndexMap<String, Service>,
    /// `[network]`.
    pub network: Network,
    /// `[secrets]`, by the name of the variable.
    pub secrets: IndexMap<String, Secret>,
    /// `[tests]`.
    pub tests: Tests,
    /// `[suites]`, by name.
    pub suites: IndexMap<String, Suite>,
    /// `[kubernetes]`.
    pub kubernetes: Kubernetes,
    pub(crate) origins: Origins,
}

impl Config {
    /// What an empty `sandtest.toml` in `dir` gives: a bare sandbox.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            sandbox: Sandbox::default(),
            env: Env::default(),
            setup: Vec::new(),
            postgres: None,
            valkey: None,
            services: IndexMap::new(),
            network: Network::default(),
            secrets: IndexMap::new(),
            tests: Tests::default(),
            suites: IndexMap::new(),
            kubernetes: Kubernetes::default(),
            origins: Origins::default(),
        }
    }

    /// Where the value of a dotted key was written, such as `services.api.env_file` or
    /// `setup.0.inputs`. It falls back to the enclosing table, then to [`Span::NONE`].
    pub fn locate(&self, mut key: &str) -> Span {
        loop {
            match (self.origins.0.get(key), key.rsplit_once('.')) {
                (Some(span), _) => return span.clone(),
                (None, Some((parent, _))) => key = parent,
                (None, None) => return Span::NONE,
            }
        }
    }

    /// Every table of variables: those of steps, services and suites, and `[env]`.
    pub fn env_tables(&self) -> impl Iterator<Item = &Env> {
        let steps = self.setup.iter().chain(self.resource_commands()).map(|step| &step.env);
        let services = self.services.values().map(|service| &service.env);
        steps.chain(services).chain(self.suites.values().map(|suite| &suite.env)).chain([&self.env])
    }

    /// The name and port of the service that gets a request with only a path.
    pub fn default_service(&self) -> Option<(&str, u16)> {
        let only = |wanted: &dyn Fn(&str, &Service) -> bool| {
            let mut found = self.services.iter().filter(|(name, service)| wanted(name, service));
            match (found.next(), found.next()) {
                (Some((name, service)), None) => Some((name.as_str(), service.port?)),
                _ => None,
            }
        };
        match &self.tests.service {
            Some(chosen) => only(&|name, _| name == chosen),
            None => only(&|_, service| matches!(service.ready, Ready::Http(_)))
                .or_else(|| only(&|_, service| service.port.is_some())),
        }
    }
}

/// Positions by dotted key. They are ignored in comparisons, so that editing a comment does not change the
/// configuration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origins(pub IndexMap<String, Span>);

impl PartialEq for Origins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A command, as `run` gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Run {
    /// A script for `sh -c`.
    Shell(String),
    /// A program and its arguments; never empty.
    Args(Vec<String>),
}

impl Run {
    /// The program and its arguments.
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["sh".into(), "-c".into(), script.clone()],
            Self::Args(args) => args.clone(),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(script) => f.write_str(script.trim()),
            Self::Args(args) => f.write_str(&args.join(" ")),
        }
    }
}

/// A command whose result is cached: a `[[setup]]` step, or a command in `migrations` or `seed`.
#[derive(Clone, Debug, PartialEq)]
pub struct SetupStep {
    /// The command.
    pub run: Run,
    /// Where it runs; by default [`Config::dir`].
    pub cwd: PathBuf,
    /// Its own variables.
    pub env: Env,
    /// How long it may take.
    pub timeout: Duration,
    /// Globs of files that it depends on, besides those that it is seen to read.
    pub inputs: Option<Vec<String>>,
    /// Whether a `[[setup]]` step gets an empty scratch database and `psql`.
    pub postgres: bool,
}

impl SetupStep {
    /// A step with every other key at its default.
    pub fn new(run: Run, cwd: impl Into<PathBuf>) -> Self {
        let timeout = Duration::from_mins(15);
        Self { run, cwd: cwd.into(), env: Env::default(), timeout, inputs: None, postgres: false }
    }
}

/// A long-running process.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// The command.
    pub run: Run,
    /// Where it runs; by default [`Config::dir`].
    pub cwd: PathBuf,
    /// Its own variables.
    pub env: Env,
    /// A dotenv file on the host, for [`Loader::env_file`](crate::Loader::env_file).
    pub env_file: Option<PathBuf>,
    /// Where it listens; also given to it as `PORT`.
    pub port: Option<u16>,
    /// How to tell that it is ready.
    pub ready: Ready,
    /// Other services that must be ready first. Resources always are.
    pub after: Vec<String>,
    /// How long to wait for it to be ready.
    pub timeout: Duration,
}

impl Service {
    /// A service with every other key at its default.
    pub fn new(run: Run, cwd: impl Into<PathBuf>, port: Option<u16>) -> Self {
        Self {
            run,
            cwd: cwd.into(),
            env: Env::default(),
            env_file: None,
            port,
            ready: if port.is_some() { Ready::Port } else { Ready::AtOnce },
            after: Vec::new(),
            timeout: Duration::from_mins(1),
        }
    }
}

/// How to tell that a service is ready. `Port` and `Http` come only with a port.
#[derive(Clone, Debug, PartialEq)]
pub enum Ready {
    /// It has been started.
    AtOnce,
    /// Its port accepts a connection.
    Port,
    /// A request for this path gets a status below 400.
    Http(String),
    /// A line of its output matches.
    Log(Pattern),
    /// This command exits with 0.
    Run(Run),
}
