//! The bodies of the API's requests and responses. They are public, so a field may be added but never changed.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;

/// An object with no fields. A request may leave it out.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Empty {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSession {
    /// The oldest version of this API that the client works with.
    pub version: u32,
    /// The client's process. In a sandbox, the connections of that process and its children lead to the session's
    /// stack.
    pub pid: u32,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct OpenedSession {
    /// The bearer token for this session.
    pub token: String,
    /// The environment variables that the client must set, to reach the stack.
    pub variables: IndexMap<String, String>,
    /// On the host, the root certificate of HTTPS stubs, as PEM. A client that gets it should trust it, and make its
    /// outbound connections through `/v1/ports`.
    pub certificate: Option<String>,
    /// On the host, the URL of an HTTP proxy whose calls are treated as the app's own. It is for the client's child
    /// processes and native libraries.
    pub proxy: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPort {
    /// A name or an address.
    pub host: String,
    pub port: u16,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Port {
    /// A port of 127.0.0.1.
    pub port: u16,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewStubs {
    /// Written as under `stubs` in a test file. Each replaces an earlier one of its name.
    pub stubs: Vec<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewStep {
    /// Written as in a test file.
    pub step: Value,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StepResult {
    pub passed: bool,
    /// If it failed, what was wrong and what came back, as text.
    pub report: String,
    /// What came back, as in the events of `sandtest test --json`.
    pub observed: Value,
    /// The values of its `capture`, by name.
    pub captured: Value,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Calls {
    /// Each has `stub`, `method`, `url`, `query`, `headers`, `body`, and whichever of `json`, `form` and
    /// `multipart` the body is.
    pub calls: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Mail {
    /// Each has `from`, `to`, `subject`, `text`, `html` and `links`.
    pub messages: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Trace {
    /// As in the events of `sandtest test --json`.
    pub trace: Value,
    /// The same as text.
    pub report: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseNames {
    /// Each is a file, and the groups and the test within it, joined by `::`.
    pub names: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseStart {
    pub name: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StartedCase {
    /// If this is false, the client must skip the case, and need not end it.
    pub run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseCheck {
    /// Whether the runner has failed the case.
    pub failed: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct CheckedCase {
    /// Why the case must fail, such as a service that has crashed. Those of an earlier check are left out.
    pub problems: Vec<String>,
    /// If the case has failed or must, what the stack did during it, as text.
    pub report: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CheckedSession {
    /// Why the client must fail the run. In a suite there are none, since `sandtest test` reports them itself.
    pub problems: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CaseEnd {
    pub name: String,
    pub outcome: CaseOutcome,
    /// Why it failed or was skipped. The first line is shown.
    #[serde(default)]
    pub message: String,
    /// The runner's own report of a failure.
    #[serde(default)]
    pub details: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CaseOutcome {
    Passed,
    Failed,
    Skipped,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SetupStart {
    /// Do nothing if the current case has used the stack, because it needs what it did.
    #[serde(default)]
    pub within_case: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StartedSetup {
    /// If this is false, the current case goes on.
    pub started: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Refusal {
    /// What went wrong, and what to do.
    pub error: String,
    #[serde(skip)]
    pub status: http::StatusCode,
    /// The error that stops the run, if this is one.
    #[serde(skip)]
    pub cause: Option<Box<Error>>,
}

impl Refusal {
    pub fn new(status: http::StatusCode, error: impl ToString) -> Self {
        Self { error: error.to_string(), status, cause: None }
    }

    pub fn invalid(error: impl ToString) -> Self {
        Self::new(http::StatusCode::BAD_REQUEST, error)
    }
}

impl From<sandtest_spec::Diagnostics> for Refusal {
    fn from(errors: sandtest_spec::Diagnostics) -> Self {
        Self::invalid(errors)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self {
            error: error.to_string(),
            status: http::StatusCode::SERVICE_UNAVAILABLE,
            cause: Some(error.into()),
        }
    }
}

impl From<sandtest_stack::Error> for Refusal {
    fn from(error: sandtest_stack::Error) -> Self {
        Error::from(error).into()
    }
}
