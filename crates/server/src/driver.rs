//! What is particular to one kind of server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use sandtest_relay::Protocol;
use sandtest_resource::Record;
use sandtest_resource::trace::{Mark, Tally, Trace, Uncounted};
use sandtest_sandbox::{Capture, Command, Mount, Sandbox, User, View};
use sandtest_spec::config::{Server, SetupStep, SqlSource};

use crate::{Error, Result};

/// The facts about a kind of server that no configuration changes.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// The name of its table.
    pub name: &'static str,
    /// Its name in messages.
    pub title: &'static str,
    /// Where the app reaches it.
    pub port: u16,
    /// Its packages on conda-forge. `version` applies to the first.
    pub packages: &'static [&'static str],
    /// The protocol in which a relay traces it, unless it can tell what it does itself.
    pub relay: Option<Protocol>,
}

/// Where one run of a server takes place.
#[derive(Clone, Debug)]
pub struct Site {
    /// Its packages.
    pub prefix: PathBuf,
    /// Its data folder, which does not exist before the first run.
    pub data: String,
    /// Where it must listen, on the loopback alone.
    pub port: u16,
    /// Whether its data is kept, so that a write which it has confirmed must survive a power cut.
    pub is_durable: bool,
}

impl Site {
    /// One of the server's programs, by its path in the prefix.
    pub fn command(&self, program: &str, arguments: impl IntoIterator<Item = impl Into<String>>) -> Command {
        let argv = [self.prefix.join(program).display().to_string()].into_iter();
        let path = format!("{}:/usr/bin:/bin", self.prefix.join("bin").display());
        let command = Command::new(argv.chain(arguments.into_iter().map(Into::into)));
        command.envs([("HOME", "/tmp"), ("PATH", &path)]).cwd("/tmp").user(User::NOBODY)
    }

    /// How to run such a program to its end.
    pub fn capture(stdin: Option<Vec<u8>>) -> Capture {
        Capture { stdin, max_bytes: 64 << 20, ..Capture::within(Duration::from_mins(15)) }
    }
}

/// One thing that `migrations` or `seed` applies.
#[derive(Debug)]
pub enum Step {
    /// A file, which the driver applies.
    Script(Script),
    /// A command, which the stack runs.
    Command(SetupStep),
}

/// A file of the project, ready to apply.
#[derive(Debug)]
pub struct Script {
    /// Its path, as messages show it.
    pub name: String,
    /// What the server's client gets.
    pub contents: Vec<u8>,
}

/// What a line of a server's output is.
pub enum LogLine {
    /// A line for the stack's log.
    Text(String),
    /// Something that the app asked of the server.
    Operation(Record),
    /// Neither.
    Noise,
}

/// One kind of server, with its table of configuration. Most methods have a default that suits a server
/// without migrations.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// What it is.
    fn kind(&self) -> Kind;

    /// The keys that all servers have.
    fn settings(&self) -> &Server;

    /// The processes to run. The last is the server, and the others are there to help it.
    fn commands(&self, site: &Site) -> Vec<Command>;

    /// Makes a real query. It is repeated until it succeeds, and may also set up what each run needs.
    async fn probe(&self, sandbox: &Sandbox) -> Result<()>;

    /// The settings with which stored data must have been made to be of use, such as credentials.
    fn identity(&self) -> Vec<String> {
        Vec::new()
    }

    /// The other settings that change what initialising or migrating makes.
    fn cache_key(&self) -> Vec<String> {
        Vec::new()
    }

    /// The folder of its Unix socket, if it has one.
    fn socket_folder(&self) -> Option<Mount> {
        None
    }

    /// Creates the data folder, if the server does not.
    async fn initialise(&self, _view: &View, _site: &Site) -> Result<()> {
        Ok(())
    }

    /// Completes the data during the server's first run.
    async fn provision(&self, _view: &View, _site: &Site) -> Result<()> {
        Ok(())
    }

    /// Does what each later run needs before the app or a migration connects.
    async fn prepare(&self, _view: &View, _site: &Site) -> Result<()> {
        Ok(())
    }

    /// Its `migrations` and its `seed`.
    fn sources(&self) -> [&[SqlSource]; 2] {
        [&[], &[]]
    }

    /// Reads the files that an item of those names. Paths start from `dir` and must stay in `root`. It blocks.
    fn read(&self, item: &str, _dir: &Path, _root: &Path) -> Result<Vec<Script>> {
        Err(Error::Failed(format!("{} cannot apply the file {item}", self.kind().title)))
    }

    /// Applies one of those files.
    async fn apply(&self, _view: &View, _site: &Site, script: &Script) -> Result<()> {
        Err(Error::Failed(format!("{} cannot apply the file {}", self.kind().title, script.name)))
    }

    /// Whether migrated data may hold the time at which it was made. It errs towards yes.
    async fn may_hold_time(&self, _sandbox: &Sandbox) -> Result<bool> {
        Ok(true)
    }

    /// Has the server write to its files what it has confirmed and still holds in memory.
    async fn flush(&self, _sandbox: &Sandbox) -> Result<()> {
        Ok(())
    }

    /// Whether the app is waiting for a query that uses no processor time.
    async fn is_busy(&self, _sandbox: &Sandbox) -> Result<bool> {
        Ok(false)
    }

    /// Sorts a line of the server's output.
    fn read_log(&self, line: &str) -> LogLine {
        LogLine::Text(line.to_owned())
    }

    /// A new tracer, if the server runs SQL.
    fn sql_tracer(&self) -> Option<Box<dyn SqlTracer>> {
        None
    }
}

/// Asks a server which statements the app has run. A server that cannot be asked fails no call.
#[async_trait]
pub trait SqlTracer: Send + Sync {
    /// This moment, as the start of a trace.
    async fn mark(&self, sandbox: &Sandbox) -> Option<Mark>;

    /// Totals, of which only the difference between two means anything.
    async fn tally(&self, sandbox: &Sandbox) -> Result<Tally, Uncounted>;

    /// The statements since `start`.
    async fn trace(&self, sandbox: &Sandbox, start: &Mark) -> Trace;

    /// Closes any connection that it keeps.
    async fn disconnect(&self);
}
