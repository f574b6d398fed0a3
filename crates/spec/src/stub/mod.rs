//! Stubs: responses for the calls that an app makes to the outside world.

mod dynamic;
pub mod fields;
mod keys;
mod llm;
mod oidc;
mod read;
mod route;

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::dynamic::DynamicResponse;
pub use self::keys::schema;
pub use self::llm::{LlmReply, TokenCounts, ToolCall};
pub use self::oidc::Oidc;
pub(crate) use self::read::read_file;
pub use self::read::read_list;
pub use self::route::{Route, glob_parts};
use crate::node::Node;
use crate::scope::Scope;
use crate::{Diagnostics, Matcher, Mismatch, Span, Spanned, Variables};

/// A checked stub that may still hold variables.
#[derive(Clone, Debug)]
pub struct StubTemplate {
    /// The name that `calls` steps use.
    pub name: String,
    node: Node,
}

impl StubTemplate {
    /// Puts the variables in.
    pub fn resolve(&self, variables: &Variables) -> Result<Stub, Diagnostics> {
        Ok(read::read(&Scope::new(variables), &self.node)?)
    }
}

/// Which calls to respond to, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stub {
    /// The name that `calls` steps use.
    pub name: String,
    /// Where its name is written.
    pub span: Span,
    /// `request`. `None` means any call; for `llm`, any call in a known dialect.
    pub request: Option<Route>,
    /// Further conditions on the call.
    pub when: When,
    /// How it responds.
    pub responder: Responder,
}

/// Conditions on a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct When {
    /// Matches [`headers_value`](crate::headers_value) of the headers.
    pub headers: Option<Matcher>,
    /// Matches an object of strings; a name given several times has an array.
    pub query: Option<Matcher>,
    /// Matches the body as JSON.
    pub json: Option<Matcher>,
    /// Matches [`fields::form`].
    pub form: Option<Matcher>,
    /// Matches [`fields::multipart`].
    pub multipart: Option<Matcher>,
    /// Matches the body as a string.
    pub body: Option<Matcher>,
}

impl When {
    /// Why a call does not meet the conditions; empty if it does.
    pub fn check(&self, headers: &http::HeaderMap, url: &str, body: &Bytes) -> Vec<Mismatch> {
        let content_type =
            headers.get(http::header::CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let mut found = Vec::new();
        if let Some(matcher) = &self.headers {
            found.extend(matcher.check_as("headers", &crate::headers_value(headers)));
        }
        if let Some(matcher) = &self.query {
            found.extend(matcher.check_as("query", &fields::query(url)));
        }
        if let Some(matcher) = &self.json {
            found.extend(matcher.check_json(body));
        }
        if let Some(matcher) = &self.form {
            found.extend(matcher.check_as("form", &fields::form(content_type, body).unwrap_or_default()));
        }
        if let Some(matcher) = &self.multipart {
            found.extend(
                matcher.check_as("multipart", &fields::multipart(content_type, body).unwrap_or_default()),
            );
        }
        if let Some(matcher) = &self.body {
            found.extend(matcher.check_as("body", &String::from_utf8_lossy(body).into()));
        }
        found
    }
}

/// How a stub responds. A list is never empty; its items are used in turn, and the last one repeats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Responder {
    /// `respond`.
    Respond(Vec<Response>),
    /// `llm`.
    Llm(Vec<LlmReply>),
    /// `oidc`.
    Oidc(Oidc),
    /// `replay`: a recording on the host, which need not exist until it is replayed.
    Replay(Spanned<PathBuf>),
}

/// One item of `respond`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    /// From 200 to 599; 200 by default.
    pub status: u16,
    /// Valid names and values. No `Content-Type` is added for the body.
    pub headers: Vec<(String, String)>,
    /// What to send.
    pub body: ResponseBody,
    /// How long to wait before responding or failing.
    pub delay: Duration,
    /// A fault. Only `Truncate` comes with a status, headers or a body.
    pub fail: Option<Fault>,
    /// Set if it uses parts of its request. The other fields then have placeholders for those.
    pub dynamic: Option<DynamicResponse>,
}

impl Response {
    /// The response to one request, whose parts `request` gives if they are needed. The error says what does not fit.
    pub fn for_request(&self, request: impl FnOnce() -> Value) -> Result<Cow<'_, Self>, String> {
        let Some(dynamic) = &self.dynamic else { return Ok(Cow::Borrowed(self)) };
        let file = matches!(self.body, ResponseBody::File(_)).then(|| self.body.clone());
        dynamic.resolve(&request(), file).map(Cow::Owned)
    }
}

impl Default for Response {
    fn default() -> Self {
        let body = ResponseBody::Empty;
        Self { status: 200, headers: Vec::new(), body, delay: Duration::ZERO, fail: None, dynamic: None }
    }
}

/// The body of a stub's response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ResponseBody {
    /// None was given.
    Empty,
    /// `json`.
    Json(Value),
    /// `body`.
    Text(String),
    /// `file`: a file on the host.
    File(Spanned<PathBuf>),
    /// `events`: a server-sent event stream.
    Events(Vec<Event>),
}

/// A server-sent event for a stub to send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Its type, with no line break.
    pub event: Option<String>,
    /// Its id, with no line break.
    pub id: Option<String>,
    /// `data`, or `json` written out. It may have several lines.
    pub data: String,
}

/// A way for a stub to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// Reset the connection.
    Reset,
    /// Never respond.
    Hang,
    /// Break off in the middle of the body.
    Truncate,
}
