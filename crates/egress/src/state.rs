//! The state that all outbound connections of one sandbox share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::call::{Call, Outcome};
use crate::destination::Destination;
use crate::journal::Journal;
use crate::mail::Message;
use crate::oidc::Grants;
use crate::open::{OpenConnections, ResumePoint};
use crate::pending::Pending;
use crate::policy::Policy;
use crate::recording::{RawExchange, Recorder};
use crate::request::Request;
use crate::secrets::{Secret, Secrets};
use crate::stubs::Stubs;
use crate::tls::Authority;

pub(crate) struct State {
    pub policy: Policy,
    pub secrets: Secrets,
    pub authority: Arc<Authority>,
    pub stubs: watch::Sender<Arc<Stubs>>,
    pub recorder: Mutex<Option<Arc<Recorder>>>,
    /// The exchanges of the last recorder that have not been fetched yet.
    pub recorded: Mutex<VecDeque<RawExchange>>,
    /// Counts the responses of `llm` stubs, so that each gets a unique id.
    pub llm_responses: AtomicU64,
    pub grants: Grants,
    /// How far the stack's clock is ahead of the real one.
    pub clock_offset: Mutex<SignedDuration>,
    pub pending: Pending,
    pub open: OpenConnections,
    /// The connections that were open in a saved sandbox, and that the restored one has yet to make again.
    pub resumed: Mutex<Vec<(Destination, ResumePoint)>>,
    pub calls: Journal<Call>,
    pub mail: Journal<Message>,
}

impl State {
    pub fn new(policy: Policy, secrets: Vec<Secret>) -> Self {
        Self {
            policy,
            secrets: Secrets::new(secrets),
            authority: Arc::default(),
            stubs: watch::Sender::default(),
            recorder: Mutex::default(),
            recorded: Mutex::default(),
            llm_responses: AtomicU64::default(),
            grants: Grants::default(),
            clock_offset: Mutex::default(),
            pending: Pending::default(),
            open: OpenConnections::default(),
            resumed: Mutex::default(),
            calls: Journal::new(),
            mail: Journal::new(),
        }
    }

    /// The time on the stack's clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + *self.clock_offset.lock()
    }

    /// The point at which a new connection goes on, if it stands for one of a saved sandbox.
    pub fn take_resumed(&self, destination: &Destination) -> Option<ResumePoint> {
        let mut resumed = self.resumed.lock();
        let index = resumed.iter().position(|(known, _)| known == destination)?;
        Some(resumed.remove(index).1)
    }

    pub fn log_call(&self, destination: Destination, request: Option<Request>, outcome: Outcome) {
        let mut call = Call { time: Timestamp::now(), destination, request, outcome, near_stub: None };
        if call.problem().is_some() {
            call.near_stub = self.stubs.borrow().near(&call).map(str::to_owned);
        }
        let size = call.size();
        self.calls.push(call, size);
    }
}
