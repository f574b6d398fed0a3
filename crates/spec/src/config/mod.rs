//! `sandtest.toml`, as plain data with every default filled in.
//!
//! Paths are absolute. Globs stay as they were typed and are relative to [`Config::dir`].

mod check;
mod env;
mod files;
mod hosts;
mod kubernetes;
mod mongodb;
mod mysql;
mod network;
mod overrides;
mod parse;
mod postgres;
mod rabbitmq;
mod resource;
mod s3;
mod sandbox;
mod server;
mod service;
mod sql;
mod suites;
mod testing;
mod valkey;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;

pub use self::env::{Env, Environment, SANDBOX_VARIABLES, SMTP_HOST, SMTP_PORT, STUB_URL};
pub use self::files::FileContents;
pub use self::hosts::LocalHost;
pub use self::kubernetes::Kubernetes;
pub use self::mongodb::Mongodb;
pub use self::mysql::Mysql;
pub use self::network::{Allow, HOST_LOOPBACK, HostPattern, Network, Publish, Secret};
pub use self::overrides::Overrides;
pub(crate) use self::parse::schema;
pub use self::postgres::{Postgres, Preset};
pub use self::rabbitmq::Rabbitmq;
pub use self::resource::Resource;
pub use self::s3::S3;
pub use self::sandbox::{Backend, Image, Mount, Sandbox, Writes, parse_cpus, parse_size};
pub use self::server::Server;
pub use self::service::{Ready, Scheme, Service, ServiceImage};
pub use self::sql::{Database, SqlSource};
pub use self::suites::{OpenApi, Suite};
pub use self::testing::{Reset, Tests, Unstubbed};
pub use self::valkey::Valkey;
use crate::Span;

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
    /// `[postgres]`.
    pub postgres: Option<Postgres>,
    /// `[mysql]`.
    pub mysql: Option<Mysql>,
    /// `[mongodb]`.
    pub mongodb: Option<Mongodb>,
    /// `[valkey]`.
    pub valkey: Option<Valkey>,
    /// `[s3]`.
    pub s3: Option<S3>,
    /// `[rabbitmq]`.
    pub rabbitmq: Option<Rabbitmq>,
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
            mysql: None,
            mongodb: None,
            valkey: None,
            s3: None,
            rabbitmq: None,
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
    /// Globs for the entries of `[env]` that a `[[setup]]` step gets. `None` means all.
    pub pass_env: Option<Vec<String>>,
    /// Whether a `[[setup]]` step may run at `/workspace`, so that other checkouts can use its result.
    pub portable: bool,
}

impl SetupStep {
    /// A step with every other key at its default.
    pub fn new(run: Run, cwd: impl Into<PathBuf>) -> Self {
        let timeout = Duration::from_mins(15);
        Self {
            run,
            cwd: cwd.into(),
            env: Env::default(),
            timeout,
            inputs: None,
            postgres: false,
            pass_env: None,
            portable: false,
        }
    }
}
