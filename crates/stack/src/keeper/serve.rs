//! What a keeper does for its clients.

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
use super::state_dir::{Socket, StateDir, is_ours};
use crate::engine::Engine;
use crate::protocol::{Opening, PROTOCOL, Reply};
use crate::publish::ACCEPT_RETRY;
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
                Ok((client, _)) if is_ours(&client) => {
                    drop(tokio::spawn(handler.clone().attend(socket, client)))
                }
                Ok(_stranger) => {}
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

/// An error from these means that the client has gone, so there is nobody to tell.
impl Handler {
    async fn attend(self, socket: Socket, client: UnixStream) -> io::Result<()> {
        let protocol = match socket {
            Socket::Stack => PROTOCOL,
            Socket::Agent => sandtest_wire::agent::PROTOCOL,
        };
        let mut server = Server::handshake(client, protocol).await?;
        loop {
            let stream = tokio::select! {
                biased;
                // The client is left to notice the keeper's exit, by when the exit reason is on disk.
                () = self.ended_with_reason() => pending().await,
                stream = server.accept() => stream,
            };
            let Some(stream) = stream else { return Ok(()) };
            let handler = self.clone();
            tokio::spawn(async move {
                let _busy = handler.activity.begin();
                match socket {
                    Socket::Stack => handler.respond(stream).await,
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

    async fn respond(&self, mut stream: Stream) -> io::Result<()> {
        let result = match sandtest_wire::receive(&mut stream).await? {
            Opening::Lease { wait } => return self.lend(stream, wait).await,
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

    async fn lend(&self, mut stream: Stream, wait: bool) -> io::Result<()> {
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
            self.engine.network.forget_test_run();
        }
        Ok(())
    }
}

/// A client sends nothing after its request, so whatever comes is the stream's end.
async fn closed(stream: &mut Stream) {
    stream.read_u8().await.log_ignored();
}
