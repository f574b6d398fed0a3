//! Serves a stack to Codex through its exec-server protocol.
//!
//! A [`Server`] speaks JSON-RPC on a WebSocket [`Listener`] or on a pair of pipes. Each connection is
//! attached to a session, which owns the processes and outlives the connection by the resume period. File
//! handles and HTTP requests end with the connection.

mod connection;
mod dial;
mod environment;
mod error;
mod files;
mod http;
mod peer;
mod policy;
mod process;
mod rpc;
mod server;
mod session;
mod state;
mod transport;

pub use self::error::Error;
pub use self::server::Server;
pub use self::state::Edits;
pub use self::transport::{Address, Listener, Secret};
