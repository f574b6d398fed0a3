//! A real Postgres in a sandbox: server, migrations and reset.
//!
//! A stack gets it from [`factory`], and uses it as any other [resource](sandtest_resource).

mod build;
mod client;
mod cluster;
mod definition;
mod error;
mod kept;
mod migrations;
mod postgres;
mod preset;
mod psql;
mod reset;
mod resource;
mod server;
mod settings;
mod sql;
mod trace;

pub use client::{Credentials, connect};
pub use definition::Definition;
pub use error::Error;
pub use postgres::Postgres;
pub use psql::ScriptFailure;
pub use resource::{check, factory};
use sandtest_resource::{Commands, LogSink, NoCommands, Options};

/// Where the server's Unix socket is.
const SOCKET_FOLDER: &str = "/run/postgresql";
/// The name of the shared folder that a view mounts at [`SOCKET_FOLDER`] to reach the socket.
const SOCKET_SHARE: &str = "postgres";
