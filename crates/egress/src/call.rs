//! An outbound call, as the journal stores it.

use std::fmt;

use jiff::Timestamp;
use sandtest_spec::config::STUB_URL;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::destination::Destination;
use crate::llm::Endpoint;
use crate::request::Request;

/// One HTTP request, or a whole connection if its requests were not read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// When the outcome was known.
    pub time: Timestamp,
    /// The host and port that the client asked for.
    pub destination: Destination,
    /// The request. It is `None` for tunnelled connections and for protocols other than HTTP.
    pub request: Option<Request>,
    /// How the call ended.
    pub outcome: Outcome,
    /// For a call that got no response, the stub that names its host or that nearly matched.
    pub near_stub: Option<String>,
}

/// How a [`Call`] ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A stub handled the call.
    Stubbed {
        /// The stub's name.
        stub: String,
        /// A short description of the stub's response: a status or a fault.
        response: String,
    },
    /// The call went to the real host.
    Forwarded {
        /// The response's status. It is `None` for a tunnelled connection.
        status: Option<u16>,
    },
    /// No stub matches the call, and the policy does not allow it.
    Refused {
        /// Why, and what to do about it.
        reason: String,
        /// Whether the host name is allowed but resolves to a private address, which is not.
        is_private_address: bool,
    },
    /// An error kept the call from getting a response.
    Failed {
        /// The stub that matched, if one did.
        stub: Option<String>,
        /// Why, and what to do about it. It may have several lines.
        reason: String,
    },
    /// The client opened a TLS connection and sent no request, but it did not leave as one does that rejects the
    /// certificate.
    Unused {
        /// What to do if the client was meant to send one.
        reason: String,
    },
}

impl Outcome {
    pub(crate) fn refused(reason: String) -> Self {
        Self::Refused { reason, is_private_address: false }
    }
}

impl Call {
    /// The name of the stub that matched it.
    pub fn stub(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Stubbed { stub, .. } => Some(stub),
            Outcome::Failed { stub, .. } => stub.as_deref(),
            Outcome::Forwarded { .. } | Outcome::Refused { .. } | Outcome::Unused { .. } => None,
        }
    }

    /// The reason, if the call was refused or failed.
    pub fn problem(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Refused { reason, .. } | Outcome::Failed { reason, .. } | Outcome::Unused { reason } => {
                Some(reason)
            }
            Outcome::Stubbed { .. } | Outcome::Forwarded { .. } => None,
        }
    }

    /// Whether this is a connection that the client opened in advance and did not need, as browsers and Go
    /// do. A client that pins certificates looks the same, so one of `others` must have brought a request there.
    pub fn is_spare_connection(&self, others: &[Self]) -> bool {
        matches!(self.outcome, Outcome::Unused { .. })
            && others.iter().any(|other| other.request.is_some() && other.destination == self.destination)
    }

    /// For a refused request, a stub that would match it, as YAML to paste under `stubs`.
    pub fn suggestion(&self) -> Option<String> {
        let (Outcome::Refused { .. }, Some(request)) = (&self.outcome, &self.request) else { return None };
        if Endpoint::of(request).is_some() {
            return Some("- name: model\n  llm: { text: Hello }\n".to_owned());
        }
        let url = request.url_without_query();
        let pattern = format!("{} {}", request.method, url.strip_prefix(STUB_URL).unwrap_or(url));
        // A JSON string is valid YAML, so JSON quoting is safe for any URL.
        let [name, pattern] = [&self.destination.host, &pattern].map(|text| json!(text.replace("${", "$${")));
        Some(format!("- name: {name}\n  request: {pattern}\n  respond: {{ status: 200, json: {{}} }}\n"))
    }

    /// The approximate memory use in bytes.
    pub(crate) fn size(&self) -> usize {
        let request = self.request.as_ref().map_or(0, |request| {
            let headers: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
            let copies = if request.multipart.is_some() { 2 } else { 1 };
            request.url.len() + headers + request.body.as_ref().map_or(0, String::len) * copies
        });
        size_of::<Self>() + request + self.problem().map_or(0, str::len)
    }
}

/// Formats one line for a log. [`Call::problem`] has the full text of a longer reason.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.request {
            Some(request) => write!(f, "{} {} -> ", request.method, request.url)?,
            None => write!(f, "{} -> ", self.destination)?,
        }
        let reason = self.problem().and_then(|reason| reason.lines().next()).unwrap_or_default();
        match &self.outcome {
            Outcome::Stubbed { stub, response } => write!(f, "{response} (stub {stub})"),
            Outcome::Forwarded { status: Some(status) } => write!(f, "{status} (forwarded)"),
            Outcome::Forwarded { status: None } => f.write_str("forwarded"),
            Outcome::Refused { .. } => write!(f, "refused: {reason}"),
            Outcome::Failed { .. } | Outcome::Unused { .. } => write!(f, "failed: {reason}"),
        }
    }
}
