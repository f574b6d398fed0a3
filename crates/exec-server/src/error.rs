//! The errors that end a server.

use std::io;
use std::net::SocketAddr;

/// Why a server could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Anyone who reached this address could run commands.
    #[error("{0} is not a loopback address, so it needs a secret")]
    NeedsSecret(SocketAddr),
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// The pipes failed.
    #[error("lost the client: {0}")]
    Pipe(io::Error),
    /// The client violated the protocol in a way that has no error reply.
    #[error("the client broke the protocol: {0}")]
    Protocol(&'static str),
    /// The stack failed.
    #[error(transparent)]
    Stack(#[from] sandtest_stack::Error),
}
