//! One request, from its head to its entry in the journal.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{Method, Response, Version};
use hyper::body::Incoming;
use sandtest_logging::LogIgnored;
use sandtest_spec::stub::{Fault, fields};
use tokio::time::{sleep, timeout};

use super::upstream::{Target, UpstreamError};
use super::{HttpConnection, forward};
use crate::body::{self, Body};
use crate::call::Outcome;
use crate::destination::canonical;
use crate::local::LocalServer;
use crate::oidc::Provider;
use crate::policy::Permit;
use crate::recording::PendingExchange;
use crate::request::{Request, header_texts};
use crate::secrets::OutboundTarget;
use crate::stub_response::StubResponse;
use crate::stubs::{Action, MatchedStub};

/// How long a body may take, if a stub or a secret needs it.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for the body of a refused request, which is read only for the journal.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(500);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_JOURNALLED_BODY: usize = 4 << 20;

/// Makes hyper abort a request, which is how a client sees a refusal.
#[derive(Debug, thiserror::Error)]
#[error("the request gets no response")]
pub struct Hangup;

pub async fn handle(
    http: Arc<HttpConnection>,
    request: http::Request<Incoming>,
) -> Result<Response<Body>, Hangup> {
    let (mut head, body) = request.into_parts();
    let (version, pending) = (head.version, http.connection.state.pending.begin());
    forward::normalise(&mut head);
    let mut exchange =
        Exchange { request: describe(&http, &head), http: &http, stub: None, is_logged: false };
    match exchange.respond(head, body::unread(body)).await {
        Ok(Some(response)) => return Ok(response.map(|body| body::holding(body, pending))),
        // A stub asked for a reset.
        Ok(None) => http.connection.abort.cancel(),
        Err(outcome) => {
            exchange.log_call(outcome);
            // HTTP/2 can abort one request and spare the others.
            if version != Version::HTTP_2 {
                http.connection.abort.cancel();
            }
        }
    }
    Err(Hangup)
}

fn describe(http: &HttpConnection, head: &Parts) -> Request {
    let url = format!("{}{}", http.connection.destination.origin(http.secure), head.uri);
    Request {
        method: head.method.to_string(),
        url,
        headers: header_texts(&head.headers),
        ..Request::default()
    }
}

struct Exchange<'a> {
    http: &'a HttpConnection,
    request: Request,
    /// The name of the stub that matched.
    stub: Option<String>,
    is_logged: bool,
}

/// A request's body as it came, and decompressed.
struct BufferedBody {
    sent: Bytes,
    plain: Bytes,
}

