//! Exec sessions: the background commands that an agent refers to by `execSessionId`.

mod transcript;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandtest_sandbox::{Control, Writer};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::transcript::{Entry, Transcript};

/// A server's exec sessions by id, each with the time of its last use. Removing a session leaves its process
/// running.
#[derive(Default)]
pub(crate) struct ExecSessions(Mutex<HashMap<String, (Arc<ExecSession>, Instant)>>);

pub(crate) struct ExecSession {
    pub control: Control,
    pub stdin: Arc<tokio::sync::Mutex<Option<Writer>>>,
    pub transcript: Arc<Mutex<Transcript>>,
    pub max_bytes: Option<usize>,
    /// Whether the command has a timeout, or its end stops the sandbox. Neither would happen without the session.
    pub must_see_end: bool,
    pub _tasks: [AbortOnDropHandle<()>; 2],
}

impl ExecSessions {
    pub fn insert(&self, id: String, session: ExecSession) {
        self.0.lock().insert(id, (session.into(), Instant::now()));
    }

    /// Returns the session, and resets its idle time.
    pub fn touch(&self, id: &str) -> Option<Arc<ExecSession>> {
        let mut exec_sessions = self.0.lock();
        let (session, used) = exec_sessions.get_mut(id)?;
        *used = Instant::now();
        Some(session.clone())
    }

    pub fn remove(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Removes the sessions that have been idle for `ttl` and have nothing left to do, and returns how many are left.
    pub fn sweep(&self, ttl: Duration) -> usize {
        let mut exec_sessions = self.0.lock();
        exec_sessions.retain(|_, (session, used)| {
            used.elapsed() < ttl || (session.must_see_end && !session.transcript.lock().is_done())
        });
        exec_sessions.len()
    }
}
