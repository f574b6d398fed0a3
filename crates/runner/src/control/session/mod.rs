//! One process of a test runner, and its stack.

mod cases;
mod checks;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sandtest_gateway::Gateway;
use sandtest_sandbox::{Connection, Destination, Pid};
use sandtest_spec::config::Reset;
use sandtest_spec::{Diagnostic, Stub};
use sandtest_stack::Stack;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::cases::FinishedCase;
use self::cases::OpenCase;
use super::api::{
    Calls, Empty, Mail, NewPort, NewSession, NewStep, NewStubs, OpenedSession, Port, Refusal, StepResult,
    Trace,
};
use super::scope::{Scope, plain_text};
use super::stack::{Origin, SessionStack};
use super::{Report, Server, VERSION, host, new_token, proxy};
use crate::Result;
use crate::step::Effect;

const MAX_SESSIONS: usize = 256;

pub(super) struct Session {
    pub server: Arc<Server>,
    /// The process that opened it, if one did.
    pub pid: Option<Pid>,
    /// Cancelling this ends the session.
    pub ended: CancellationToken,
    /// Cancelled once its stack is gone.
    closed: CancellationToken,
    pub gateway: Gateway,
    /// On the host, the port that leads to each destination.
    pub ports: Mutex<Vec<(Destination, u16)>>,
    state: Mutex<State>,
}

struct State {
    stack: SessionStack,
    phase: Phase,
    /// `None` while the stack is being replaced.
    scope: Option<Scope>,
    /// Those that shared set-up has added.
    shared_stubs: Vec<Stub>,
    case: Option<OpenCase>,
    /// The name of the case that was started last.
    last_case: Option<String>,
    /// The problems outside any case, until `/v1/check` returns them. A suite reports them at once instead.
    late_problems: Vec<Diagnostic>,
    /// Whether the run has `--record`.
    is_recording: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// What the runner does now is kept for later cases.
    Setup,
    /// What it does now is undone before the next case.
    Case,
}

impl Session {
    /// Opens the session of the server's own token, on the stack in whose sandbox the runner is.
    pub async fn on_stack(server: &Arc<Server>, stack: &Stack) -> Result<()> {
        let (session, start) = (Self::register(server, server.token.clone(), None), stack.cursors().await?);
        let state = &mut *session.state.lock().await;
        state.stack.adopt(stack, start.clone());
        state.scope = Some(Scope::since(start, stack.clone(), None, Vec::new()));
        session.set_phase(state, Phase::Case);
        Ok(())
    }

    /// Opens a session, which ends when the guard is dropped.
    pub async fn open(
        server: &Arc<Server>,
        request: NewSession,
    ) -> Result<(OpenedSession, DropGuard), Refusal> {
        if request.version > VERSION {
            let (own, wanted) = (env!("CARGO_PKG_VERSION"), request.version);
            return Err(Refusal::invalid(format!(
                "this plug-in needs version {wanted} of the control API, and sandtest {own} has version {VERSION}; \
                 upgrade sandtest"
            )));
        }
        // In a sandbox, sessions are told apart by their processes. So those of one process take turns.
        let pid = Some(Pid(request.pid));
        let rival =
            || server.sessions.lock().values().find(|other| other.pid == pid).map(|it| it.closed.clone());
        while let Some(closed) = server.inside.as_ref().and_then(|_| rival()) {
            closed.cancelled().await;
        }
        if server.sessions.lock().len() >= MAX_SESSIONS {
            return Err(Refusal::invalid(format!(
                "{MAX_SESSIONS} sessions are open already; use fewer workers"
            )));
        }
        let token = new_token();
        let session = Self::register(server, token.clone(), pid);
        let guard = session.ended.clone().drop_guard();
        let (variables, certificate, proxy) = match server.inside {
            Some(_) => Default::default(),
            None => {
                let certificate =
                    sandtest_egress::authority_certificate().map_err(sandtest_stack::Error::from)?;
                (host::publish_stack(&session).await?, Some(certificate), Some(proxy::serve(&session).await?))
            }
        };
        session.state.lock().await.scope().await?;
        Ok((OpenedSession { token, variables, certificate, proxy }, guard))
    }

