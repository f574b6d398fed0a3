//! The error of a failed call, as it appears in the reply.

use std::fmt::Display;

use sandtest_stack::{Change, Code as StackCode};
use serde::Serialize;
use serde_json::Value;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Serialize)]
pub(crate) struct Failure {
    code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Box<Value>>,
    /// The code of the stack error that caused this failure, if one did.
    #[serde(skip)]
    pub cause: Option<StackCode>,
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
        Self { code, message: message.to_string(), details: None, cause: None }
    }

    /// The failure for an option that sandtest cannot honour.
    pub fn unsupported(option: &str, instead: &str) -> Self {
        Self::new(format!("sandtest does not support {option}; {instead}"))
    }

    pub fn caused_by(self, cause: Option<StackCode>) -> Self {
        Self { cause, ..self }
    }

    pub fn details(self, details: Value) -> Self {
        Self { details: Some(details.into()), ..self }
    }
}

/// What to do about a stack's error, in the terms of the tools.
pub(crate) fn advice(code: &StackCode) -> Option<String> {
    let advice = match code {
        StackCode::NoConfig => "`sandtest init` writes one",
        StackCode::NoDatabase => "add a `[postgres]` table to sandtest.toml, and call stack_up",
        StackCode::NoSnapshots => "take one with stack_snapshot",
        StackCode::NotFound => "stack_up or sandbox_create starts one",
        StackCode::NotRunning => "stack_up or sandbox_start starts it",
        StackCode::Starting => "stack_up or sandbox_start waits for it",
        StackCode::Unresponsive => "sandbox_stop ends it and keeps its files; stack_down removes it",
        StackCode::Mismatch(_) | StackCode::KeepsNoFiles => {
            "stack_up with `fresh` replaces it, and stack_down removes it; both delete its files, database and snapshots"
        }
        StackCode::Outdated(Change::Configuration | Change::Stubs) => "stack_up applies that",
        StackCode::Outdated(Change::Migrations | Change::Seed) => {
            "stack_up with `fresh` applies that, with a new database"
        }
        StackCode::Invalid | StackCode::PrivateAddress | StackCode::ServiceFailed | StackCode::Failed => {
            return None;
        }
    };
    Some(advice.to_owned())
}

impl From<sandtest_stack::Error> for Failure {
    fn from(error: sandtest_stack::Error) -> Self {
        Self { cause: Some(error.code()), ..Self::new(error.explain(advice)) }
    }
}

impl From<sandtest_runner::Error> for Failure {
    fn from(error: sandtest_runner::Error) -> Self {
        Self { cause: error.code(), ..Self::new(error.explain(advice)) }
    }
}

macro_rules! failure_from_display {
    ($($error:ty),* $(,)?) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new(error)
            }
        }
    )*};
}

failure_from_display!(
    sandtest_sandbox::Error,
    sandtest_spec::Diagnostics,
    sandtest_spec::Invalid,
    sandtest_store::Error,
    sandtest_store::images::Error,
    serde_json::Error,
    tokio::task::JoinError,
);
