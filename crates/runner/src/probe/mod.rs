//! One request outside any test, with its trace: for `sandtest request` and agents.

mod expectation;
mod history;
mod manual;
mod save;

use std::time::{Duration, Instant};

use http::{HeaderName, HeaderValue, Method};
use sandtest_spec::redact::Redact;
use sandtest_spec::{Redactor, clip_json};
use sandtest_stack::{Cursors, Info, Stack, TraceQuery};
use serde::Serialize;
use serde_json::Value;
use url::Url;

pub(crate) use self::history::History;
pub use self::manual::{Body, ManualRequest};
pub use self::save::{SavedTest, TestWriter};
use crate::event::milliseconds;
use crate::step::request::add_default_headers;
use crate::{BODY_LIMIT, Error, Excerpt, HttpResponse, Items, Result, Trace, dial, report};
use sandtest_http::{self as client, Client, Request, Response};

/// A request with no body yet. `target` is a URL inside the sandbox, or a path on `service` or else on
/// the tests' service.
pub fn request<'a>(
    info: &Info,
    method: &str,
    target: &str,
    service: Option<&str>,
    headers: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Request> {
    let parsed = Method::from_bytes(method.to_ascii_uppercase().as_bytes());
    let method = parsed.map_err(|_| Error::Usage(format!("{method:?} is not an HTTP method")))?;
    let mut request =
        Request { cookies: true, ..Request::new(method, url(info, target, service).map_err(Error::Usage)?) };
    for (name, value) in headers {
        let invalid = |part| Error::Usage(format!("the header {name:?} has an invalid {part}"));
        let name = HeaderName::try_from(name).map_err(|_| invalid("name"))?;
        request.headers.append(name, HeaderValue::try_from(value).map_err(|_| invalid("value"))?);
    }
    add_default_headers(&mut request.headers);
    Ok(request)
}

fn url(info: &Info, target: &str, service: Option<&str>) -> Result<Url, String> {
    let invalid = |reason: &dyn std::fmt::Display| {
        format!(
            "cannot request {target:?}: {reason}\ngive a path such as /items, or a URL such as http://localhost:8080/items"
        )
    };
    if !target.starts_with('/') {
        if service.is_some() {
            return Err("a whole URL names its port itself; give a path, or no service".to_owned());
        }
        let url = Url::parse(target).map_err(|error| invalid(&error))?;
        return dial::local_port(&info.routes, &url).map(|_| url).map_err(|reason| invalid(&reason));
    }
    let listening = || {
        let names: Vec<_> =
            info.services.iter().filter(|(_, port)| port.is_some()).map(|(name, _)| name.as_str()).collect();
        if names.is_empty() {
            "no service has a port, so give a URL such as http://localhost:8080/".to_owned()
        } else {
            format!("name one of these services: {}", names.join(", "))
        }
    };
    let name = service.or(info.default_service.as_deref());
    let name = name.ok_or_else(|| format!("cannot tell where {target} goes; {}", listening()))?;
    let port = info.services.get(name).copied().flatten();
    let port = port.ok_or_else(|| format!("there is no service `{name}` with a port; {}", listening()))?;
    Url::parse(&(info.routes.scheme(port).origin(port) + target)).map_err(|error| invalid(&error))
}

/// Sends requests, and traces what the stack did meanwhile.
pub struct Probe<'a> {
    stack: &'a Stack,
    client: Client,
    start: Cursors,
}

impl<'a> Probe<'a> {
    /// Starts the trace.
    pub async fn start(stack: &'a Stack) -> sandtest_stack::Result<Self> {
        let client = dial::client(stack);
        client.set_clock_offset(stack.clock_offset().await?);
        Ok(Self { stack, client, start: stack.cursors().await? })
    }

    /// Sends a request, for a caller that streams the response. The caller must apply its own timeout.
    pub async fn send(&self, request: Request) -> Result<Response, client::Error> {
        self.client.send(request).await
    }

    /// Like [`Self::send`], with the cookies of the request's user. The stack's history gets the request.
    pub async fn send_manual(&self, manual: &ManualRequest) -> Result<Result<Response, client::Error>> {
        let request = manual.build(self.stack.info())?;
        if let Some(user) = &manual.user {
            self.client.restore_cookies(History::read(self.stack)?.cookies(user));
        }
        let response = self.send(request).await;
        if let Ok(Response { head, .. }) = &response {
            History::update(self.stack, |history| history.add(manual, head, self.client.save_cookies()))?;
        }
        Ok(response)
    }

    /// What the stack has done since the start. `status` is that of the response, if one came.
    pub async fn trace(self, status: Option<u16>) -> Result<Trace> {
        Ok(self.stack.trace(TraceQuery::after_response(self.start, status)).await?)
    }
}

/// Limits on reading a response.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The timeout of the whole exchange.
    pub timeout: Duration,
    /// How many bytes of a body to keep.
    pub body_bytes: usize,
    /// How many events to read from a stream.
    pub events: usize,
}

/// A request's response and trace.
#[derive(Debug, Clone, Serialize)]
pub struct Exchange {
    /// As much of the response as arrived.
    pub response: Option<HttpResponse>,
    /// Why the response is missing or incomplete.
    pub incomplete: Option<String>,
    /// How long the exchange took.
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,
    /// What the stack did meanwhile.
    pub trace: Trace,
}

/// Sends `request` and reads the response: its body, or the events of a stream.
pub async fn exchange(stack: &Stack, request: &ManualRequest, limits: Limits) -> Result<Exchange> {
    let probe = Probe::start(stack).await?;
    let started = Instant::now();
    let (mut head, mut bytes, mut events) = (None, Vec::new(), Vec::new());
    let mut failure = None;
    let reading = async {
        let mut response = match probe.send_manual(request).await {
            Ok(response) => response?,
            Err(error) => {
                failure = Some(error);
                return Ok(None);
            }
        };
        if !head.insert(response.head).is_event_stream() {
            return response.body.read_into(&mut bytes, BODY_LIMIT).await.map(|()| None);
        }
        let mut stream = response.body.events();
        while let Some(event) = stream.next().await? {
            if events.len() == limits.events {
                return Ok(Some(format!(
                    "stopped after {}; the stream goes on",
                    report::counted(events.len(), "event")
                )));
            }
            events.push(clip_json(&Value::from(event)));
        }
        Ok(None)
    };
    let incomplete = match tokio::time::timeout(limits.timeout, reading).await {
        Ok(Ok(stopped)) => stopped,
        Ok(Err(error)) => Some(error.to_string()),
        Err(_) => Some(format!("the response did not end in {}", report::duration(limits.timeout))),
    };
    let duration = started.elapsed();
    failure.map_or(Ok(()), Err)?;

    let mut response = head.map(|head| match head.is_event_stream() {
        true => HttpResponse {
            events: Some(Items { total: events.len() as u64, items: events }),
            ..HttpResponse::new(&head)
        },
        false => HttpResponse {
            body: Some(Excerpt::first(&head.decode(&bytes).text, limits.body_bytes)),
            ..HttpResponse::new(&head)
        },
    });
    let trace = probe.trace(response.as_ref().map(|response| response.status)).await?;
    response.redact(&Redactor::current());
    Ok(Exchange { response, incomplete, duration, trace })
}
