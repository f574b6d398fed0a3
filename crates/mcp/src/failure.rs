//! Why a call failed, in the form that the envelope gives it.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Serialize)]
pub(crate) struct Failure {
    code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Box<Value>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
    OperationFailed,
    InvalidArguments,
    HostPathDenied,
    /// A variable, secret, port or network of the host that the owner has not allowed.
    HostAccessDenied,
    ExecFailed,
    DangerousOperationDisabled,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self::with_code(Code::OperationFailed, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::with_code(Code::InvalidArguments, message)
    }

    pub fn with_code(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), details: None }
    }

    /// For an option whose promise sandtest would not keep.
    pub fn unsupported(option: &str, instead: &str) -> Self {
        Self::new(format!("sandtest does not support {option}; {instead}"))
    }

    pub fn details(self, details: Value) -> Self {
        Self { details: Some(details.into()), ..self }
    }
}

/// The command line's remedies give way to the agent's.
impl From<sandtest_stack::Error> for Failure {
    fn from(error: sandtest_stack::Error) -> Self {
        use sandtest_stack::Error::{NotFound, NotRunning};
        match error {
            NotFound(name) => {
                Self::new(format!("sandbox `{name}` not found; stack_up or sandbox_create starts one"))
            }
            NotRunning(name) => {
                Self::new(format!("sandbox `{name}` is not running; stack_up or sandbox_start starts it"))
            }
            other => Self::new(other),
        }
    }
}

macro_rules! shown_as_they_are {
    ($($error:ty),* $(,)?) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new(error)
            }
        }
    )*};
}

shown_as_they_are!(
    sandtest_runner::Error,
    sandtest_sandbox::Error,
    sandtest_spec::Diagnostics,
    sandtest_spec::Invalid,
    sandtest_store::Error,
    sandtest_store::images::Error,
    serde_json::Error,
    tokio::task::JoinError,
);
