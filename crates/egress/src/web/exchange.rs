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
use sandtest_spec::stub::Fault;
use tokio::time::{sleep, timeout};

use super::body::{self, Body};
use super::upstream::{Target, UpstreamError};
use super::{Canned, Session, forward};
use crate::call::{Outcome, Request, header_texts};
use crate::destination::canonical;
use crate::policy::Permit;
use crate::recording::Tape;
use crate::secrets::Passage;
use crate::stubs::{Action, Chosen};

/// How long a body may take, if a stub or a secret needs it.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a refusal waits for the body that it would like to show.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_JOURNALLED_BODY: usize = 4 << 20;

/// Makes hyper abort a request, which is how a client sees a refusal.
#[derive(Debug, thiserror::Error)]
#[error("the request gets no response")]
pub struct Hangup;

pub async fn handle(
    session: Arc<Session>,
    request: http::Request<Incoming>,
) -> Result<Response<Body>, Hangup> {
    let (mut head, body) = request.into_parts();
    let (version, pending) = (head.version, session.connection.world.pending.begin());
    forward::normalise(&mut head);
    let mut exchange =
        Exchange { request: describe(&session, &head), session: &session, stub: None, noted: false };
    match exchange.answer(head, body::unread(body)).await {
        Ok(Some(response)) => return Ok(response.map(|body| body::holding(body, pending))),
        // A stub asked for it.
        Ok(None) => session.connection.breaker.cancel(),
        Err(outcome) => {
            exchange.note(outcome);
            // HTTP/2 can abort one request and spare the others.
            if version != Version::HTTP_2 {
                session.connection.breaker.cancel();
            }
        }
    }
    Err(Hangup)
}

fn describe(session: &Session, head: &Parts) -> Request {
    let url = format!("{}{}", session.connection.destination.origin(session.secure), head.uri);
    Request { method: head.method.to_string(), url, headers: header_texts(&head.headers), body: None }
}

struct Exchange<'a> {
    session: &'a Session,
    request: Request,
    /// The name of the stub that matched.
    stub: Option<String>,
    noted: bool,
}

/// A request's body as it came, and decompressed.
struct Content {
    sent: Bytes,
    plain: Bytes,
}

