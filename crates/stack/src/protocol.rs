//! The messages on a keeper's socket.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::Request;

/// Changes whenever a message here or to the agent does, because a keeper can outlive an upgrade.
pub(crate) const PROTOCOL: &str = "sandtest-keeper/4";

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
