//! The messages on a keeper's socket.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::Request;

/// The version is a digest of the messages' definitions, which the test `protocol::` holds it to.
/// A keeper can outlive an upgrade, so the two ends of a connection may differ.
pub(crate) const PROTOCOL: &str = "sandtest-keeper/00000000";

/// The first message on a stream to a keeper.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Opening {
    Request(Request),
    /// The reply says whether the lease was granted. It is held until the stream closes.
    Lease {
        wait: bool,
    },
}

/// What a keeper sends back.
pub(crate) type Reply = Result<Value, crate::error::Reported>;
