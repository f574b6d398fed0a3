//! Serving a runner in a sandbox.
//!
//! Until the runner asks for another stack, it uses the sandbox's own. Then that stack's servers end, and their
//! ports lead to the session of whichever process connects. So every worker of a runner finds its own stack at the
//! usual addresses.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandtest_sandbox::{Accepted, Connection, Destination, Listening};
use sandtest_stack::{Result, Stack};
use tokio::sync::OnceCell;

use super::session::Session;
use super::{Server, http};

pub(super) struct Inside {
    /// The stack in whose sandbox the runner is.
    stack: Stack,
    /// The API's port.
    pub port: u16,
    _api: Listening,
    taken_over: OnceCell<Vec<Listening>>,
}

impl Inside {
    pub async fn listen(stack: &Stack) -> Result<Self> {
        let (port, _api) = stack.sandbox().listen(0).await?;
        Ok(Self { stack: stack.clone(), port, _api, taken_over: OnceCell::new() })
    }

    /// Ends the servers of the sandbox's own stack, and listens in their place.
    pub async fn take_over(&self, server: &Server) -> Result<()> {
        let sandbox = self.stack.sandbox();
        let take_over = async || {
            let mut ports = BTreeSet::from_iter(sandbox.listening_ports().await?);
            ports.extend(server.config.services.values().filter_map(|service| service.port));
            let mut listeners = vec![sandbox.divert_outbound().await?];
            self.stack.stop_servers().await?;
            // Those that still listen are the runner's own.
            for port in ports.difference(&sandbox.listening_ports().await?.into_iter().collect()) {
                listeners.push(sandbox.listen(*port).await?.1);
            }
            Ok(listeners)
        };
        self.taken_over.get_or_try_init(take_over).await.map(drop)
    }

    /// The session of the process that has connected, or else of its nearest ancestor that has one.
    async fn session_of(&self, server: &Server, accepted: &Accepted) -> Option<Arc<Session>> {
        let (by_process, fallback): (Vec<_>, Vec<_>) =
            server.sessions.lock().values().cloned().partition(|session| session.pid.is_some());
        // Finding the process takes milliseconds.
        if by_process.len() > 1 {
            let callers = self.stack.sandbox().callers(accepted).await.ok()?;
            let mut callers = callers.into_iter();
            return callers
                .find_map(|pid| by_process.iter().find(|session| session.pid == Some(pid)).cloned());
        }
        by_process.into_iter().chain(fallback).next()
    }
}

pub(super) async fn serve(server: Arc<Server>) {
    let Some(inside) = &server.inside else { return };
    // Accepting fails only when the sandbox has ended, which its command shows too.
    while let Ok((accepted, stream)) = inside.stack.sandbox().accept().await {
        if accepted.destination == Destination::loopback(inside.port) {
            server.spawn(http::serve(server.clone(), Connection::Right(stream)));
        } else {
            server.spawn(forward(server.clone(), accepted, Connection::Right(stream)));
        }
    }
}

async fn forward(server: Arc<Server>, accepted: Accepted, client: Connection) {
    if let Some(inside) = &server.inside
        && let Some(session) = inside.session_of(&server, &accepted).await
    {
        session.forward(client, accepted.destination).await;
    }
}
