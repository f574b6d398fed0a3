//! How a call ended.

use http::HeaderMap;
use percent_encoding::percent_decode;

use crate::Error;

/// The names of the status codes, from 0 on.
pub const STATUS_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub(crate) struct Status {
    pub name: &'static str,
    pub message: String,
    /// The response's headers and trailers.
    pub metadata: HeaderMap,
}

impl Status {
    pub fn read(mut metadata: HeaderMap) -> Result<Self, Error> {
        let code = metadata.remove("grpc-status").and_then(|code| code.to_str().ok()?.parse::<usize>().ok());
        let code = code.ok_or_else(|| Error::Protocol("the response has no `grpc-status`".into()))?;
        let message = metadata.remove("grpc-message");
        let message = message.map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy().into_owned());
        Ok(Self {
            name: STATUS_NAMES.get(code).unwrap_or(&"UNKNOWN"),
            message: message.unwrap_or_default(),
            metadata,
        })
    }
}
