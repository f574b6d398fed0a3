//! The relay's own process.

use std::cell::RefCell;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{LocalSet, spawn_local};

use crate::{Decoder, Protocol, Sender};

const BUFFER_BYTES: usize = 32 << 10;
const BACKLOG: u32 = 4096;

/// Relays the protocol whose port is the first argument, until the process is killed.
pub fn run() -> io::Result<()> {
    let port = std::env::args().nth(1).and_then(|port| port.parse().ok());
    let protocol = Protocol::ALL.into_iter().find(|protocol| Some(protocol.port()) == port);
    let protocol = protocol.ok_or(io::ErrorKind::InvalidInput)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        // A kernel may lack IPv6.
        if let Ok(listener) = listen((Ipv6Addr::LOCALHOST, protocol.port()).into()) {
            spawn_local(accept(listener, protocol));
        }
        accept(listen((Ipv4Addr::LOCALHOST, protocol.port()).into())?, protocol).await;
        Ok(())
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, protocol: Protocol) {
    loop {
        match listener.accept().await {
            // An error closes both connections, which is how each side learns of it.
            Ok((client, _)) => drop(spawn_local(relay(client, protocol))),
            // Out of descriptors, most likely. The connection waits in the backlog until one is free.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn relay(mut client: TcpStream, protocol: Protocol) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, protocol.server_port())).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let decoder = RefCell::new(Some(protocol.decoder()));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut responses = std::pin::pin!(pass_on(from_server, to_client, Sender::Server, &decoder));
    // A server may respond and close before it has read a whole request, so only its side ends the connection.
    tokio::select! {
        ended = &mut responses => ended,
        _ = pass_on(from_client, to_server, Sender::Client, &decoder) => responses.await,
    }
}

async fn pass_on(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    sender: Sender,
    decoder: &RefCell<Option<Box<dyn Decoder>>>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    // A reset is passed on as an end.
    while from.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
        let mut records = Vec::new();
        decoder.borrow_mut().take_if(|decoder| decoder.feed(sender, &buffer, &mut records).is_err());
        let mut lines = Vec::new();
        for record in records {
            serde_json::to_writer(&mut lines, &record)?;
            lines.push(b'\n');
        }
        io::stdout().write_all(&lines)?;
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    to.shutdown().await
}