    fn register(server: &Arc<Server>, token: String, pid: Option<Pid>) -> Arc<Self> {
        let gateway = Gateway::new(server.config.clone());
        let stack =
            SessionStack::new(server, &gateway, server.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        let (scope, shared_stubs, case, last_case, late_problems) = Default::default();
        let (phase, is_recording) = (Phase::Setup, server.settings.options.record);
        let state = State { stack, phase, scope, shared_stubs, case, last_case, late_problems, is_recording };
        let (ended, closed) = (server.cancel.child_token(), CancellationToken::new());
        let (ports, state) = (Mutex::default(), state.into());
        let session = Arc::new(Self { server: server.clone(), pid, ended, closed, gateway, ports, state });
        server.sessions.lock().insert(token.clone(), session.clone());
        server.closing.spawn(session.clone().close_once_ended(token));
        session
    }

    async fn close_once_ended(self: Arc<Self>, token: String) {
        self.ended.cancelled().await;
        self.server.sessions.lock().remove(&token);
        let state = &mut *self.state.lock().await;
        let checked = self.end_scope(state).await;
        self.abandon_case(state);
        state.scope = None;
        if let Err(error) = checked.and(state.stack.close().await) {
            self.server.report(Report::Error(error));
        }
        self.closed.cancel();
    }

    pub async fn forward(&self, client: Connection, destination: Destination) {
        self.ended.run_until_cancelled(self.gateway.forward(client, destination, Vec::new())).await;
    }

    pub async fn publish(&self, NewPort { host, port }: NewPort) -> Result<Port, Refusal> {
        if self.server.inside.is_some() {
            return Err(Refusal::invalid("a runner in a sandbox needs no port; connect to the host itself"));
        }
        Ok(Port { port: host::publish(self, Destination { host, port }).await? })
    }

    pub async fn reset(&self, _: Empty) -> Result<Empty, Refusal> {
        let state = &mut *self.state.lock().await;
        let mode = if self.mode() == Reset::None { Reset::Database } else { self.mode() };
        let wanted = if state.phase == Phase::Setup { Origin::Resettable } else { Origin::Fresh };
        if !self.undo(state, mode, wanted).await? {
            return Err(Refusal::invalid(
                "shared set-up has rows in an open transaction, which a reset would lose",
            ));
        }
        state.scope().await?;
        Ok(Empty {})
    }

    pub async fn add_stubs(&self, NewStubs { stubs }: NewStubs) -> Result<Empty, Refusal> {
        let state = &mut *self.state.lock().await;
        let scope = state.scope().await?;
        scope.add_stubs(&self.server, stubs).await?;
        let stubs = scope.stubs.clone();
        match &mut state.case {
            _ if state.phase == Phase::Setup => state.shared_stubs = stubs,
            Some(case) => case.has_stubs = true,
            None => {}
        }
        Ok(Empty {})
    }

    pub async fn run_step(&self, NewStep { step }: NewStep) -> Result<StepResult, Refusal> {
        let state = &mut *self.state.lock().await;
        let is_setup = state.phase == Phase::Setup;
        let scope = state.scope().await?;
        let step = scope.read_step(&self.server, &step).await?;
        match step.action.effect() {
            _ if is_setup && step.action.lasts_until_reset() => {
                return Err(Refusal::invalid(
                    "a moved clock and a fault end with their case, so shared set-up cannot have them; \
                     run the step in the case, or in set-up for each case",
                ));
            }
            Effect::None => {}
            Effect::ChangesData if is_setup => self.gateway.note_use(),
            Effect::ChangesData | Effect::StartsWork => self.gateway.note_use_of_services(),
        }
        Ok(scope.run_step(&self.server, &step).await?)
    }

    pub async fn calls(&self, _: Empty) -> Result<Calls> {
        Ok(Calls { calls: self.state.lock().await.scope().await?.calls().await? })
    }

    pub async fn mail(&self, _: Empty) -> Result<Mail> {
        Ok(Mail { messages: self.state.lock().await.scope().await?.mail().await? })
    }

    pub async fn trace(&self, _: Empty) -> Result<Trace> {
        let trace = self.state.lock().await.scope().await?.trace(false).await?;
        Ok(Trace { report: plain_text(&trace), trace: json!(trace) })
    }

    fn mode(&self) -> Reset {
        self.server.config.tests.reset
    }

    fn set_phase(&self, state: &mut State, phase: Phase) {
        state.phase = phase;
        self.gateway.set_in_setup(phase == Phase::Setup);
    }
}

impl State {
    /// The current scope. One starts if there is none.
    async fn scope(&mut self) -> Result<&mut Scope> {
        let scope = match self.scope.take() {
            Some(scope) if !scope.stack.has_stopped_servers() => scope,
            _ => {
                let name = self.case.as_ref().filter(|_| self.phase == Phase::Case).map(|it| it.name.clone());
                let scope = Scope::start(self.stack.get().await?, name, self.shared_stubs.clone()).await?;
                if self.is_recording {
                    scope.stack.start_recording().await?;
                }
                self.stack.mark_clean(&scope.start);
                scope
            }
        };
        Ok(self.scope.insert(scope))
    }
}
