//! Serves a stack to Codex through its exec-server protocol.
//!
//! A [`Server`] answers JSON-RPC on a WebSocket [`Listener`] or on a pair of pipes. Each connection
//! is attached to a session, which owns processes and outlives it for a while. File handles and
//! HTTP requests end with the connection.

mod connection;
mod environment;
mod files;
mod http;
mod policy;
mod process;
mod rpc;
mod server;
mod session;
mod transport;

pub use self::server::{Edits, Error, Server};
pub use self::transport::{Address, Listener, Secret};
