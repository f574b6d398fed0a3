//! Sends made-up requests to the running app.

use std::fmt;
use std::time::Duration;

use sandtest_runner::probe::{self, Probe};
use sandtest_spec::limits;
use sandtest_spec::openapi::Example;
use sandtest_stack::{Error, Stack};
use serde_json::Value;

use crate::first_line;

/// It is long, because an app may compile a route or build its document on the first request for it.
const TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub method: String,
    pub example: Example,
    /// Whether the example's JSON goes as the fields of a form.
    pub is_form: bool,
    pub follows_redirects: bool,
}

impl Request {
    pub fn new(method: &str, example: Example) -> Self {
        Self { method: method.into(), example, ..Self::default() }
    }

    pub fn get(path: &str) -> Self {
        Self {
            follows_redirects: true,
            ..Self::new("GET", Example { target: path.into(), ..Example::default() })
        }
    }

    pub fn post(path: &str, json: Value) -> Self {
        Self::new("POST", Example { target: path.into(), json: Some(json), ..Example::default() })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    /// It is 0 if no whole response came. The body then says why.
    pub status: u16,
    pub body: String,
    pub is_redirected: bool,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            0 => f.write_str(&self.body),
            // A page of HTML has too many words that could be taken for a cause.
            status if self.body.trim_start().starts_with('<') => write!(f, "{status}"),
            status => write!(f, "{status}\n{}", sandtest_spec::clip(&self.body, 2000)),
        }
    }
}

/// A client with a cookie jar of its own.
pub(crate) struct Client<'a> {
    stack: &'a Stack,
    probe: Probe<'a>,
}

impl<'a> Client<'a> {
    pub async fn new(stack: &'a Stack) -> Result<Self, Error> {
        let probe = Probe::start(stack).await?;
        Ok(Self { stack, probe })
    }

    pub async fn send(&self, request: &Request) -> Reply {
        let reply = tokio::time::timeout(TIMEOUT, self.exchange(request)).await;
        let reply =
            reply.unwrap_or_else(|_| Err(format!("the response did not end in {} s", TIMEOUT.as_secs())));
        reply.unwrap_or_else(|problem| Reply { body: problem, ..Reply::default() })
    }

    async fn exchange(
        &self,
        Request { method, example, is_form, follows_redirects }: &Request,
    ) -> Result<Reply, String> {
        let body = example.json.as_ref().map(|json| match json.as_object() {
            Some(fields) if *is_form => {
                let pairs = fields.iter().map(|(name, value)| (name, value.as_str().unwrap_or_default()));
                (
                    "application/x-www-form-urlencoded",
                    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish(),
                )
            }
            _ => ("application/json", json.to_string()),
        });
        let headers = example.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers = headers.chain(body.as_ref().map(|(media, _)| ("content-type", *media)));
        let mut request =
            probe::request(self.stack.info(), method, &example.target, None, headers).map_err(first_line)?;
        (request.body, request.follow) = (body.unwrap_or_default().1.into(), *follows_redirects);
        let sandtest_http::Response { head, mut body } =
            self.probe.send(request).await.map_err(first_line)?;
        if head.is_event_stream() {
            return Err("it is a stream, so list the events to expect".into());
        }
        let mut bytes = Vec::new();
        body.read_into(&mut bytes, limits::FILE_BYTES).await.map_err(first_line)?;
        Ok(Reply {
            status: head.status.as_u16(),
            body: head.decode(&bytes).text,
            is_redirected: !head.redirects.is_empty(),
        })
    }
}
