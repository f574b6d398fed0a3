//! Loopback ports that the host listens on, so that it can stand in for a server.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Accepted, Context, Destination};
use sandtest_wire::{Stream, join};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};

use super::{Outbound, next_connection};
use crate::serve::reply;

pub(crate) struct Listeners {
    sender: mpsc::Sender<Outbound>,
    waiting: Mutex<mpsc::Receiver<Outbound>>,
    diverts_outbound: AtomicBool,
}

impl Listeners {
    pub(super) fn new() -> Self {
        let (sender, waiting) = mpsc::channel(1);
        Self { sender, waiting: waiting.into(), diverts_outbound: false.into() }
    }

    pub(crate) async fn listen(&self, port: u16, mut host: Stream) -> io::Result<()> {
        let bind = async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
            io::Result::Ok((listener.local_addr()?.port(), listener))
        };
        let (port, ipv4) = match bind.await.context(format!("listen on port {port}")) {
            Ok(bound) => bound,
            Err(fault) => return reply::<u16>(&mut host, Err(fault)).await,
        };
        // This fails on a kernel without IPv6, where no process can connect over IPv6 either.
        let ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await;
        reply(&mut host, Ok(port)).await?;
        tokio::select! {
            () = async { tokio::join!(self.queue(Ok(ipv4), port), self.queue(ipv6, port)); } => {}
            () = closed(&mut host) => {}
        }
        Ok(())
    }

    async fn queue(&self, listener: io::Result<TcpListener>, port: u16) {
        let Ok(listener) = listener else { return };
        loop {
            let connection = next_connection(&listener).await;
            connection.set_nodelay(true).log_ignored();
            self.sender.send((Destination::loopback(port), connection)).await.log_ignored();
        }
    }

    pub(crate) async fn divert_outbound(&self, mut host: Stream) -> io::Result<()> {
        self.diverts_outbound.store(true, Ordering::Relaxed);
        reply(&mut host, Ok(())).await.log_ignored();
        closed(&mut host).await;
        self.diverts_outbound.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Where connections to the outside go, while they are diverted.
    pub(super) fn diversion(&self) -> Option<&mpsc::Sender<Outbound>> {
        self.diverts_outbound.load(Ordering::Relaxed).then_some(&self.sender)
    }

    pub(crate) async fn accept(&self, mut host: Stream) -> io::Result<()> {
        let (accepted, connection) = tokio::select! {
            biased;
            () = closed(&mut host) => return Ok(()),
            next = self.next() => next?,
        };
        reply(&mut host, Ok(accepted)).await?;
        join(host, connection).await;
        Ok(())
    }

    async fn next(&self) -> io::Result<(Accepted, TcpStream)> {
        let mut waiting = self.waiting.lock().await;
        loop {
            let (destination, connection) = waiting.recv().await.ok_or(io::ErrorKind::NotConnected)?;
            // A connection that has been reset has no peer any more.
            if let Ok(source) = connection.peer_addr() {
                return Ok((Accepted { destination, source_port: source.port() }, connection));
            }
        }
    }
}

async fn closed(host: &mut Stream) {
    host.read(&mut [0]).await.log_ignored();
}
