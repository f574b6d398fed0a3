//! Exit codes, and the errors that lead to them.

use std::fmt::Display;
use std::process::ExitCode;

use crate::advice::advice;
use crate::output;

/// A test failed, or `doctor` found a fault.
pub(crate) const FAILED: u8 = 1;
/// Wrong usage, configuration or test file; nothing was started.
pub(crate) const USAGE: u8 = 2;
/// The stack could not start, or could not do what was asked.
pub(crate) const BROKEN: u8 = 3;
/// sandtest itself failed, in a command that otherwise returns the exit code of what it ran.
pub(crate) const WRAPPER_FAILED: u8 = 125;

/// How a command ends.
pub(crate) type Outcome = Result<ExitCode, Failure>;

/// An error that knows its exit code.
pub(crate) struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    pub(crate) fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(USAGE, message)
    }

    pub(crate) fn broken(message: impl Display) -> Self {
        Self::new(BROKEN, message)
    }

    /// This failure as `run`, `exec` and `psql` report it. Their codes below 125 belong to the command that
    /// they ran.
    pub(crate) fn for_wrapper(self) -> Self {
        if self.code < WRAPPER_FAILED { Self { code: WRAPPER_FAILED, ..self } } else { self }
    }

    /// Prints the message as a result, for a program that reads only those.
    pub(crate) fn printed_as_json(self) -> Self {
        let error = anstream::adapter::strip_str(&self.message).to_string();
        match output::json(&serde_json::json!({ "error": error })) {
            Ok(()) => self.without_message(),
            Err(_) => self,
        }
    }

    pub(crate) fn without_message(self) -> Self {
        Self { message: String::new(), ..self }
    }

    pub(crate) fn report(self) -> ExitCode {
        self.print().into()
    }

    /// Returns the exit code.
    pub(crate) fn print(self) -> u8 {
        if !self.message.is_empty() {
            output::error(&self.message);
        }
        self.code
    }
}

impl From<sandtest_stack::Error> for Failure {
    fn from(error: sandtest_stack::Error) -> Self {
        Self::new(if error.code().is_usage() { USAGE } else { BROKEN }, error.explain(advice))
    }
}

impl From<sandtest_runner::Error> for Failure {
    fn from(error: sandtest_runner::Error) -> Self {
        Self::new(error.verdict().exit_code(), error.explain(advice))
    }
}

impl From<sandtest_spec::Diagnostics> for Failure {
    fn from(error: sandtest_spec::Diagnostics) -> Self {
        Self::usage(error)
    }
}

impl From<sandtest_sandbox::Error> for Failure {
    fn from(error: sandtest_sandbox::Error) -> Self {
        Self::new(error.shell_code().and_then(|code| code.try_into().ok()).unwrap_or(BROKEN), error)
    }
}

impl From<sandtest_store::Error> for Failure {
    fn from(error: sandtest_store::Error) -> Self {
        Self::broken(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            // The reader has closed the pipe, as `head` does. 141 is what a shell reports for SIGPIPE.
            std::io::ErrorKind::BrokenPipe => Self::new(141, ""),
            _ => Self::broken(error),
        }
    }
}
