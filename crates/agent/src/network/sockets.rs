//! What `/proc` says about the sandbox's TCP sockets.

use std::path::PathBuf;
use std::{fs, iter};

use sandtest_wire::agent::{Context, Fault, Pid};

use super::{LISTENED_ADDRESSES, REDIRECT_PORT, names};
use crate::process::all_pids;

/// A row of `/proc/net/tcp`.
struct Socket {
    /// Whether the agent listens on its address in place of an outside host.
    has_made_up_address: bool,
    port: u16,
    is_listening: bool,
    inode: u64,
}

impl Socket {
    fn all() -> Result<Vec<Self>, Fault> {
        let ipv4 = fs::read_to_string("/proc/net/tcp").context("list the sockets")?;
        let ipv6 = fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
        Ok(ipv4.lines().chain(ipv6.lines()).filter_map(Self::parse).collect())
    }

    fn parse(row: &str) -> Option<Self> {
        const LISTEN: &str = "0A";
        let mut fields = row.split_whitespace();
        let ((address, port), state) = (fields.nth(1)?.split_once(':')?, fields.nth(1)?);
        let has_made_up_address = u32::from_str_radix(address, 16)
            .is_ok_and(|address| names::offset(LISTENED_ADDRESSES, address.to_ne_bytes().into()).is_some());
        Some(Self {
            has_made_up_address,
            port: u16::from_str_radix(port, 16).ok()?,
            is_listening: state == LISTEN,
            inode: fields.nth(5)?.parse().ok()?,
        })
    }
}

/// The TCP ports that listen, without those that catch connections to the outside.
pub(crate) fn listening_ports() -> Result<Vec<u16>, Fault> {
    let is_a_server = |it: &Socket| it.is_listening && it.port != REDIRECT_PORT && !it.has_made_up_address;
    let mut ports: Vec<_> = Socket::all()?.into_iter().filter(is_a_server).map(|it| it.port).collect();
    ports.sort_unstable();
    ports.dedup();
    Ok(ports)
}

/// The process that connects from `port`, and then its ancestors. It is empty if the socket has been closed.
pub(crate) fn callers(port: u16) -> Result<Vec<Pid>, Fault> {
    let sockets = Socket::all()?.into_iter().filter(|socket| socket.port == port && !socket.is_listening);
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
