//! Copying an [`Egress`] for a sandbox that is restored from a snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::Egress;
use crate::call::Outcome;
use crate::state::State;

/// Why an [`Egress`] cannot be saved.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    /// A later try may succeed.
    #[error("a call to a stub is under way")]
    Busy,
    /// With the destination.
    #[error("the app keeps a TLS or HTTP/2 connection to {0} open")]
    KeptConnection(String),
    /// With the destination. A real start would call it again for each test.
    #[error("the app called the real {0}, or a recording of it, as it started")]
    RealCall(String),
}

impl Egress {
    /// A copy to [`fork`](Self::fork) from, taken while the sandbox is frozen.
    ///
    /// `outbound` has the port, and the bytes sent and received, of each connection as the sandbox knows it. If the
    /// counts here are the same, no byte is on its way.
    pub fn save(&self, outbound: &[(u16, u64, u64)]) -> Result<Self, SaveError> {
        let state = &self.state;
        let calls = state.calls.since(Default::default()).entries;
        let is_real = |outcome: &Outcome| match outcome {
            Outcome::Forwarded { .. } => true,
            Outcome::Stubbed { stub, .. } => state.stubs.borrow().is_replay(stub),
            _ => false,
        };
        if let Some(call) = calls.iter().find(|call| is_real(&call.outcome)) {
            return Err(SaveError::RealCall(call.destination.host.clone()));
        }
        let open = state.open.list();
        let mut known: Vec<_> =
            open.iter().map(|it| (it.destination.port, it.traffic.0, it.traffic.1)).collect();
        let mut outbound = outbound.to_vec();
        known.sort_unstable();
        outbound.sort_unstable();
        if known != outbound || state.pending.any() {
            return Err(SaveError::Busy);
        }
        let mut resumed = Vec::new();
        for connection in open {
            match connection.resume_point {
                Some(_) if connection.awaits_response => return Err(SaveError::Busy),
                Some(resume_point) => resumed.push((connection.destination, resume_point)),
                // It is like a new connection.
                None if connection.traffic == (0, 0) => {}
                None => return Err(SaveError::KeptConnection(connection.destination.host)),
            }
        }
        let copy = self.fork();
        *copy.state.resumed.lock() = resumed;
        Ok(copy)
    }

    /// A copy with the same stubs, journals and certificate authority, which goes its own way.
    #[must_use]
    pub fn fork(&self) -> Self {
        let state = &self.state;
        let copy = State {
            secrets: state.secrets.clone(),
            authority: state.authority.clone(),
            stubs: tokio::sync::watch::Sender::new(Arc::new(state.stubs.borrow().fork())),
            llm_responses: state.llm_responses.load(Ordering::Relaxed).into(),
            grants: state.grants.lock().clone().into(),
            calls: state.calls.fork(),
            mail: state.mail.fork(),
            resumed: state.resumed.lock().clone().into(),
            ..State::new(state.policy.clone(), Vec::new())
        };
        Self { state: Arc::new(copy) }
    }
}
