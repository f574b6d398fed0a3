//! The stubs in force, and which of them answers a request.

use std::fmt::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::request::Parts;
use sandtest_spec::config::STUB_URL;
use sandtest_spec::stub::{LlmReply, Responder, Response, ResponseBody, Route, Stub};

use crate::call::{Call, Request};
use crate::destination::Destination;
use crate::llm::Dialect;
use crate::recording::Player;

/// Whether a destination's requests must be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    /// By a stub that matches on every host.
    AnyHost,
    /// By a stub or a secret that names it.
    ThisHost,
}

/// The stubs of one test, then those of the stack. A new test gets a new set, and so fresh turns.
#[derive(Default)]
pub struct Stubs {
    entries: Vec<Entry>,
    /// How many of the entries, from the start, are the test's.
    of_test: usize,
    test: Option<String>,
}

struct Entry {
    stub: Stub,
    answered: AtomicUsize,
    /// Made when a `replay` stub first answers.
    player: OnceLock<Player>,
}

pub struct Chosen<'a> {
    pub name: &'a str,
    pub names_host: bool,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Respond(&'a Response),
    Llm(Dialect, &'a LlmReply),
    Replay(&'a Player),
}

impl Stubs {
    fn new(of_test: Vec<Stub>, of_stack: Vec<Stub>, test: Option<String>) -> Self {
        let entry = |stub| Entry { stub, answered: AtomicUsize::new(0), player: OnceLock::new() };
        Self {
            of_test: of_test.len(),
            entries: of_test.into_iter().chain(of_stack).map(entry).collect(),
            test,
        }
    }

    pub fn with_test(&self, stubs: Vec<Stub>, test: Option<String>) -> Self {
        Self::new(pinned(stubs), copies(&self.entries[self.of_test..]), test)
    }

    pub fn with_stack(&self, stubs: Vec<Stub>) -> Self {
        Self::new(copies(&self.entries[..self.of_test]), pinned(stubs), self.test.clone())
    }

    pub fn interest(&self, destination: &Destination) -> Interest {
        self.entries.iter().map(|entry| entry.interest(destination)).max().unwrap_or(Interest::None)
    }

    /// Whether the request's body must be read to know if a stub answers it.
    pub fn may_match(&self, request: &Request) -> bool {
        self.entries.iter().any(|entry| entry.may_match(request))
    }

    /// The name of the stub that was probably meant for a call that got no response.
    pub fn near<'a>(&'a self, call: &'a Call) -> Option<&'a str> {
        call.stub().or_else(|| Some(&self.entries.iter().find(|entry| entry.is_near(call))?.stub.name))
    }

    /// Takes the next answer of the first stub that matches. The error has a line for each near miss.
    pub fn choose(&self, request: &Request, head: &Parts, body: &[u8]) -> Result<Chosen<'_>, String> {
        let mut near_misses = String::new();
        for entry in self.entries.iter().filter(|entry| entry.may_match(request)) {
            let mismatches = entry.stub.when.check(&head.headers, head.uri.query().unwrap_or_default(), body);
            let take_turn = || entry.take_turn(request, self.test.as_ref());
            match mismatches.first().map_or_else(take_turn, |first| Err(first.to_string())) {
                Ok(action) => {
                    return Ok(Chosen { name: &entry.stub.name, names_host: entry.names_host(), action });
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
        // A stub that takes every request says nothing about which of them it is for.
        let is_selective = route.is_some() || matches!(responder, Responder::Llm(_));
        destination.origin(false) == STUB_URL
            || (is_selective && request.as_ref().is_some_and(|request| self.may_match(request)))
    }

    fn interest(&self, destination: &Destination) -> Interest {
        let reaches = |route: &Route| {
            let site = any_request_to_site_of(route);
            [true, false].into_iter().any(|secure| site.matches("GET", &destination.origin(secure)))
        };
        match &self.stub.request {
            Some(route) if !reaches(route) => Interest::None,
            _ if self.names_host() => Interest::ThisHost,
            _ => Interest::AnyHost,
        }
    }

    fn may_match(&self, request: &Request) -> bool {
        match (&self.stub.request, &self.stub.responder) {
            (Some(route), _) => route.matches(&request.method, &request.url),
            (None, Responder::Llm(_)) => Dialect::suggested_by(request).is_some(),
            (None, _) => true,
        }
    }

    fn take_turn(&self, request: &Request, test: Option<&String>) -> Result<Action<'_>, String> {
        match &self.stub.responder {
            Responder::Respond(responses) => self.next(responses).map(Action::Respond),
            Responder::Llm(replies) => {
                let dialect =
                    Dialect::of(request).ok_or("this is not a request in a dialect that `llm` speaks")?;
                self.next(replies).map(|reply| Action::Llm(dialect, reply))
            }
            Responder::Replay(path) => {
                Ok(Action::Replay(self.player.get_or_init(|| Player::new(path.value.clone(), test.cloned()))))
            }
        }
    }

    fn next<'a, T>(&self, answers: &'a [T]) -> Result<&'a T, String> {
        let turn = self.answered.fetch_add(1, Ordering::Relaxed);
        answers.get(turn).or(answers.last()).ok_or_else(|| "it has no responses".to_owned())
    }
}

/// Resolves links now. Files are then read without following any, so that a sandbox which writes to the
/// checkout cannot swap one for a link to another file of the host.
fn pinned(mut stubs: Vec<Stub>) -> Vec<Stub> {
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
