//! What `/proc` says about the sandbox's sockets.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::{fs, iter};

use sandtest_wire::agent::{Context, Fault, Pid};

use super::{LISTENED_ADDRESSES, REDIRECT_PORT, names};
use crate::process::all_pids;

const ESTABLISHED: u8 = 1;
const LISTENING: u8 = 10;

/// The two ends of a TCP connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Connection {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// A row of `/proc/net/tcp`.
struct Socket {
    local: SocketAddr,
    remote: SocketAddr,
    state: u8,
    inode: u64,
}

impl Socket {
    fn all() -> Result<Vec<Self>, Fault> {
        let ipv4 = fs::read_to_string("/proc/net/tcp").context("list the sockets")?;
        let ipv6 = fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
        Ok(ipv4.lines().chain(ipv6.lines()).filter_map(Self::parse).collect())
    }

    fn parse(row: &str) -> Option<Self> {
        let mut fields = row.split_whitespace();
        Some(Self {
            local: parse_address(fields.nth(1)?)?,
            remote: parse_address(fields.next()?)?,
            state: u8::from_str_radix(fields.next()?, 16).ok()?,
            inode: fields.nth(5)?.parse().ok()?,
        })
    }

    /// Whether the agent listens on its address in place of an outside host.
    fn has_made_up_address(&self) -> bool {
        matches!(self.local.ip(), IpAddr::V4(address) if names::offset(LISTENED_ADDRESSES, address).is_some())
    }
}

/// The kernel prints an address as 32-bit words in the processor's byte order.
fn parse_address(field: &str) -> Option<SocketAddr> {
    let (address, port) = field.split_once(':')?;
    let word = |start| Some(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let address = match address.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(8)?, word(16)?, word(24)?].concat()).ok()?),
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// The open connections to a port of the loopback.
pub(super) fn connections_to(port: u16) -> Result<Vec<Connection>, Fault> {
    let is_client =
        |it: &Socket| it.state == ESTABLISHED && it.remote.port() == port && it.remote.ip().is_loopback();
    Ok(Socket::all()?
        .into_iter()
        .filter(is_client)
        .map(|it| Connection { client: it.local, server: it.remote })
        .collect())
}

/// The paths of the Unix sockets that have a connection.
pub(crate) fn connected_unix_sockets() -> Result<Vec<PathBuf>, Fault> {
    const CONNECTED: &str = "03";
    let table = fs::read("/proc/net/unix").context("list the sockets")?;
    let path_of = |row: &str| match Vec::from_iter(row.split_whitespace())[..] {
        [_, _, _, _, _, CONNECTED, _, path] => Some(path.into()),
        _ => None,
    };
    Ok(String::from_utf8_lossy(&table).lines().filter_map(path_of).collect())
}

/// The TCP ports that listen, without those that catch connections to the outside.
pub(crate) fn listening_ports() -> Result<Vec<u16>, Fault> {
    let is_a_server =
        |it: &Socket| it.state == LISTENING && it.local.port() != REDIRECT_PORT && !it.has_made_up_address();
    let mut ports: Vec<_> =
        Socket::all()?.into_iter().filter(is_a_server).map(|it| it.local.port()).collect();
    ports.sort_unstable();
    ports.dedup();
    Ok(ports)
}

/// The process that connects from `port`, and then its ancestors. It is empty if the socket has been closed.
pub(crate) fn callers(port: u16) -> Result<Vec<Pid>, Fault> {
    let sockets =
        Socket::all()?.into_iter().filter(|socket| socket.local.port() == port && socket.state != LISTENING);
    let links: Vec<PathBuf> = sockets.map(|socket| format!("socket:[{}]", socket.inode).into()).collect();
    let has_socket = |pid: &u32| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|link| links.contains(&link)))
    };
    let mut pids = all_pids()?.into_iter().map(|pid| pid.as_raw_nonzero().get().cast_unsigned());
    Ok(iter::successors(pids.find(has_socket), |&pid| parent(pid)).map(Pid).collect())
}

fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(1)?.parse().ok().filter(|&parent| parent > 1)
}