impl Exchange<'_> {
    /// `None` means that the connection is to be reset.
    async fn respond(&mut self, head: Parts, body: Body) -> Result<Option<Response<Body>>, Outcome> {
        let connection = &self.http.connection;
        let (state, destination) = (&connection.state, &connection.destination);
        let stubs = state.stubs.borrow().clone();
        if !stubs.may_match(&self.request) {
            if let Some(server) = &connection.local {
                return self.pass_to(server, head, body).await.map(Some);
            }
            match &connection.permit {
                Some(_) if state.secrets.go_to(destination) => {}
                Some(permit) => return self.forward(permit, head, body).await.map(Some),
                None => {
                    self.read(&head, body, REFUSAL_TIMEOUT).await.log_ignored();
                    return Err(Outcome::refused(
                        state.policy.refusal(destination) + &stubs.other_routes(&self.request, destination),
                    ));
                }
            }
        }

        let content = self.read(&head, body, BODY_TIMEOUT).await?;
        match (stubs.choose(&self.request, &head, &content.plain), &connection.permit) {
            (Ok(matched), _) => self.apply_stub(matched, head, content).await,
            (Err(_), _) if let Some(server) = &connection.local => {
                self.pass_to(server, head, body::whole(content.sent)).await.map(Some)
            }
            (Err(_), Some(permit)) => self.forward_buffered(permit, head, content.sent, None).await.map(Some),
            (Err(near_misses), None) => {
                let other_routes = stubs.other_routes(&self.request, destination);
                Err(Outcome::refused(state.policy.refusal(destination) + &near_misses + &other_routes))
            }
        }
    }

    async fn read(&mut self, head: &Parts, body: Body, limit: Duration) -> Result<BufferedBody, Outcome> {
        let sent = timeout(limit, body::collect(body)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let sent =
            sent.map_err(|error| self.failed(format!("the request's body cannot be read: {error}")))?;
        let plain = async {
            body::collect(body::decompress(&mut head.headers.clone(), body::whole(sent.clone()))?).await
        };
        // What cannot be decompressed is matched as it came.
        let plain = plain.await.unwrap_or_else(|_| sent.clone());
        self.request.body = Some(String::from_utf8_lossy(&plain).into_owned());
        self.request.multipart = fields::multipart(self.request.header("content-type"), &plain);
        Ok(BufferedBody { sent, plain })
    }

    async fn apply_stub(
        &mut self,
        matched: MatchedStub<'_>,
        head: Parts,
        content: BufferedBody,
    ) -> Result<Option<Response<Body>>, Outcome> {
        let state = &self.http.connection.state;
        self.stub = Some(matched.name.to_owned());
        let mut delay = Duration::ZERO;
        let stub_response = match matched.action {
            Action::Respond(response) => {
                let response =
                    response.for_request(|| self.request.parts()).map_err(|error| self.failed(error))?;
                if let Some(fault @ (Fault::Reset | Fault::Hang)) = response.fail {
                    self.log_stubbed(if fault == Fault::Hang { "hang" } else { "reset" });
                    pause(if fault == Fault::Hang { RESPONSE_TIMEOUT } else { response.delay }).await;
                    return Ok(None);
                }
                delay = response.delay;
                StubResponse::respond(&response).await.map_err(|error| self.failed(error))?
            }
            Action::Llm(endpoint, reply) => {
                let serial = state.llm_responses.fetch_add(1, Ordering::Relaxed) + 1;
                endpoint
                    .respond(&self.request, reply, serial, state.now())
                    .map_err(|error| self.failed(error))?
            }
            Action::Oidc(endpoint, settings, user) => {
                let provider = Provider::new(settings, &state.grants, state.now())
                    .await
                    .map_err(|error| self.failed(error))?;
                provider.respond(endpoint, &self.request, user)
            }
            Action::Replay(player) => {
                let recorder = state.recorder.lock().clone();
                if let Some(recorder) = recorder {
                    let permit = self.permit_to_record(matched.names_host)?;
                    let recording = recorder.begin(player, &self.request, &content.plain);
                    return self
                        .forward_buffered(&permit, head, content.sent, Some(recording))
                        .await
                        .map(Some);
                }
                player.play(&self.request, &content.plain).await.map_err(|error| self.failed(error))?
            }
        };
        let summary =
            format!("{}{}", stub_response.status, if stub_response.cut { ", truncated" } else { "" });
        let response = stub_response
            .into_response(state.now())
            .map_err(|error| self.failed(format!("its response is not valid: {error}")))?;
        self.log_stubbed(&summary);
        pause(delay).await;
        Ok(Some(if head.method == Method::HEAD { body::omit(response) } else { response }))
    }

    /// Recording may reach a host that the stub or a secret names, even if `allow` does not list it. Other
    /// hosts need a normal permit, because the app chooses them.
    fn permit_to_record(&self, stub_names_host: bool) -> Result<Permit, Outcome> {
        let connection = &self.http.connection;
        let (state, destination) = (&connection.state, &connection.destination);
        let named = stub_names_host || state.secrets.go_to(destination);
        let permit = match &connection.permit {
            Some(permit) => Some(permit.clone()),
            None if named => state.policy.permit_as_if_named(destination),
            None => None,
        };
        permit.ok_or_else(|| {
            self.failed(format!(
                "to record from {destination}, give the stub a real host's URL or add it to [network] allow"
            ))
        })
    }

    /// The request stays in the sandbox, so it is no outbound call. The server's own trace has it.
    async fn pass_to(
        &mut self,
        server: &LocalServer,
        head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Outcome> {
        let response =
            self.http.upstream.send(Target::Local(server), http::Request::from_parts(head, body)).await;
        let response = response.map_err(|error| self.failed(error))?;
        self.is_logged = true;
        Ok(forward::unchanged(response))
    }

    /// Forwards a request to which no stub or secret applies.
    async fn forward(&mut self, permit: &Permit, head: Parts, body: Body) -> Result<Response<Body>, Outcome> {
        let response = self.send(permit, head, body).await?;
        self.log_call(Outcome::Forwarded { status: Some(response.status().as_u16()) });
        Ok(response)
    }

    /// Forwards a request whose body was read. Secrets are inserted into the request and scrubbed from the
    /// response.
    async fn forward_buffered(
        &mut self,
        permit: &Permit,
        mut head: Parts,
        mut sent: Bytes,
        recording: Option<PendingExchange>,
    ) -> Result<Response<Body>, Outcome> {
        let connection = &self.http.connection;
        let (secrets, destination) = (&connection.state.secrets, &connection.destination);
        if recording.is_none() && !secrets.go_to(destination) {
            return self.forward(permit, head, body::whole(sent)).await;
        }
        let mut sites = head.headers.get_all(HOST).iter().map(|host| Authority::try_from(host.as_bytes()));
        let same_site = sites.all(|site| site.is_ok_and(|site| canonical(site.host()) == destination.host));
        let target = OutboundTarget { destination, secure: self.http.secure, same_site };
        secrets.reveal(target, &mut head, &mut sent).map_err(|error| self.failed(error))?;
        forward::ask_for_plain_response(&mut head.headers);

        let response = self.send(permit, head, body::whole(sent)).await?;
        let response = forward::scrubbed(response, secrets.scrubber())
            .map_err(|error| self.failed(format!("the response cannot be searched for secrets: {error}")))?;
        let status = response.status().as_u16();
        let response = match recording {
            Some(recording) => {
                self.log_stubbed(&format!("{status}, recorded"));
                recording.record(response)
            }
            None => {
                self.log_call(Outcome::Forwarded { status: Some(status) });
                response
            }
        };
        Ok(response.map(body::streamed))
    }

    async fn send(&self, permit: &Permit, mut head: Parts, body: Body) -> Result<Response<Body>, Outcome> {
        let HttpConnection { connection, secure, upstream, .. } = self.http;
        let target = Target::Real { permit, host: &connection.destination.host, secure: *secure };
        let upgrade = head.extensions.remove();
        let response =
            timeout(RESPONSE_TIMEOUT, upstream.send(target, http::Request::from_parts(head, body))).await;
        match response.map_err(|_| self.failed("the real host gave no response in an hour"))? {
            Ok(mut response) => {
                forward::join_upgraded(upgrade, &mut response, || connection.state.secrets.scrubber());
                Ok(forward::unchanged(response))
            }
            Err(UpstreamError::Dial(error)) if self.stub.is_none() => Err(error.into()),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn failed(&self, reason: impl ToString) -> Outcome {
        let reason = self.http.connection.state.secrets.scrubber().text(&reason.to_string());
        Outcome::Failed { stub: self.stub.clone(), reason }
    }

    fn log_stubbed(&mut self, summary: &str) {
        self.log_call(Outcome::Stubbed {
            stub: self.stub.clone().unwrap_or_default(),
            response: summary.to_owned(),
        });
    }

    fn log_call(&mut self, outcome: Outcome) {
        self.is_logged = true;
        let mut request = std::mem::take(&mut self.request);
        if request.body.take_if(|body| body.len() > MAX_JOURNALLED_BODY).is_some() {
            request.multipart.iter_mut().for_each(|parts| *parts = sandtest_spec::clip_json(parts));
        }
        let connection = &self.http.connection;
        connection.state.log_call(connection.destination.clone(), Some(request), outcome);
    }
}

/// hyper drops a request's future when the client disconnects, and that call must still be journalled.
impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if !self.is_logged {
            self.log_call(self.failed("the client left before there was a response"));
        }
    }
}

/// Skips a zero delay, because even a zero-length sleep waits for the timer's next tick.
async fn pause(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}
