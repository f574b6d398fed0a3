//! A resource before it starts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use sandtest_sandbox::{Capabilities, Mount, Sandbox};
use sandtest_spec::Config;
use sandtest_store::{Entry, Key, Progress, Reuse, Store};

use crate::{Commands, NoCommands, Resource, Result, SeedReuse};

/// What a [`Factory`] is made from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The whole configuration, which has the resource's table.
    pub config: &'a Config,
    /// The project's folder, which the resource's files must stay inside.
    pub root: &'a Path,
    /// What the backend that will run it can do.
    pub capabilities: Capabilities,
    /// Where downloads and migrated data are cached.
    pub store: &'a Store,
    /// Where downloads and migrations are reported.
    pub progress: &'a Progress,
}

/// A resource that can be started: its files have been read, and its programs are at hand.
#[async_trait]
pub trait Factory: Send + Sync {
    /// The name of its table.
    fn name(&self) -> &'static str;

    /// The folder of its client programs, which goes on the app's `PATH`.
    fn programs(&self) -> &Path;

    /// The package that holds those programs, unless they are the host's.
    fn package(&self) -> Option<&Entry>;

    /// Identifies the server's build, for the cache key of whatever is made with it.
    fn build_key(&self) -> Key;

    /// The folder of its Unix socket, for the app's views, if it has one.
    fn socket_folder(&self) -> Option<Mount> {
        None
    }

    /// Runs the server on migrated data. It returns once the server takes queries.
    async fn start(
        &self,
        sandbox: &Sandbox,
        commands: &dyn Commands,
        options: Options,
    ) -> Result<Box<dyn Resource>>;

    /// Runs a server with no migrations, whose data is thrown away, for a command whose result is cached.
    async fn start_scratch(&self, sandbox: &Sandbox) -> Result<Box<dyn Resource>> {
        self.start(sandbox, &NoCommands, Options::default()).await
    }
}

/// How to run a resource's server.
#[derive(Clone, Default)]
pub struct Options {
    /// A host folder that keeps the data and snapshots, so that a later start resumes with them.
    /// Without one they end with the sandbox.
    pub keep_in: Option<PathBuf>,
    /// Whether cached migrated data will do.
    pub reuse: Reuse,
    /// A sandbox to run the migrations in, if not the server's own.
    pub build_sandbox: Option<Sandbox>,
    /// Receives each line of the server's log, once it has started.
    pub log: Option<LogSink>,
    /// Whether anybody may ask for a [trace](Resource::trace). The configuration can still turn that off.
    pub trace: bool,
    /// Whether to skip what the [quick reset](Resource::reset) needs. A reset then takes a restore.
    pub no_quick_reset: bool,
    /// Whether anybody may take a [snapshot](Resource::snapshot).
    pub snapshots: bool,
    /// Lets data that is not kept start with its seed in place. Once the services are ready, ask
    /// [`Resource::seed_came_too_early`].
    pub seed_reuse: Option<SeedReuse>,
}

/// Takes one line of a server's log.
pub type LogSink = Arc<dyn Fn(&str) + Send + Sync>;
