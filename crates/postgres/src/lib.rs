//! A real Postgres in a sandbox: server, migrations and reset.
//!
//! A stack uses it in this order:
//!
//! 1. [`Blueprint::new`] reads the SQL files and finds a build, before anything starts.
//! 2. [`Blueprint::start`] runs the server on the migrated cluster, which is cached.
//! 3. Once the services are ready: [`Postgres::seed`], then [`Postgres::take_baseline`].
//! 4. Between tests: [`Postgres::reset`]. If that answers [`Reset::NeedsRestore`], the stack stops
//!    its services, calls [`Postgres::restore`], starts them again and repeats step 3. If any of
//!    that fails, it calls [`Postgres::roll_back`].

mod blueprint;
mod build;
mod client;
mod cluster;
mod commands;
mod error;
mod kept;
mod migrations;
mod postgres;
mod preset;
mod psql;
mod reset;
mod server;
mod settings;
mod sql;
pub mod trace;

use std::path::PathBuf;
use std::sync::Arc;

use sandtest_store::Reuse;

pub use blueprint::{Blueprint, NoCommands, check};
pub use client::{Credentials, connect};
pub use commands::{CommandError, Commands};
pub use error::Error;
pub use postgres::{Postgres, Reset, SeedReuse};
pub use psql::ScriptFailure;

/// Where the server's Unix socket is.
pub const SOCKET_FOLDER: &str = "/run/postgresql";
/// The name of the shared folder that a view mounts at [`SOCKET_FOLDER`] to reach the socket.
pub const SOCKET_SHARE: &str = "postgres";

/// How to run the server.
#[derive(Clone, Default)]
pub struct Options {
    /// A host folder that keeps the data and snapshots, so that a later start resumes with them.
    /// Without one they end with the sandbox.
    pub keep_in: Option<PathBuf>,
    /// Whether a cached cluster will do.
    pub reuse: Reuse,
    /// A sandbox to build the cluster in, if not the server's own. It is closed afterwards.
    pub build_sandbox: Option<sandtest_sandbox::Sandbox>,
    /// Receives each line of the server's log, once it has started.
    pub log: Option<LogSink>,
    /// Whether anybody may ask for a [trace](Postgres::trace). The configuration can still turn that off.
    pub trace: bool,
    /// Whether to do without the copies and triggers of the quick reset. A reset then takes a restore.
    pub no_quick_reset: bool,
    /// Whether anybody may take a [snapshot](Postgres::snapshot), for which the server writes a fuller log.
    pub snapshots: bool,
    /// Lets a database that is not kept start with its seed in place. Once the services are ready, ask
    /// [`Postgres::seed_came_too_early`].
    pub seed_reuse: Option<SeedReuse>,
}

/// Takes one line of the server's log.
pub type LogSink = Arc<dyn Fn(&str) + Send + Sync>;
