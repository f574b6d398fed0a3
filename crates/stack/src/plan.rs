//! Everything that is needed to start a stack, as plain data.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtest_resource::SeedReuse;
use sandtest_sandbox::Capabilities;
use sandtest_spec::config::{Config, Env, FILE_NAME, Overrides};
use sandtest_store::{Reuse, Store};

use crate::config_file::{config_folder, loader, real_folder};
use crate::project::{self, Globs};
use crate::{Error, LogQuery, NETWORK, Name, Preloads, Published, Result, Variables};

/// A stack that has not been started.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// What `sandtest.toml` and the command line say.
    pub config: Config,
    /// What only a front end can ask for.
    pub options: Options,
    /// The file that `config` came from.
    pub file: Option<PathBuf>,
    /// The arguments of each [`Self::apply`], which are applied again when the file is reloaded.
    pub(crate) applied: Vec<(Overrides, PathBuf)>,
    /// Host variables that take precedence over this process's environment. They may be secrets, so they are
    /// never stored.
    pub(crate) inherited: Variables,
}

/// Choices that `sandtest.toml` has no key for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Run the set-up steps and migrations again, even if their results are cached.
    pub no_cache: bool,
    /// Mount no project in the sandbox.
    pub without_project: bool,
    /// Take no baseline, because no reset is expected. A reset that comes anyway is a full restore.
    pub skip_baseline: bool,
    /// Copy no tables and add no triggers for the quick reset, but trace as usual. A reset of the
    /// database that comes anyway is a full restore.
    pub no_quick_reset: bool,
    /// Let a throwaway stack take [snapshots](crate::Stack::snapshot) of its data, as a long-lived one can.
    pub data_snapshots: bool,
    /// The host folder to which the files of each service's `collect` are copied when the service is stopped.
    pub artifacts: Option<PathBuf>,
    /// Shared by the throwaway stacks of one run on unchanged files, so that later stacks can skip a slow
    /// seed.
    pub seed_reuse: Option<SeedReuse>,
    /// Shared by the throwaway stacks of one project, so that later ones can skip the imports of each service with
    /// `preload`.
    pub preloads: Option<Preloads>,
    /// Keep set-up steps and `allow` away from the host's private network.
    pub public_only: bool,
    /// Where commands start.
    pub workdir: Option<PathBuf>,
    /// Who commands run as, in the form of an image's `USER`.
    pub user: Option<String>,
    /// The sandbox's host name.
    pub hostname: Option<String>,
    /// Read-only layers above the image, lowest first, such as a copy of [`Record::files`](crate::Record::files).
    pub layers: Vec<PathBuf>,
    /// Mounts beyond those of `config`.
    pub mounts: Vec<ExtraMount>,
    /// Ports to publish on any address of the host; port 0 there means a free one.
    pub ports: Vec<Published>,
    /// Arbitrary metadata that a front end stores with a long-lived stack.
    pub labels: BTreeMap<String, String>,
    /// Stop a long-lived stack this long after it started.
    pub max_duration: Option<Duration>,
    /// Stop a long-lived stack that nobody has used for this long.
    pub idle_timeout: Option<Duration>,
}

/// A mount that `sandtest.toml` cannot describe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraMount {
    /// What is mounted.
    pub source: MountSource,
    /// The absolute path in the sandbox.
    pub guest: PathBuf,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Whether its files are barred from being executed.
    pub no_exec: bool,
}

/// The source of an [`ExtraMount`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountSource {
    /// A file or folder of the host.
    Host(PathBuf),
    /// A [`Volume`](crate::Volume), which must exist.
    Volume(Name),
    /// An empty folder in memory, with a size limit in bytes.
    Memory(Option<u64>),
}

