//! The control API, through which another test runner resets its stack, sets stubs and runs steps.
//!
//! Each process of the runner opens a session, which has a stack of its own. The runner reaches that stack through
//! a [gateway](sandtest_gateway), so its addresses stay the same when a fresh stack takes over. A runner on the
//! [host](host) gets free ports there. For one in a [sandbox](inside), the usual ports lead to its stack.

mod addresses;
mod api;
mod host;
mod http;
mod inside;
mod openapi;
mod proxy;
mod routes;
mod scope;
mod session;
mod stack;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use sandtest_egress::RawExchange;
use sandtest_logging::LogIgnored;
use sandtest_spec::{Config, Diagnostic, Span};
use sandtest_stack::Stack;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::api::{CaseEnd, CaseOutcome};
use self::inside::Inside;
pub use self::openapi::openapi_document;
pub(crate) use self::session::FinishedCase;
use self::session::Session;
use crate::{Error, Options, Outbound, Result, Stacks};

/// The API's version. It grows with each addition, and clients of any earlier version keep working.
pub const VERSION: u32 = 2;

/// The control API, while it is served. Dropping it ends its stacks.
pub struct Control {
    server: Arc<Server>,
    url: String,
    _cancel: tokio_util::sync::DropGuard,
}

/// What the API is served for.
#[derive(Default)]
pub(crate) struct Settings {
    pub options: Options,
    /// The round of `--repeat`.
    pub round: u32,
    /// The cases to run, or none for all.
    pub cases: Vec<String>,
    /// What a problem points at.
    pub span: Span,
    /// Where results go. Without it, the runner's own report is the only one.
    pub reports: Option<mpsc::UnboundedSender<Report>>,
}

/// What the sessions have to tell.
pub(crate) enum Report {
    Case(Box<FinishedCase>),
    FailedCalls(Vec<Outbound>),
    Recorded(Vec<RawExchange>),
    /// What fails the suite as a whole.
    Problem(Diagnostic),
    /// A stack failed, which stops the run.
    Error(Error),
}

struct Server {
    config: Arc<Config>,
    settings: Settings,
    /// The token that opens sessions. In a sandbox it is also that of a session on the sandbox's own stack.
    token: String,
    /// Stacks that start as those of other tests do.
    fresh: Stacks,
    /// Stacks whose data can be saved and reset in place.
    resettable: Stacks,
    /// `None` on the host.
    inside: Option<Inside>,
    /// By their tokens.
    sessions: Mutex<BTreeMap<String, Arc<Session>>>,
    last_number: AtomicUsize,
    has_failed: AtomicBool,
    /// Cancelled once nothing more is served.
    cancel: CancellationToken,
    /// The sessions that have yet to close their stacks.
    closing: TaskTracker,
}

impl Control {
    /// Serves on the host's loopback.
    pub async fn on_host(stacks: &Stacks) -> Result<Self> {
        let server = Server::new(stacks, Settings::default(), None);
        let port = host::serve(&server).await?;
        Ok(Self::new(server, port))
    }

    /// Serves in the sandbox of `stack`, for a command that runs there. `stacks` are of the same project.
    pub async fn for_command(stack: &Stack, stacks: &Stacks) -> Result<Self> {
        Self::inside(stack, stacks, Settings::default()).await
    }

    pub(crate) async fn inside(stack: &Stack, stacks: &Stacks, settings: Settings) -> Result<Self> {
        let inside = Inside::listen(stack).await?;
        let port = inside.port;
        let server = Server::new(stacks, settings, Some(inside));
        Session::on_stack(&server, stack).await?;
        server.spawn(inside::serve(server.clone()));
        Ok(Self::new(server, port))
    }

    fn new(server: Arc<Server>, port: u16) -> Self {
        Self { _cancel: server.cancel.clone().drop_guard(), server, url: format!("http://127.0.0.1:{port}") }
    }

    /// Where it is served.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What a client must send as its bearer token.
    pub fn token(&self) -> &str {
        &self.server.token
    }

    /// `SANDTEST_URL` and `SANDTEST_TOKEN`.
    pub fn variables(&self) -> [(&'static str, &str); 2] {
        [("SANDTEST_URL", self.url()), ("SANDTEST_TOKEN", self.token())]
    }

    /// Ends every session, and waits until their stacks are gone.
    pub async fn close(self) {
        let server = &self.server;
        let sessions: Vec<_> = server.sessions.lock().values().cloned().collect();
        sessions.iter().for_each(|session| session.ended.cancel());
        server.closing.close();
        server.closing.wait().await;
        tokio::join!(server.fresh.discard_all(), server.resettable.discard_all());
    }
}

impl Server {
    fn new(stacks: &Stacks, settings: Settings, inside: Option<Inside>) -> Arc<Self> {
        let (fresh, resettable) = (stacks.fresh_sibling(&settings.options), stacks.resettable_sibling());
        let (sessions, last_number, has_failed, cancel, closing) = Default::default();
        let (config, token) = (stacks.plan.config.clone().into(), new_token());
        Arc::new(Self {
            config,
            settings,
            token,
            fresh,
            resettable,
            inside,
            sessions,
            last_number,
            has_failed,
            cancel,
            closing,
        })
    }

    /// Runs `task` until it ends or the [`Control`] is dropped.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.cancel.clone().run_until_cancelled_owned(task));
    }

    fn report(&self, report: Report) {
        if let Some(reports) = &self.settings.reports {
            reports.send(report).log_ignored();
        }
    }

    /// Whether no further case is to run.
    fn is_stopping(&self) -> bool {
        self.settings.options.fail_fast && self.has_failed.load(Ordering::Relaxed)
    }

    /// A filter names a case, or the file, class or function that it belongs to.
    fn selects(&self, name: &str) -> bool {
        let is_part_of = |filter: &String| {
            name.strip_prefix(filter)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with("::") || rest.starts_with('['))
        };
        self.settings.cases.is_empty() || self.settings.cases.iter().any(is_part_of)
    }
}

fn new_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
