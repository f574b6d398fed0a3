//! This machine's ports, on behalf of a container's processes.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_wire::launcher::{HelperRequest, HostRequest, PROTOCOL, Refusal};
use sandtest_wire::{Client, Server, Stream, join, receive, send};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

/// How long to wait after `accept` has failed, for example for lack of file descriptors.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Answers the requests on `connection` until it ends.
pub(super) async fn serve(connection: Stream, container: Client) -> io::Result<()> {
    let mut server = Server::handshake(connection, PROTOCOL).await?;
    while let Some(stream) = server.accept().await {
        let container = container.clone();
        tokio::spawn(async move { answer(stream, &container).await.log_ignored() });
    }
    Ok(())
}

async fn answer(mut stream: Stream, container: &Client) -> io::Result<()> {
    match receive(&mut stream).await? {
        HostRequest::Listen { address, port } => {
            let bound =
                TcpListener::bind(address).await.and_then(|socket| Ok((socket.local_addr()?, socket)));
            send(&mut stream, &bound.as_ref().map(|(address, _)| address).map_err(Refusal::from)).await?;
            let (_, listener) = bound?;
            tokio::select! {
                _closed = stream.read_u8() => {}
                () = forward(&listener, container, port) => {}
            }
        }
        HostRequest::Connect(address) => {
            let connection = connect(address).await;
            send(&mut stream, &connection.as_ref().map(drop).map_err(Refusal::from)).await?;
            join(stream, connection?).await;
        }
    }
    Ok(())
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    if !address.ip().to_canonical().is_loopback() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let connection = TcpStream::connect(address).await?;
    connection.set_nodelay(true).map(|()| connection)
}

async fn forward(listener: &TcpListener, container: &Client, port: u16) {
    loop {
        let Ok((outer, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let container = container.clone();
        tokio::spawn(async move {
            outer.set_nodelay(true)?;
            join(outer, container.open(&HelperRequest::Dial(port)).await?).await;
            io::Result::Ok(())
        });
    }
}
