//! JSON-RPC errors. Clients depend on the codes: Codex creates a patch's folder only after `NOT_FOUND`.

use std::fmt::Display;
use std::io::ErrorKind;

use serde::Serialize;
use serde_json::{Value, json};

const REFUSED: i32 = -32600;
const UNKNOWN_METHOD: i32 = -32601;
const INVALID: i32 = -32602;
const FAILED: i32 = -32603;
const NOT_FOUND: i32 = -32004;
const ALREADY_ATTACHED: i32 = -32010;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Serialize)]
pub(crate) struct Error {
    pub code: i32,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<Value>>,
}

impl Error {
    fn new(code: i32, message: impl Display) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// The request is well formed, but not allowed now or at all.
    pub fn refused(message: impl Display) -> Self {
        Self::new(REFUSED, message)
    }

    pub fn unknown_method(method: &str) -> Self {
        Self::new(UNKNOWN_METHOD, format_args!("there is no method {method:?}"))
    }

    /// The params do not parse or make no sense.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(INVALID, message)
    }

    /// The operation was attempted and failed.
    pub fn failed(message: impl Display) -> Self {
        Self::new(FAILED, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(NOT_FOUND, message)
    }

    pub fn already_attached() -> Self {
        Self::new(ALREADY_ATTACHED, "the session is attached to another connection")
    }

    /// The error for a process that did not start. A missing program is `spawnNotFound` in the data, and not
    /// the code `NOT_FOUND`.
    pub fn spawning(error: sandtest_sandbox::Error) -> Self {
        let data = (error.kind() == ErrorKind::NotFound).then(|| json!({ "kind": "spawnNotFound" }).into());
        Self { data, ..Self::failed(error) }
    }

    /// The error for a failed read. Reading a folder or an oversized file is the client's mistake, so it is
    /// refused.
    pub fn reading(error: sandtest_sandbox::Error) -> Self {
        match error.kind() {
            ErrorKind::IsADirectory | ErrorKind::FileTooLarge => Self::refused(error),
            _ => error.into(),
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == NOT_FOUND
    }
}

impl From<sandtest_sandbox::Error> for Error {
    fn from(error: sandtest_sandbox::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput => Self::refused(error),
            _ => Self::failed(error),
        }
    }
}

impl From<sandtest_stack::Error> for Error {
    fn from(error: sandtest_stack::Error) -> Self {
        Self::failed(error)
    }
}
