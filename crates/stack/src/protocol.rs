//! The messages on a keeper's socket.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version is a digest of the messages' definitions, and the end-to-end test in `protocol.rs` checks that
/// it is current. A keeper can outlive an upgrade, so the two ends of a connection may have different
/// versions.
pub(crate) const PROTOCOL: &str = "sandtest-keeper/c02ec09e";

/// The first message on a stream to a keeper. `R` is the request type that `api.rs` generates.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Opening<R> {
    Request(R),
    /// Asks for the lease. The reply says whether it was granted, and the client holds it until the stream
    /// closes.
    Lease {
        wait: bool,
    },
}

/// What a keeper sends back.
pub(crate) type Reply = Result<Value, crate::error::Reported>;