impl Plan {
    /// A plan for a configuration that was made in code.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            options: Options::default(),
            file: None,
            applied: Vec::new(),
            inherited: Variables::new(),
        }
    }

    /// A plan with the default configuration and `dir` as its project. It ignores any `sandtest.toml`.
    pub fn bare(dir: &Path) -> Result<Self> {
        let mut config = Config::new(real_folder(dir)?);
        config.sandbox.root = Some(config.dir.clone());
        Ok(Self::new(config))
    }

    /// Reads the `sandtest.toml` in `dir` or above. Without one, the plan is [bare](Self::bare).
    pub fn find(dir: &Path) -> Result<Self> {
        match Self::require(dir) {
            Err(Error::NoConfig(_)) => Self::bare(dir),
            found => found,
        }
    }

    /// Reads the `sandtest.toml` in `dir` or above.
    pub fn require(dir: &Path) -> Result<Self> {
        let file = Self::locate(dir)?;
        let config = loader(&real_folder(dir)?).config(&file)?;
        Ok(Self { file: Some(file), ..Self::new(config) })
    }

    /// The path of the `sandtest.toml` in `dir` or above.
    pub fn locate(dir: &Path) -> Result<PathBuf> {
        let dir = real_folder(dir)?;
        config_folder(&dir).map(|folder| folder.join(FILE_NAME)).ok_or(Error::NoConfig(dir))
    }

    /// Applies command-line options, whose relative paths start from `cwd`.
    pub fn apply(&mut self, overrides: Overrides, cwd: &Path) {
        if overrides != Overrides::default() {
            self.config.apply(overrides.clone(), cwd);
            self.applied.push((overrides, cwd.to_owned()));
        }
    }

    /// The plan to resume a stack with: its file is read again, and `no_cache` is turned off.
    pub fn reloaded(&self) -> Result<Self> {
        let mut plan = self.clone();
        plan.options.no_cache = false;
        if let Some(file) = &self.file {
            plan.config = loader(&self.config.dir).config(file)?;
            self.applied.iter().for_each(|(overrides, cwd)| plan.config.apply(overrides.clone(), cwd));
        }
        Ok(plan)
    }

    /// What its backend can do.
    pub fn capabilities(&self) -> Capabilities {
        Capabilities::of(self.config.sandbox.backend)
    }

    /// The folder that the sandbox would see as its project. `None` with [`Options::without_project`].
    pub fn root(&self, store: &Store) -> Result<Option<PathBuf>> {
        if self.options.without_project {
            return Ok(None);
        }
        project::root(&self.config, store, std::env::home_dir().as_deref()).map(Some)
    }

    /// The files that `[tests] files` matches, sorted and absolute. It blocks.
    pub fn test_files(&self) -> Result<Vec<PathBuf>> {
        Ok(Globs::new(&self.config.dir, &self.config.tests.files)?.files()?.into_iter().collect())
    }

    /// Fails unless this plan, which the stack `name` was started from, is of the same project as `other`.
    pub fn check_same_project(&self, name: &Name, other: &Self) -> Result<()> {
        if self.file == other.file {
            return Ok(());
        }
        let origin = match &self.file {
            Some(file) => format!("belongs to the project in {}", file.parent().unwrap_or(file).display()),
            None => format!("was started without a {FILE_NAME}"),
        };
        Err(Error::Usage(format!(
            "the stack `{name}` {origin}, so it is not this project's; choose another name"
        )))
    }

    /// The value of `${host:NAME}`, or of the secret `name`.
    pub(crate) fn host_variable(&self, name: &str) -> Option<String> {
        self.inherited.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// The values of all the variables that the configuration takes from the host.
    pub(crate) fn host_variables(&self) -> Variables {
        let config = &self.config;
        let names =
            config.env_tables().flat_map(Env::host_names).chain(config.secrets.keys().map(String::as_str));
        names.filter_map(|name| Some((name.to_owned(), self.host_variable(name)?))).collect()
    }

    /// Removes the published ports and the time limits, which a replica must not share with the original
    /// stack.
    pub(crate) fn drop_ports_and_limits(&mut self) {
        self.applied.iter_mut().for_each(|(overrides, _)| overrides.publish.clear());
        self.config.network.publish.clear();
        self.options.ports.clear();
        (self.options.max_duration, self.options.idle_timeout) = (None, None);
    }

    pub(crate) fn reuse(&self) -> Reuse {
        if self.options.no_cache { Reuse::Never } else { Reuse::IfPresent }
    }

    /// Whether a resource or a stub, from the plan or from a test file, might respond to an HTTPS request.
    pub(crate) fn may_stub(&self) -> bool {
        let may_run_tests = self.file.is_some();
        let has_stand_in = self.config.resources().any(|resource| !resource.stands_in_for.is_empty());
        may_run_tests
            || has_stand_in
            || self.config.network.stubs.is_some()
            || !self.config.secrets.is_empty()
    }

    pub(crate) fn sandbox_options(&self) -> sandtest_sandbox::Options {
        let options = sandtest_sandbox::Options::for_config(&self.config);
        sandtest_sandbox::Options {
            hostname: self.options.hostname.clone().unwrap_or(options.hostname),
            ..options
        }
    }

    /// Checks that `name` is a service or one of `others`.
    pub(crate) fn check_service(&self, name: &str, others: &[&str]) -> Result<()> {
        let known: Vec<_> =
            self.config.services.keys().map(String::as_str).chain(others.iter().copied()).collect();
        let help = match known.as_slice() {
            known if known.contains(&name) => return Ok(()),
            [] => "this stack has none".to_owned(),
            known => format!("choose from {}", known.join(", ")),
        };
        Err(Error::Usage(format!("there is no service `{name}`; {help}")))
    }

    pub(crate) fn check_log_source(&self, query: &LogQuery) -> Result<()> {
        let Some(source) = &query.source else { return Ok(()) };
        let others: Vec<_> = self.config.resources().map(|resource| resource.name).chain([NETWORK]).collect();
        self.check_service(source, &others)
    }

    /// Whether the command line, rather than the file, asked to publish `port`.
    pub fn publishes_from_command_line(&self, port: u16) -> bool {
        self.applied.iter().flat_map(|(overrides, _)| &overrides.publish).any(|publish| publish.port == port)
    }
}
