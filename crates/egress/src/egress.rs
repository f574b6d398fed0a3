//! [`Egress`], the crate's entry point.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use jiff::SignedDuration;
use sandtest_spec::Stub;
use sandtest_spec::config::{SMTP_HOST, SMTP_PORT, STUB_URL};
use sandtest_spec::stub::Responder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::call::Call;
use crate::client_stream::ClientStream;
use crate::connection::Connection;
use crate::destination::Destination;
use crate::dispatch;
use crate::journal::Journal;
use crate::llm::OLLAMA_PORT;
use crate::local::LocalServer;
use crate::mail::Message;
use crate::open::Counted;
use crate::policy::Policy;
use crate::recording::RawExchange;
use crate::secrets::Secret;
use crate::state::State;
use crate::tls::{Authority, Tree, Trust, TrustError};

/// Handles the outbound connections of one sandbox. It is cheap to create and to clone.
#[derive(Clone)]
pub struct Egress {
    pub(crate) state: Arc<State>,
}

impl Egress {
    /// Creates an `Egress` with no stubs.
    pub fn new(policy: Policy, secrets: Vec<Secret>) -> Self {
        Self { state: Arc::new(State::new(policy, secrets)) }
    }

    /// Like [`new`](Self::new), with the certificates that this process has already issued.
    pub fn with_common_authority(policy: Policy, secrets: Vec<Secret>) -> Self {
        static COMMON: LazyLock<Arc<Authority>> = LazyLock::new(Arc::default);
        Self { state: Arc::new(State { authority: COMMON.clone(), ..State::new(policy, secrets) }) }
    }

    /// Serves one outbound connection until it ends. `reset` is called on `stream` to abort it.
    ///
    /// This returns no error: the client sees each failure on its connection, and the journal has the reason.
    pub async fn serve<S>(&self, destination: Destination, stream: S, reset: fn(&mut S))
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        self.serve_with(destination, stream, reset, None).await;
    }

    /// Like [`serve`](Self::serve). With a `local` server, that takes the place of the real host.
    pub async fn serve_with<S>(
        &self,
        destination: Destination,
        stream: S,
        reset: fn(&mut S),
        local: Option<LocalServer>,
    ) where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let abort = CancellationToken::new();
        let tracker = self.state.open.add(destination.clone());
        let counted = Counted { stream, reset, tracker: tracker.clone() };
        let client =
            ClientStream::new(counted, |counted| (counted.reset)(&mut counted.stream), abort.clone());
        let permit = self.state.policy.permit(&destination).filter(|_| local.is_none());
        dispatch::serve(
            Connection {
                state: self.state.clone(),
                destination,
                permit,
                local,
                abort,
                tracker,
                is_browser: false.into(),
            },
            client,
        )
        .await;
    }

    /// `STUB_URL`, `SMTP_HOST`, `SMTP_PORT`, and each secret's placeholder.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let ours = [
            ("STUB_URL", STUB_URL.into()),
            ("SMTP_HOST", SMTP_HOST.into()),
            ("SMTP_PORT", SMTP_PORT.to_string()),
        ];
        let all = ours.into_iter().chain(self.state.secrets.placeholders());
        all.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// The files and variables that make a view's clients trust HTTPS stubs. This reads files, so it blocks.
    ///
    /// `trees` are the folders that the view is made of, lowest first, and `search_path` is its `PATH`. The
    /// files must not be cached, because each process has its own certificate authority. If this is never
    /// called and there are no stubs or secrets, no key is generated, and TLS connections that are not
    /// allowed are refused unread.
    pub fn trust(&self, trees: &[Tree], search_path: &str) -> Result<Trust, TrustError> {
        Trust::new(&self.state.authority, trees, search_path)
    }

    /// Replaces the stubs that apply for the stack's whole lifetime. They are tried after the test's stubs.
    pub fn set_stack_stubs(&self, stubs: Vec<Stub>) {
        self.state.stubs.send_modify(|current| *current = Arc::new(current.with_stack(stubs)));
    }

    /// Replaces the test's stubs. The first match wins, and every list of responses restarts.
    ///
    /// `test` names the test that is about to run, so that tests can share a recording.
    pub fn set_stubs(&self, stubs: Vec<Stub>, test: Option<String>) {
        self.state.stubs.send_modify(|current| *current = Arc::new(current.with_test(stubs, test)));
    }

    /// The stubs that apply now, in the order in which they are tried.
    pub fn stubs_where(&self, wanted: impl Fn(&Stub) -> bool) -> Vec<Stub> {
        self.state.stubs.borrow().iter().filter(|stub| wanted(stub)).cloned().collect()
    }

    /// Whether the calls to Ollama's port on the loopback must come here, because a stub is for them.
    pub fn stubs_ollama(&self) -> bool {
        self.state.stubs.borrow().iter().any(|stub| match &stub.request {
            Some(route) if route.port() == Some(OLLAMA_PORT) => route.matches_host("localhost"),
            Some(route) if !route.matches_host("any.invalid") => false,
            _ => matches!(stub.responder, Responder::Llm(_)),
        })
    }

    /// How far the clock of the stubs is ahead of the real one.
    pub fn clock_offset(&self) -> SignedDuration {
        *self.state.clock_offset.lock()
    }

    /// Moves the clock of the stubs.
    pub fn set_clock_offset(&self, offset: SignedDuration) {
        *self.state.clock_offset.lock() = offset;
    }

    /// Starts recording: `replay` stubs forward to the real host, and the exchanges are kept.
    pub fn start_recording(&self) {
        *self.state.recorder.lock() = Some(Arc::default());
    }

    /// Stops recording, and forgets what was recorded.
    pub fn cancel_recording(&self) {
        *self.state.recorder.lock() = None;
        self.state.recorded.lock().clear();
    }

    /// Stops recording, and returns the next recorded exchange. Exchanges are fetched one at a time because
    /// all of them may not fit in one RPC message.
    pub async fn next_recorded(&self) -> Option<RawExchange> {
        let recorder = self.state.recorder.lock().take();
        if let Some(recorder) = recorder {
            let exchanges = recorder.finish().await;
            *self.state.recorded.lock() = exchanges;
        }
        self.state.recorded.lock().pop_front()
    }

    /// Whether a call is waiting for its response, or for the rest of it.
    pub fn has_pending_call(&self) -> bool {
        self.state.pending.any()
    }

    /// The journal of outbound calls. A call is added before its client gets any of the response.
    pub fn calls(&self) -> &Journal<Call> {
        &self.state.calls
    }

    /// The journal of caught mail. A message is added before its sender gets the confirmation.
    pub fn mail(&self) -> &Journal<Message> {
        &self.state.mail
    }
}
