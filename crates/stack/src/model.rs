//! What a stack reports. All of it is plain data, because it may cross the keeper's socket.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use indexmap::IndexMap;
use sandtest_resource::trace::Mark;
use sandtest_sandbox::{Limits, User};
use sandtest_spec::config::Backend;
use serde::{Deserialize, Serialize};

/// The source of the log's lines about outbound calls.
pub const NETWORK: &str = "network";
/// The source of the log's lines that sandtest writes itself.
pub(crate) const SANDBOX: &str = "sandbox";

/// Environment variables, in the order in which they were first set.
pub type Variables = IndexMap<String, String>;

/// What is known about a stack once it is ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    /// The name of a long-lived stack.
    pub name: Option<crate::Name>,
    /// What isolates it.
    pub backend: Backend,
    /// The project's folder, which has the same path inside. `None` for a sandbox with no project.
    pub root: Option<PathBuf>,
    /// Where commands start.
    pub workdir: PathBuf,
    /// Who commands run as.
    pub user: User,
    /// The whole environment of a command.
    pub env: Variables,
    /// The names that test files may use: `DATABASE_URL`, `APP_URL` and the like, secrets and `[env]`.
    pub variables: Variables,
    /// Every service, with its port if it has one.
    pub services: IndexMap<String, Option<u16>>,
    /// The service that gets a request with only a path.
    pub default_service: Option<String>,
    /// The names that lead to its services and resources.
    pub routes: crate::Routes,
    /// The names of its resources, such as `postgres`.
    pub resources: Vec<String>,
    /// Whether one of the resources is a database on which tests can run SQL.
    pub has_database: bool,
    /// The folders in which resources have their Unix sockets, by the resources' names.
    pub socket_folders: IndexMap<String, PathBuf>,
    /// The names and values that the engine redacts, so that its clients can redact them too.
    pub confidential: Vec<(String, String)>,
    /// The ports that are published on the host.
    pub published: Vec<Published>,
    /// The resource limits that are in force.
    pub limits: Limits,
    /// Warnings from the start, such as a limit that is not in force.
    pub warnings: Vec<String>,
}

/// A port of the sandbox that the host can connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Published {
    /// Where to connect on the host.
    pub host: std::net::SocketAddr,
    /// The port in the sandbox.
    pub port: u16,
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} is published on {}", self.port, self.host)
    }
}

/// A service or a resource that ended without being asked to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceExit {
    /// Its name.
    pub service: String,
    /// How it ended, as the rest of a sentence: `exited with code 3`.
    pub how: String,
    /// Its last lines of output.
    pub tail: Vec<String>,
}

impl ServiceExit {
    /// The service's name and how it ended, without its output.
    pub fn headline(&self) -> String {
        format!("service `{}` {}", self.service, self.how)
    }
}

impl fmt::Display for ServiceExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.headline(), Tail(&self.tail))
    }
}

/// Shows the last lines of some output below a message.
pub(crate) struct Tail<'a>(pub &'a [String]);

impl fmt::Display for Tail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("\nIt printed nothing.");
        }
        f.write_str("\nIts last output:")?;
        self.0.iter().try_for_each(|line| write!(f, "\n  | {line}"))
    }
}

/// The options of a reset. By default, every resource's data goes back to its baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reset {
    /// Leave the data as it is, and only restart the services that have ended.
    pub keep_data: bool,
    /// The resources whose data and connections are left as they are.
    pub except: Vec<String>,
    /// A snapshot to restore instead of the baseline.
    pub snapshot: Option<String>,
    /// Check the data afterwards, and fail if it differs from the baseline or the snapshot.
    pub verify: bool,
}

/// What a reset had to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ResetOutcome {
    /// Why a quick reset was not safe, if the resources were restored in full.
    pub full_restore: Option<String>,
    /// The services that were started again. Connections to them are gone.
    pub restarted: Vec<String>,
    /// The services and resources that exited by themselves before or during the reset.
    pub exits: Vec<ServiceExit>,
}

/// Something that a test does to a service or a resource on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// What clients send arrives this much later.
    Latency(std::time::Duration),
    /// Open connections are reset, and new ones are refused.
    Down,
    /// Open connections are reset, once.
    Reset,
    /// No data arrives in either direction.
    Hang,
    /// A service is killed. A resource is down, and keeps its data.
    Kill,
}

/// The rest of a sentence about its target.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latency(delay) => write!(f, "has a latency of {delay:?}"),
            Self::Down => f.write_str("is down"),
            Self::Reset => f.write_str("has had its connections reset"),
            Self::Hang => f.write_str("hangs"),
            Self::Kill => f.write_str("has been killed"),
        }
    }
}

/// What a restart did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restarted {
    /// The services that were started.
    pub services: Vec<String>,
    /// Names the files in which a later change in the checkout has replaced a write from the sandbox.
    pub warning: Option<String>,
}

/// A position in the log. The default is its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogCursor(pub u64);

/// The current end of everything that a stack records, from which a later read can continue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursors {
    /// For [`Stack::logs`](crate::Stack::logs).
    pub log: LogCursor,
    /// For [`Stack::calls`](crate::Stack::calls).
    pub calls: sandtest_egress::Cursor,
    /// For [`Stack::mail`](crate::Stack::mail).
    pub mail: sandtest_egress::Cursor,
    /// For the resources that are traced, by name.
    pub(crate) resources: BTreeMap<String, Mark>,
}

impl Cursors {
    /// Says whether a trace from here lists each SQL statement in its turn, with its connection.
    pub fn list_by_connection(&mut self, is_wanted: bool) {
        self.resources.values_mut().for_each(|mark| mark.by_connection = is_wanted);
    }
}

/// One line of output, without its line ending or colour codes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// Its position.
    pub cursor: LogCursor,
    /// When it arrived.
    pub time: jiff::Timestamp,
    /// The name of a service or a resource, or [`NETWORK`].
    pub source: String,
    /// The line.
    pub text: String,
}

/// Which log lines to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogQuery {
    /// The first position of interest.
    pub since: LogCursor,
    /// Only lines from this source.
    pub source: Option<String>,
    /// Only this many lines from the end.
    pub tail: Option<usize>,
    /// Wait this long for a line if there is none yet.
    pub wait: Option<std::time::Duration>,
}

/// Lines of the log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogPage {
    /// The lines, oldest first.
    pub lines: Vec<LogLine>,
    /// How many earlier lines were left out, by `tail` or by the log's cap.
    pub omitted: u64,
    /// Where the next read starts.
    pub next: LogCursor,
}
