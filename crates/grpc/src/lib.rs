//! A gRPC client that takes and gives JSON. It learns a method's messages from `.proto` files or from the server.

mod channel;
mod method;
mod reflection;
mod status;

pub use self::channel::Channel;
pub use self::method::{Call, Method, Sender};
pub use self::status::STATUS_NAMES;

/// Why a call could not be made, or did not come to its status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection broke, or the server does not speak HTTP/2.
    #[error("the connection failed: {0}")]
    Connection(#[from] h2::Error),
    /// The server sent something else than gRPC.
    #[error("{0}")]
    Protocol(String),
    /// The method is not known, or a message does not fit it.
    #[error("{0}")]
    Usage(String),
}
