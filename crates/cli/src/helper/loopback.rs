//! The way from a container to the ports of the launcher's machine.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use regex::regex;
use sandtest_logging::LogIgnored;
use sandtest_wire::launcher::{HostRequest, PROTOCOL, Refusal};
use sandtest_wire::{Client, Stream, join, receive};
use tokio::net::{TcpListener, TcpStream};

pub(super) struct Loopback {
    /// Where the container's processes send a [`HostRequest`].
    pub address: SocketAddr,
    host: Client,
}

impl Loopback {
    pub async fn start(broker: Stream) -> io::Result<Self> {
        // Bound without a pause, because the broker's next request may need the address.
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let loopback =
            Self { address: listener.local_addr()?, host: Client::connect(broker, PROTOCOL).await? };
        loopback.serve(TcpListener::from_std(listener)?, None);
        Ok(loopback)
    }

    /// Has each loopback port that `texts` name lead to the host's, so that downloads find a proxy or a mirror
    /// there. Sandboxes have networks of their own, and gain nothing by it.
    pub async fn forward_named(&self, texts: impl Iterator<Item = &str>) {
        let named = texts.flat_map(|text| regex!(r"(?:localhost|127\.0\.0\.1):([0-9]+)").captures_iter(text));
        let ports: BTreeSet<u16> = named.filter_map(|found| found[1].parse().ok()).collect();
        for port in ports.into_iter().filter(|&port| port != 0) {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            // This fails if an earlier run has named the port.
            TcpListener::bind(address)
                .await
                .map(|listener| self.serve(listener, Some(address)))
                .log_ignored();
        }
    }

    fn serve(&self, listener: TcpListener, destination: Option<SocketAddr>) {
        let host = self.host.clone();
        tokio::spawn(async move {
            loop {
                let Ok((connection, _)) = listener.accept().await else {
                    // Out of descriptors, most likely. The connection waits in the backlog until one is free.
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    continue;
                };
                let host = host.clone();
                tokio::spawn(async move { relay(connection, destination, &host).await.log_ignored() });
            }
        });
    }
}

/// Without a `destination`, the connection opens with a request of its own.
async fn relay(mut connection: TcpStream, destination: Option<SocketAddr>, host: &Client) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let stream = if let Some(destination) = destination {
        let mut stream = host.open(&HostRequest::Connect(destination)).await?;
        receive::<Result<(), Refusal>>(&mut stream).await??;
        stream
    } else {
        host.open(&receive::<HostRequest>(&mut connection).await?).await?
    };
    join(connection, stream).await;
    Ok(())
}