impl Exchange<'_> {
    /// `None` means that the connection is to be reset.
    async fn answer(&mut self, head: Parts, body: Body) -> Result<Option<Response<Body>>, Outcome> {
        let connection = &self.session.connection;
        let (world, destination) = (&connection.world, &connection.destination);
        let stubs = world.stubs.borrow().clone();
        if !stubs.may_match(&self.request) {
            match &connection.permit {
                Some(_) if world.secrets.go_to(destination) => {}
                Some(permit) => return self.pass_on(permit, head, body).await.map(Some),
                None => {
                    self.read(&head, body, REFUSAL_TIMEOUT).await.log_ignored();
                    return Err(Outcome::refused(world.policy.refusal(destination)));
                }
            }
        }

        let content = self.read(&head, body, BODY_TIMEOUT).await?;
        match (stubs.choose(&self.request, &head, &content.plain), &connection.permit) {
            (Ok(chosen), _) => self.obey(chosen, head, content).await,
            (Err(_), Some(permit)) => self.pass_on_read(permit, head, content.sent, None).await.map(Some),
            (Err(near_misses), None) => {
                Err(Outcome::refused(world.policy.refusal(destination) + &near_misses))
            }
        }
    }

    async fn read(&mut self, head: &Parts, body: Body, patience: Duration) -> Result<Content, Outcome> {
        let sent = timeout(patience, body::collect(body)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let sent =
            sent.map_err(|error| self.failed(format!("the request's body cannot be read: {error}")))?;
        let plain = async {
            body::collect(body::decompress(&mut head.headers.clone(), body::whole(sent.clone()))?).await
        };
        // What cannot be decompressed is matched as it came.
        let plain = plain.await.unwrap_or_else(|_| sent.clone());
        self.request.body = Some(String::from_utf8_lossy(&plain).into_owned());
        Ok(Content { sent, plain })
    }

    async fn obey(
        &mut self,
        chosen: Chosen<'_>,
        head: Parts,
        content: Content,
    ) -> Result<Option<Response<Body>>, Outcome> {
        let world = &self.session.connection.world;
        self.stub = Some(chosen.name.to_owned());
        let mut delay = Duration::ZERO;
        let canned = match chosen.action {
            Action::Respond(response) => match response.fail {
                Some(fault @ (Fault::Reset | Fault::Hang)) => {
                    self.note_answer(if fault == Fault::Hang { "hang" } else { "reset" });
                    pause(if fault == Fault::Hang { ANSWER_TIMEOUT } else { response.delay }).await;
                    return Ok(None);
                }
                Some(Fault::Truncate) | None => {
                    delay = response.delay;
                    Canned::respond(response).await.map_err(|error| self.failed(error))?
                }
            },
            Action::Llm(dialect, reply) => {
                dialect.answer(&self.request, reply, world.llm_responses.fetch_add(1, Ordering::Relaxed) + 1)
            }
            Action::Replay(player) => {
                let recorder = world.recorder.lock().clone();
                if let Some(recorder) = recorder {
                    let permit = self.permit_to_record(chosen.names_host)?;
                    let tape = recorder.tape(player, &self.request, &content.plain);
                    return self.pass_on_read(&permit, head, content.sent, Some(tape)).await.map(Some);
                }
                player.play(&self.request, &content.plain).await.map_err(|error| self.failed(error))?
            }
        };
        let answer = format!("{}{}", canned.status, if canned.cut { ", truncated" } else { "" });
        let response = canned
            .into_response()
            .map_err(|error| self.failed(format!("its response is not valid: {error}")))?;
        self.note_answer(&answer);
        pause(delay).await;
        Ok(Some(if head.method == Method::HEAD { body::omit(response) } else { response }))
    }

    /// Asking to record allows a host that the stub or a secret names, but not any host that the app may pick.
    fn permit_to_record(&self, stub_names_host: bool) -> Result<Permit, Outcome> {
        let connection = &self.session.connection;
        let (world, destination) = (&connection.world, &connection.destination);
        let named = stub_names_host || world.secrets.go_to(destination);
        let permit = connection
            .permit
            .clone()
            .or_else(|| world.policy.permit_as_if_named(destination).filter(|_| named));
        permit.ok_or_else(|| {
            self.failed(format!(
                "to record from {destination}, give the stub a real host's URL or add it to [network] allow"
            ))
        })
    }

    /// Forwards a request that no stub or secret has to do with.
    async fn pass_on(&mut self, permit: &Permit, head: Parts, body: Body) -> Result<Response<Body>, Outcome> {
        let response = self.send(permit, head, body).await?;
        self.note(Outcome::Forwarded { status: Some(response.status().as_u16()) });
        Ok(response)
    }

    /// Forwards a request that was read, with its secrets put in and taken out of the answer again.
    async fn pass_on_read(
        &mut self,
        permit: &Permit,
        mut head: Parts,
        mut sent: Bytes,
        tape: Option<Tape>,
    ) -> Result<Response<Body>, Outcome> {
        let connection = &self.session.connection;
        let (secrets, destination) = (&connection.world.secrets, &connection.destination);
        if tape.is_none() && !secrets.go_to(destination) {
            return self.pass_on(permit, head, body::whole(sent)).await;
        }
        let mut sites = head.headers.get_all(HOST).iter().map(|host| Authority::try_from(host.as_bytes()));
        let same_site = sites.all(|site| site.is_ok_and(|site| canonical(site.host()) == destination.host));
        let passage = Passage { destination, secure: self.session.secure, same_site };
        secrets.reveal(passage, &mut head, &mut sent).map_err(|error| self.failed(error))?;
        forward::ask_for_plain_response(&mut head.headers);

        let response = self.send(permit, head, body::whole(sent)).await?;
        let response = forward::scrubbed(response, secrets.scrubber())
            .map_err(|error| self.failed(format!("the response cannot be searched for secrets: {error}")))?;
        let status = response.status().as_u16();
        let response = match tape {
            Some(tape) => {
                self.note_answer(&format!("{status}, recorded"));
                tape.record(response)
            }
            None => {
                self.note(Outcome::Forwarded { status: Some(status) });
                response
            }
        };
        Ok(response.map(body::streamed))
    }

    async fn send(&self, permit: &Permit, mut head: Parts, body: Body) -> Result<Response<Body>, Outcome> {
        let Session { connection, secure, upstream, .. } = self.session;
        let target = Target { permit, host: &connection.destination.host, secure: *secure };
        let upgrade = head.extensions.remove();
        let answer =
            timeout(ANSWER_TIMEOUT, upstream.send(target, http::Request::from_parts(head, body))).await;
        match answer.map_err(|_| self.failed("the real host gave no response in an hour"))? {
            Ok(mut response) => {
                forward::join_upgraded(upgrade, &mut response, || connection.world.secrets.scrubber());
                Ok(forward::unchanged(response))
            }
            Err(UpstreamError::Dial(error)) if self.stub.is_none() => Err(error.into()),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn failed(&self, reason: impl ToString) -> Outcome {
        let reason = self.session.connection.world.secrets.scrubber().text(&reason.to_string());
        Outcome::Failed { stub: self.stub.clone(), reason }
    }

    fn note_answer(&mut self, answer: &str) {
        self.note(Outcome::Stubbed {
            stub: self.stub.clone().unwrap_or_default(),
            answer: answer.to_owned(),
        });
    }

    fn note(&mut self, outcome: Outcome) {
        self.noted = true;
        let mut request = std::mem::take(&mut self.request);
        request.body.take_if(|body| body.len() > MAX_JOURNALLED_BODY);
        let connection = &self.session.connection;
        connection.world.note(connection.destination.clone(), Some(request), outcome);
    }
}

/// hyper drops a request whose client has gone.
impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if !self.noted {
            self.note(self.failed("the client left before there was a response"));
        }
    }
}

/// Even a sleep of no length waits for the timer's next tick.
async fn pause(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}
