//! The keeper's server: it accepts clients and handles their requests.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;

use sandtest_logging::LogIgnored;
use sandtest_wire::{Server, Stream};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::activity::Activity;
use crate::api::Request;
use crate::engine::Engine;
use crate::protocol::{Opening, PROTOCOL, Reply};
use crate::publish::ACCEPT_RETRY;
use crate::state_dir::{Socket, StateDir, is_same_user};
use crate::{Error, Result};

/// A keeper's sockets.
pub(super) struct Listeners {
    stack: UnixListener,
    agent: UnixListener,
}

#[derive(Clone)]
struct Handler {
    engine: Arc<Engine>,
    activity: Activity,
    lease: Arc<Mutex<()>>,
}

impl Listeners {
    pub fn open(state_dir: &StateDir) -> Result<Self> {
        Ok(Self { stack: state_dir.listen(Socket::Stack)?, agent: state_dir.listen(Socket::Agent)? })
    }

    pub async fn serve(&self, engine: &Arc<Engine>, activity: &Activity) -> Infallible {
        let handler = Handler { engine: engine.clone(), activity: activity.clone(), lease: Arc::default() };
        loop {
            let (socket, accepted) = tokio::select! {
                accepted = self.stack.accept() => (Socket::Stack, accepted),
                accepted = self.agent.accept() => (Socket::Agent, accepted),
            };
            match accepted {
                Ok((client, _)) if is_same_user(&client) => {
                    drop(tokio::spawn(handler.clone().serve_connection(socket, client)))
                }
                Ok(_other_user) => {}
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

/// An error from these methods means that the client has disconnected, so it is not reported.
impl Handler {
    async fn serve_connection(self, socket: Socket, client: UnixStream) -> io::Result<()> {
        let protocol = match socket {
            Socket::Stack => PROTOCOL,
            Socket::Agent => sandtest_wire::agent::PROTOCOL,
        };
        let mut server = Server::handshake(client, protocol).await?;
        loop {
            let stream = tokio::select! {
                biased;
                // The connection stays open until the keeper exits, so the exit reason is on disk by the time
                // the client notices.
                () = self.ended_with_reason() => pending().await,
                stream = server.accept() => stream,
            };
            let Some(stream) = stream else { return Ok(()) };
            let handler = self.clone();
            tokio::spawn(async move {
                let _active = handler.activity.begin();
                match socket {
                    Socket::Stack => handler.serve_request(stream).await,
                    Socket::Agent => handler.engine.sandbox.relay(stream).await,
                }
            });
        }
    }

    async fn ended_with_reason(&self) {
        self.engine.sandbox.ended().await;
        if self.engine.sandbox.exit_reason().is_none() {
            pending().await
        }
    }

    async fn serve_request(&self, mut stream: Stream) -> io::Result<()> {
        let opening: Opening<Request> = sandtest_wire::receive(&mut stream).await?;
        let result = match opening {
            Opening::Lease { wait } => return self.serve_lease(stream, wait).await,
            Opening::Request(request) if request.changes_the_stack() => request.serve(&self.engine).await,
            Opening::Request(request) => tokio::select! {
                result = request.serve(&self.engine) => result,
                () = closed(&mut stream) => return Ok(()),
            },
        };
        let reply: Reply = result.map_err(|error| (&error).into());
        match sandtest_wire::send(&mut stream, &reply).await {
            Err(too_large) if too_large.kind() == io::ErrorKind::InvalidData => {
                sandtest_wire::send(&mut stream, &Reply::Err((&Error::Connection(too_large)).into())).await
            }
            sent => sent,
        }
    }

    async fn serve_lease(&self, mut stream: Stream, wait: bool) -> io::Result<()> {
        let lease = if wait {
            tokio::select! {
                lease = self.lease.lock() => Some(lease),
                () = closed(&mut stream) => None,
            }
        } else {
            self.lease.try_lock().ok()
        };
        sandtest_wire::send(&mut stream, &Reply::Ok(lease.is_some().into())).await?;
        if lease.is_some() {
            closed(&mut stream).await;
            self.engine.network.clear_test_run();
        }
        Ok(())
    }
}

/// Waits until the client closes `stream`. A client sends nothing after its request, so any read that returns
/// means the end.
async fn closed(stream: &mut Stream) {
    stream.read_u8().await.log_ignored();
}
