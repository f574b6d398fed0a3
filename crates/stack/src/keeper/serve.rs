//! What a keeper does for its clients.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;

use sandtest_wire::{Server, Stream};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::activity::Activity;
use super::home::{Door, Home, is_ours};
use crate::engine::Engine;
use crate::protocol::{Opening, PROTOCOL, Reply};
use crate::publish::ACCEPT_RETRY;
use crate::{Error, Result};

/// A keeper's sockets.
pub(super) struct Doors {
    stack: UnixListener,
    agent: UnixListener,
}

#[derive(Clone)]
struct Desk {
    engine: Arc<Engine>,
    activity: Activity,
    lease: Arc<Mutex<()>>,
}

impl Doors {
    pub fn open(home: &Home) -> Result<Self> {
        Ok(Self { stack: home.listen(Door::Stack)?, agent: home.listen(Door::Agent)? })
    }

    pub async fn serve(&self, engine: &Arc<Engine>, activity: &Activity) -> Infallible {
        let desk = Desk { engine: engine.clone(), activity: activity.clone(), lease: Arc::default() };
        loop {
            let (door, accepted) = tokio::select! {
                accepted = self.stack.accept() => (Door::Stack, accepted),
                accepted = self.agent.accept() => (Door::Agent, accepted),
            };
            match accepted {
                Ok((client, _)) if is_ours(&client) => drop(tokio::spawn(desk.clone().attend(door, client))),
                Ok(_stranger) => {}
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

/// An error from these means that the client has gone, so there is nobody to tell.
impl Desk {
    async fn attend(self, door: Door, client: UnixStream) -> io::Result<()> {
        let protocol = match door {
            Door::Stack => PROTOCOL,
            Door::Agent => sandtest_wire::agent::PROTOCOL,
        };
        let mut server = Server::handshake(client, protocol).await?;
        loop {
            let stream = tokio::select! {
                biased;
                // The client is left to notice the keeper's exit, by when the last words are on disk.
                () = self.ended_with_last_words() => pending().await,
                stream = server.accept() => stream,
            };
            let Some(stream) = stream else { return Ok(()) };
            let desk = self.clone();
            tokio::spawn(async move {
                let _busy = desk.activity.begin();
                match door {
                    Door::Stack => desk.respond(stream).await,
                    Door::Agent => desk.engine.sandbox.relay(stream).await,
                }
            });
        }
    }

    async fn ended_with_last_words(&self) {
        self.engine.sandbox.ended().await;
        if self.engine.sandbox.last_words().is_none() {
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
    stream.read_u8().await.ok();
}
