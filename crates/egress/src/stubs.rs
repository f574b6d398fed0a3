//! The active stubs, and the choice of one for a request.

use std::fmt::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::request::Parts;
use sandtest_spec::config::STUB_URL;
use sandtest_spec::stub::{LlmReply, Oidc, Responder, Response, ResponseBody, Route, Stub};
use serde_json::{Map, Value};

use crate::call::Call;
use crate::destination::Destination;
use crate::recording::Player;
use crate::request::Request;
use crate::{llm, oidc};

/// Why a destination's requests must be read, if they must.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interception {
    None,
    /// A stub matches requests to any host.
    AnyHost,
    /// A stub or a secret names this host.
    ThisHost,
}

/// The stubs of one test, followed by those of the stack. Each test gets a new set, so every list of
/// responses restarts.
#[derive(Default)]
pub struct Stubs {
    entries: Vec<Entry>,
    /// How many of the entries, from the start, are the test's.
    of_test: usize,
    test: Option<String>,
}

struct Entry {
    stub: Stub,
    served: AtomicUsize,
    /// Created when a `replay` stub first matches.
    player: OnceLock<Player>,
}

pub struct MatchedStub<'a> {
    pub name: &'a str,
    pub names_host: bool,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Respond(&'a Response),
    Llm(llm::Endpoint, &'a LlmReply),
    /// With the claims of the user who logs in, if one does.
    Oidc(oidc::Endpoint, &'a Oidc, &'a Map<String, Value>),
    Replay(&'a Player),
}

impl Stubs {
    fn new(of_test: Vec<Stub>, of_stack: Vec<Stub>, test: Option<String>) -> Self {
        let entry = |stub| Entry { stub, served: AtomicUsize::new(0), player: OnceLock::new() };
        Self {
            of_test: of_test.len(),
            entries: of_test.into_iter().chain(of_stack).map(entry).collect(),
            test,
        }
    }

    /// A copy whose lists of responses go on from where these are.
    pub fn fork(&self) -> Self {
        let entry = |Entry { stub, served, .. }: &Entry| Entry {
            stub: stub.clone(),
            served: served.load(Ordering::Relaxed).into(),
            player: OnceLock::new(),
        };
        Self {
            entries: self.entries.iter().map(entry).collect(),
            of_test: self.of_test,
            test: self.test.clone(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stub> {
        self.entries.iter().map(|entry| &entry.stub)
    }

    /// Whether a stub of this name has begun to replay its recording.
    pub fn is_replay(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.stub.name == name && entry.player.get().is_some())
    }

    pub fn with_test(&self, stubs: Vec<Stub>, test: Option<String>) -> Self {
        Self::new(with_resolved_paths(stubs), copies(&self.entries[self.of_test..]), test)
    }

    pub fn with_stack(&self, stubs: Vec<Stub>) -> Self {
        Self::new(copies(&self.entries[..self.of_test]), with_resolved_paths(stubs), self.test.clone())
    }

    pub fn interception(&self, destination: &Destination) -> Interception {
        self.entries.iter().map(|entry| entry.interception(destination)).max().unwrap_or(Interception::None)
    }

    /// Whether any stub may match the request, in which case the body must be read to decide.
    pub fn may_match(&self, request: &Request) -> bool {
        self.entries.iter().any(|entry| entry.may_match(request))
    }

    /// The name of the stub that was probably meant for a call that got no response.
    pub fn near<'a>(&'a self, call: &'a Call) -> Option<&'a str> {
        call.stub().or_else(|| Some(&self.entries.iter().find(|entry| entry.is_near(call))?.stub.name))
    }

    /// For a refusal, a line for each of the first few stubs that name the request's host, but not its route.
    pub fn other_routes(&self, request: &Request, destination: &Destination) -> String {
        const SHOWN: usize = 5;
        let others = self.entries.iter().filter(|entry| entry.names_host() && !entry.may_match(request));
        let routes = others.filter_map(|Entry { stub, .. }| Some((stub, stub.request.as_ref()?)));
        let line = |(stub, route): (&Stub, &Route)| {
            let reason = match stub.responder {
                Responder::Oidc(_) if route.matches(&request.method, &request.url) => {
                    "this is no endpoint of OpenID Connect".into()
                }
                _ => format!("it is for {route}"),
            };
            format!("\nThe stub `{}` did not match: {reason}", stub.name)
        };
        routes.filter(|(_, route)| route.matches_host(&destination.host)).take(SHOWN).map(line).collect()
    }

    /// Returns the next action of the first stub that matches. The error has a line for each near miss.
    pub fn choose(&self, request: &Request, head: &Parts, body: &Bytes) -> Result<MatchedStub<'_>, String> {
        let mut near_misses = String::new();
        let mut candidates = Vec::from_iter(self.entries.iter().filter(|entry| entry.may_match(request)));
        // A test may have its own stub for embeddings and the like, wherever that is in the list.
        if llm::Endpoint::suggested_by(request).is_some_and(|endpoint| !endpoint.takes_reply()) {
            candidates.sort_by_key(|entry| matches!(entry.stub.responder, Responder::Llm(_)));
        }
        for entry in candidates {
            let mismatches = entry.stub.when.check(&head.headers, &request.url, body);
            let action = match mismatches.first() {
                Some(mismatch) => Err(mismatch.to_string()),
                None => entry.next_action(request, self.test.as_ref()),
            };
            match action {
                Ok(action) => {
                    return Ok(MatchedStub {
                        name: &entry.stub.name,
                        names_host: entry.names_host(),
                        action,
                    });
                }
                Err(reason) => {
                    _ = write!(near_misses, "\nThe stub `{}` did not match: {reason}", entry.stub.name)
                }
            }
        }
        Err(near_misses)
    }
}

impl Entry {
    fn names_host(&self) -> bool {
        self.stub.request.as_ref().is_some_and(|route| !route.matches_host("any.invalid"))
    }

    fn is_near(&self, Call { destination, request, .. }: &Call) -> bool {
        let Stub { request: route, responder, .. } = &self.stub;
        if self.names_host() {
            return route.as_ref().is_some_and(|route| route.matches_host(&destination.host));
        }
        // A stub that matches every request is no hint that it was meant for this call.
        let is_selective = route.is_some() || matches!(responder, Responder::Llm(_));
        destination.origin(false) == STUB_URL
            || (is_selective && request.as_ref().is_some_and(|request| self.may_match(request)))
    }

    fn interception(&self, destination: &Destination) -> Interception {
        let reaches = |route: &Route| {
            let site = any_request_to_site_of(route);
            [true, false].into_iter().any(|secure| site.matches("GET", &destination.origin(secure)))
        };
        match &self.stub.request {
            Some(route) if !reaches(route) => Interception::None,
            _ if self.names_host() => Interception::ThisHost,
            _ => Interception::AnyHost,
        }
    }

    fn may_match(&self, request: &Request) -> bool {
        match (&self.stub.request, &self.stub.responder) {
            (_, Responder::Oidc(_)) if oidc::Endpoint::of(request).is_none() => false,
            (Some(route), _) => route.matches(&request.method, &request.url),
            (None, Responder::Llm(_)) => llm::Endpoint::suggested_by(request).is_some(),
            (None, _) => true,
        }
    }

    fn next_action(&self, request: &Request, test: Option<&String>) -> Result<Action<'_>, String> {
        match &self.stub.responder {
            Responder::Respond(responses) => self.next(responses, true).map(Action::Respond),
            Responder::Llm(replies) => {
                let endpoint = llm::Endpoint::of(request)
                    .ok_or("this is not a request in a dialect that `llm` speaks")?;
                self.next(replies, endpoint.takes_reply()).map(|reply| Action::Llm(endpoint, reply))
            }
            Responder::Oidc(settings) => {
                let endpoint = oidc::Endpoint::of(request).ok_or("this is no endpoint of OpenID Connect")?;
                let user = self.next(&settings.users, endpoint == oidc::Endpoint::Authorize)?;
                Ok(Action::Oidc(endpoint, settings, user))
            }
            Responder::Replay(path) => {
                Ok(Action::Replay(self.player.get_or_init(|| Player::new(path.value.clone(), test.cloned()))))
            }
        }
    }

    /// Only with `uses_it_up` does the next call get the response after this one.
    fn next<'a, T>(&self, responses: &'a [T], uses_it_up: bool) -> Result<&'a T, String> {
        let turn = self.served.fetch_add(uses_it_up.into(), Ordering::Relaxed);
        responses.get(turn).or(responses.last()).ok_or_else(|| "it has no responses".to_owned())
    }
}

/// Resolves links now. Files are then read without following any, so that a sandbox which writes to the
/// checkout cannot swap one for a link to another file of the host.
fn with_resolved_paths(mut stubs: Vec<Stub>) -> Vec<Stub> {
    for stub in &mut stubs {
        let Responder::Respond(responses) = &mut stub.responder else { continue };
        for response in responses {
            if let ResponseBody::File(path) = &mut response.body
                && let Ok(real) = path.canonicalize()
            {
                path.value = real;
            }
        }
    }
    stubs
}

fn copies(entries: &[Entry]) -> Vec<Stub> {
    entries.iter().map(|entry| entry.stub.clone()).collect()
}

/// The route with only its scheme, host and port left.
fn any_request_to_site_of(route: &Route) -> Route {
    let url = &route.url;
    let host_start = url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .map_or(0, |(scheme, _)| scheme.len() + 3);
    let host_end = url[host_start..].find(['/', '?']).map_or(url.len(), |length| host_start + length);
    Route { method: None, url: format!("{}/*", &url[..host_end]) }
}
