//! The ports of the user's machine, which under the launcher is not the one that this process runs on.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};

use crate::launcher::{HostRequest, Refusal};

/// In a helper container, this holds the address at which the helper takes a [`HostRequest`].
pub const HELPER_VARIABLE: &str = "SANDTEST_HELPER";

/// A listening port of the user's machine.
#[derive(Debug)]
pub struct HostListener {
    socket: TcpListener,
    address: SocketAddr,
    /// The launcher listens for as long as this is open.
    _lease: Option<TcpStream>,
}

impl HostListener {
    /// Binds `address` on the user's machine.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let Some(helper) = helper() else {
            let socket = TcpListener::bind(address).await?;
            return Ok(Self { address: socket.local_addr()?, socket, _lease: None });
        };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let request = HostRequest::Listen { address, port: socket.local_addr()?.port() };
        let (address, lease) = ask(helper, &request).await?;
        Ok(Self { socket, address, _lease: Some(lease) })
    }

    /// The address that the user's programs connect to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next connection. It is cancel-safe.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        Ok(self.socket.accept().await?.0)
    }
}

/// Connects to `address`, taking a loopback address to be the user's machine.
pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    match helper() {
        Some(helper) if address.ip().to_canonical().is_loopback() => {
            Ok(ask::<()>(helper, &HostRequest::Connect(address)).await?.1)
        }
        _ => TcpStream::connect(address).await,
    }
}

fn helper() -> Option<SocketAddr> {
    std::env::var(HELPER_VARIABLE).ok()?.parse().ok()
}

async fn ask<T: DeserializeOwned>(helper: SocketAddr, request: &HostRequest) -> io::Result<(T, TcpStream)> {
    let mut connection = TcpStream::connect(helper).await?;
    crate::send(&mut connection, request).await?;
    let reply: Result<T, Refusal> = crate::receive(&mut connection).await?;
    Ok((reply?, connection))
}
