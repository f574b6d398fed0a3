//! The handle, and what all connections of one sandbox share.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use sandtest_spec::Stub;
use sandtest_spec::config::{SMTP_HOST, SMTP_PORT, STUB_URL};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::call::{Call, Outcome, Request};
use crate::connection::Connection;
use crate::destination::Destination;
use crate::guest::Guest;
use crate::journal::Journal;
use crate::mail::Message;
use crate::pending::Pending;
use crate::policy::Policy;
use crate::recording::{Recorder, Take};
use crate::secrets::{Secret, Secrets};
use crate::stubs::Stubs;
use crate::tls::{Authority, Tree, Trust, TrustError};

/// Everything that one sandbox can reach. It is cheap to make and to clone.
#[derive(Clone)]
pub struct Egress {
    world: Arc<World>,
}

pub(crate) struct World {
    pub policy: Policy,
    pub secrets: Secrets,
    pub authority: Authority,
    pub stubs: watch::Sender<Arc<Stubs>>,
    pub recorder: Mutex<Option<Arc<Recorder>>>,
    /// What the last recorder left, and nobody has fetched yet.
    recorded: Mutex<VecDeque<Take>>,
    /// Counts the answers of `llm` stubs, whose ids must differ.
    pub llm_responses: AtomicU64,
    pub pending: Pending,
    pub calls: Journal<Call>,
    pub mail: Journal<Message>,
}

impl World {
    pub fn note(&self, destination: Destination, request: Option<Request>, outcome: Outcome) {
        let mut call = Call { time: jiff::Timestamp::now(), destination, request, outcome, near_stub: None };
        if call.problem().is_some() {
            call.near_stub = self.stubs.borrow().near(&call).map(str::to_owned);
        }
        let size = call.size();
        self.calls.push(call, size);
    }
}

impl Egress {
    /// A world with no stubs yet.
    pub fn new(policy: Policy, secrets: Vec<Secret>) -> Self {
        let world = World {
            policy,
            secrets: Secrets::new(secrets),
            authority: Authority::default(),
            stubs: watch::Sender::default(),
            recorder: Mutex::default(),
            recorded: Mutex::default(),
            llm_responses: AtomicU64::default(),
            pending: Pending::default(),
            calls: Journal::new(),
            mail: Journal::new(),
        };
        Self { world: Arc::new(world) }
    }

    /// Serves a connection that left the sandbox, until it ends. `reset` aborts such a stream.
    ///
    /// Whatever goes wrong is the sandbox's to see and the journal's to explain, so there is no error.
    pub async fn serve<S>(&self, destination: Destination, stream: S, reset: fn(&mut S))
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let breaker = CancellationToken::new();
        let guest = Guest::new(stream, reset, breaker.clone());
        let permit = self.world.policy.permit(&destination);
        Connection { world: self.world.clone(), destination, permit, breaker }.serve(guest).await;
    }

    /// `STUB_URL`, `SMTP_HOST`, `SMTP_PORT`, and each secret's placeholder.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let ours = [
            ("STUB_URL", STUB_URL.into()),
            ("SMTP_HOST", SMTP_HOST.into()),
            ("SMTP_PORT", SMTP_PORT.to_string()),
        ];
        let all = ours.into_iter().chain(self.world.secrets.placeholders());
        all.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// What to lay over a view so that its clients trust HTTPS stubs. This reads files, so it blocks.
    ///
    /// `trees` are the folders that the view is made of, lowest first, and `search_path` is its `PATH`.
    /// The files must not be kept, since each `Outside` is another authority. If this is never called and there
    /// are no stubs or secrets, no key is made, and TLS that is not allowed is refused unread.
    pub fn trust(&self, trees: &[Tree], search_path: &str) -> Result<Trust, TrustError> {
        Trust::new(&self.world.authority, trees, search_path)
    }

    /// Replaces the stubs that hold for the stack's whole life, which are asked last.
    pub fn set_stack_stubs(&self, stubs: Vec<Stub>) {
        self.world.stubs.send_modify(|current| *current = Arc::new(current.with_stack(stubs)));
    }

    /// Replaces the other stubs, of which the first that matches wins. Every list of answers starts again.
    ///
    /// `test` names the test that is about to run, so that tests can share a recording.
    pub fn set_stubs(&self, stubs: Vec<Stub>, test: Option<String>) {
        self.world.stubs.send_modify(|current| *current = Arc::new(current.with_test(stubs, test)));
    }

    /// From now on `replay` stubs ask the real host, and what it answers is kept.
    pub fn start_recording(&self) {
        *self.world.recorder.lock() = Some(Arc::default());
    }

    /// Stops recording, and forgets what was recorded.
    pub fn cancel_recording(&self) {
        *self.world.recorder.lock() = None;
        self.world.recorded.lock().clear();
    }

    /// Stops recording, and hands over the next exchange until there is none: all at once may not fit in a message.
    pub async fn next_recorded(&self) -> Option<Take> {
        let recorder = self.world.recorder.lock().take();
        if let Some(recorder) = recorder {
            let takes = recorder.finish().await;
            *self.world.recorded.lock() = takes;
        }
        self.world.recorded.lock().pop_front()
    }

    /// Whether a call is waiting for its response, or for the rest of it.
    pub fn has_pending_call(&self) -> bool {
        self.world.pending.any()
    }

    /// Every attempt to reach the outside. A call is here before its client has any of the answer.
    pub fn calls(&self) -> &Journal<Call> {
        &self.world.calls
    }

    /// The mail that was caught. A message is here before its sender is told so.
    pub fn mail(&self) -> &Journal<Message> {
        &self.world.mail
    }
}
