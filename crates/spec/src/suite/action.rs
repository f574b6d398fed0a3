//! What a step does and expects, with every variable put in.

use std::path::PathBuf;

use serde_json::Value;
use url::Url;

use crate::config::Run;
use crate::{Matcher, Spanned};

/// The six kinds of step.
#[derive(Clone, Debug)]
pub enum Action {
    /// `request`.
    Request(Box<Request>),
    /// `stream`.
    Stream(Stream),
    /// `sql`.
    Sql(Sql),
    /// `run`.
    Run(Command),
    /// `calls`.
    Calls(Calls),
    /// `mail`.
    Mail(Mail),
}

/// An HTTP request.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method, in upper case.
    pub method: http::Method,
    /// The whole URL: `http://localhost:PORT/...` for a path, escaped, with `query` appended.
    pub url: Url,
    /// The file's default headers, then the step's. Nothing is added for `basic` or the body.
    pub headers: http::HeaderMap,
    /// Headers set to `null`: do not add these on the user's behalf either.
    pub removed_headers: Vec<http::HeaderName>,
    /// User and password; it never comes with an `Authorization` header.
    pub basic: Option<(String, String)>,
    /// What to send.
    pub body: Option<Body>,
    /// Whether to follow redirects.
    pub follow: bool,
    /// Leave the response open under this name, for later `stream` steps.
    pub open: Option<String>,
    /// What must come back.
    pub expect: RequestExpect,
}

/// The body of a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// `json`.
    Json(Value),
    /// `form`; a list of values gives the name several times.
    Form(Vec<(String, String)>),
    /// `multipart`; a list of values gives the name several times.
    Multipart(Vec<(String, Part)>),
    /// `body`.
    Text(String),
    /// `file`: a file on the host.
    File(Spanned<PathBuf>),
}

/// One value of `multipart`.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// A plain field.
    Text(String),
    /// An upload.
    File {
        /// The file on the host.
        path: Spanned<PathBuf>,
        /// Its `type`, a valid header value.
        content_type: Option<String>,
        /// Its `name`, else the last part of the path.
        name: String,
    },
}

/// `expect` of a request.
#[derive(Clone, Debug, Default)]
pub struct RequestExpect {
    /// Matches the status as a number; `None` means that anything but 2xx fails.
    pub status: Option<Matcher>,
    /// Matches [`headers_value`](crate::headers_value) of the headers.
    pub headers: Option<Matcher>,
    /// Matches the body as JSON.
    pub json: Option<Matcher>,
    /// Matches the body as a string.
    pub body: Option<Matcher>,
    /// Present if any of `events`, `no_events` and `ends` is; never together with `json` or `body`.
    pub events: Option<EventsExpect>,
    /// Matches how many SQL statements the app ran during the request.
    pub queries: Option<Matcher>,
}

/// What must and must not arrive on a stream.
///
/// An event is matched as an object with `event`, `data`, and, where it has them, `id` and `json`.
#[derive(Clone, Debug, Default)]
pub struct EventsExpect {
    /// Must arrive in this order; others may come between.
    pub events: Vec<Matcher>,
    /// No event may match one of these before the stream ends.
    pub no_events: Vec<Matcher>,
    /// Where `ends: true` is written, if it is.
    pub ends: Option<crate::Span>,
}

impl EventsExpect {
    /// Whether reading must go on to the end of the stream.
    pub fn needs_end(&self) -> bool {
        self.ends.is_some() || !self.no_events.is_empty()
    }
}

/// More of a response that an earlier request left open.
#[derive(Clone, Debug)]
pub struct Stream {
    /// The name given in `open`.
    pub name: String,
    /// What must arrive.
    pub expect: EventsExpect,
}

/// A SQL statement.
#[derive(Clone, Debug)]
pub struct Sql {
    /// The statement, as typed.
    pub text: String,
    /// Values for `$1`, `$2` and so on.
    pub params: Vec<Value>,
    /// The role to run it as.
    pub role: Option<String>,
    /// An object for `request.jwt.claims`.
    pub claims: Option<Value>,
    /// Matches the array of rows.
    pub rows: Option<Matcher>,
    /// Matches how many rows were returned or affected.
    pub count: Option<Matcher>,
    /// Matches the SQLSTATE as a string; the statement must fail. Never with `rows` or `count`.
    pub error: Option<Matcher>,
}

/// A command in the project's view.
#[derive(Clone, Debug)]
pub struct Command {
    /// The command, as typed.
    pub run: Run,
    /// Variables to add.
    pub env: Vec<(String, String)>,
    /// Its standard input.
    pub stdin: Option<String>,
    /// Matches the exit code; `None` means that anything but 0 fails.
    pub exit: Option<Matcher>,
    /// Matches the standard output as a string.
    pub stdout: Option<Matcher>,
    /// Matches the standard error as a string.
    pub stderr: Option<Matcher>,
    /// Matches the standard output as JSON.
    pub json: Option<Matcher>,
}

/// The calls that a stub has answered. With neither matcher, there must be at least one.
#[derive(Clone, Debug)]
pub struct Calls {
    /// The stub's name.
    pub stub: String,
    /// Matches how many there are.
    pub count: Option<Matcher>,
    /// Matches an array of objects with `method`, `url`, `headers` (from
    /// [`headers_value`](crate::headers_value)), `body`, and `json` when the body parses.
    pub requests: Option<Matcher>,
}

/// The mail for an address. With neither matcher, there must be at least one message.
#[derive(Clone, Debug)]
pub struct Mail {
    /// The recipient.
    pub address: String,
    /// Matches how many messages there are.
    pub count: Option<Matcher>,
    /// Matches an array of objects with `from`, `to`, `subject`, `text`, `html` and `links`.
    pub messages: Option<Matcher>,
}
