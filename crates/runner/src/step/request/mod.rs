//! `request` steps.

mod concurrent;
mod exchange;
mod expect;
mod message;
mod queries;
mod read;
mod websocket;

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::Spanned;
use serde_json::Value;
use url::Url;

pub(super) use self::expect::RequestExpect;
pub(crate) use self::message::add_default_headers;
use self::queries::Counter;
pub(super) use self::read::body as read_body;
pub(super) use self::websocket::KIND as WEBSOCKET;
use super::{Action, Attempt, CaptureSource, Effect, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind =
    Kind { main: read::MAIN, keys: read::KEYS, expect: expect::KEYS, title_prefix: "", read: read::read };

/// An HTTP request.
#[derive(Debug)]
pub(crate) struct Request {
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
    /// How many copies to send at the same moment.
    pub concurrently: Option<u16>,
    /// What must come back.
    pub expect: RequestExpect,
}

/// The body of a request.
#[derive(Debug, PartialEq)]
pub(crate) enum Body {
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
#[derive(Debug, PartialEq)]
pub(crate) enum Part {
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

#[async_trait]
impl Action for Request {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        let mut files = match &self.body {
            Some(Body::File(path)) => vec![path],
            Some(Body::Multipart(parts)) => parts
                .iter()
                .filter_map(|(_, part)| match part {
                    Part::File { path, .. } => Some(path),
                    Part::Text(_) => None,
                })
                .collect(),
            Some(Body::Json(_) | Body::Form(_) | Body::Text(_)) | None => Vec::new(),
        };
        files.extend(&self.expect.golden);
        files
    }

    fn is_concurrent(&self) -> bool {
        self.concurrently.is_some()
    }

    fn effect(&self) -> Effect {
        Effect::StartsWork
    }

    fn refuse_capture(&self, source: &CaptureSource) -> Option<&'static str> {
        let (is_open, reads_events) = (self.open.is_some(), self.expect.events.is_some());
        match source {
            CaptureSource::Path(_) if is_open && !reads_events => {
                Some("a request that is left `open` has only the events that it expects to capture from")
            }
            CaptureSource::Text if is_open || reads_events => source.refuse_all_but_json(),
            _ => None,
        }
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let counter = Counter::start(test.stack, self.expect.queries.as_ref()).await?;
        match self.concurrently {
            Some(count) => concurrent::run(self, count, test, attempt).await,
            None => exchange::run(self, test, attempt).await,
        }
        match counter {
            Some(counter) => counter.check(attempt).await,
            None => Ok(()),
        }
    }
}
