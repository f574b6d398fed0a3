//! Making the image's sockets. A connection is made anew between the same two ports.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, Protocol, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};

use crate::image::{Address, FileKind, Image, Socket, SocketOption, SocketState};
use crate::sys;

/// These have no effect once a socket is bound.
const SET_BEFORE_BINDING: [(i32, i32); 3] = [
    (libc::IPPROTO_IPV6, libc::IPV6_V6ONLY),
    (libc::SOL_SOCKET, libc::SO_REUSEPORT),
    (libc::IPPROTO_IP, libc::IP_FREEBIND),
];

/// Returns an item for each of the image's open files. The process that holds a Unix or netlink socket binds it.
pub(super) fn restore(image: &Image) -> io::Result<Vec<Option<OwnedFd>>> {
    let socket_at = |index: usize| match &image.open_files[index].kind {
        FileKind::Socket(socket) => Some((index, socket)),
        _ => None,
    };
    let mut sockets: Vec<_> = (0..image.open_files.len()).filter_map(socket_at).collect();
    // A connection needs its port for a listener of its own, and an ended one takes a port that the kernel picks.
    sockets.sort_by_key(|(_, socket)| match socket.state {
        SocketState::Paired(_) | SocketState::Outbound(_) => 0,
        SocketState::Ended { .. } => 1,
        _ => 2,
    });
    let mut made: Vec<Option<OwnedFd>> = image.open_files.iter().map(|_| None).collect();
    for &(index, socket) in &sockets {
        if made[index].is_some() {
            continue;
        }
        made[index] = Some(match socket.state {
            SocketState::Paired(peer) => {
                let (_, other) = socket_at(peer).ok_or(io::ErrorKind::InvalidData)?;
                let (own, others) = connect_pair(socket, other)?;
                send(&own, &other.unread)?;
                send(&others, &socket.unread)?;
                made[peer] = Some(others);
                own
            }
            SocketState::Ended { is_shut_for_writing } => ended(socket, is_shut_for_writing)?,
            SocketState::Directed(remote) | SocketState::Outbound(remote) => {
                let made = bound(socket)?;
                net::connect(&made, &remote)?;
                made
            }
            SocketState::Unconnected | SocketState::Listening { .. } => bound(socket)?,
        });
    }
    for &(index, socket) in &sockets {
        if let (Some(made), Address::Internet(_), SocketState::Listening { backlog }) =
            (&made[index], &socket.address, socket.state)
        {
            net::listen(made, backlog)?;
        }
    }
    for (index, socket) in sockets {
        made[index].iter().try_for_each(|made| complete(made, socket))?;
    }
    Ok(made)
}

fn create(socket: &Socket) -> io::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::from_raw(socket.family), SocketType::from_raw(socket.kind));
    Ok(net::socket_with(
        family,
        kind,
        SocketFlags::CLOEXEC,
        NonZero::new(socket.protocol).map(Protocol::from_raw),
    )?)
}

/// Until every port is bound, all sockets allow its reuse.
fn bound(socket: &Socket) -> io::Result<OwnedFd> {
    let made = create(socket)?;
    let Address::Internet(address) = socket.address else { return Ok(made) };
    sockopt::set_socket_reuseaddr(&made, true)?;
    let mut early =
        socket.options.iter().filter(|option| SET_BEFORE_BINDING.contains(&(option.level, option.name)));
    early.try_for_each(|option| set(&made, option))?;
    if address.port() != 0 {
        net::bind(&made, &address)?;
    }
    Ok(made)
}

fn connect_pair(socket: &Socket, other: &Socket) -> io::Result<(OwnedFd, OwnedFd)> {
    let Address::Internet(address) = socket.address else { return unix_pair(socket) };
    let (listener, client) = (bound(socket)?, bound(other)?);
    net::listen(&listener, 1)?;
    net::connect(&client, &as_seen_by(other, address))?;
    Ok((net::accept_with(&listener, SocketFlags::CLOEXEC)?, client))
}

fn unix_pair(socket: &Socket) -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::from_raw(socket.kind), SocketFlags::CLOEXEC, None)?)
}

/// An IPv6 socket reaches an IPv4 address by its mapped form.
fn as_seen_by(socket: &Socket, address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        std::net::IpAddr::V4(ip) if socket.family == AddressFamily::INET6.as_raw() => {
            (ip.to_ipv6_mapped(), address.port()).into()
        }
        ip => (ip, address.port()).into(),
    }
}

/// A connection whose other end has sent what is unread and has closed.
fn ended(socket: &Socket, is_shut_for_writing: bool) -> io::Result<OwnedFd> {
    let (own, other) = if let Address::Internet(_) = socket.address {
        let listener = bound(socket)?;
        net::listen(&listener, 1)?;
        let mut address = SocketAddr::try_from(net::getsockname(&listener)?)?;
        if address.ip().is_unspecified() {
            address = as_seen_by(socket, (Ipv4Addr::LOCALHOST, address.port()).into());
        }
        let other = create(socket)?;
        net::connect(&other, &address)?;
        (net::accept_with(&listener, SocketFlags::CLOEXEC)?, other)
    } else {
        unix_pair(socket)?
    };
    send(&other, &socket.unread)?;
    drop(other);
    if is_shut_for_writing {
        net::shutdown(&own, Shutdown::Write)?;
    }
    Ok(own)
}

fn send(socket: &OwnedFd, bytes: &[u8]) -> io::Result<()> {
    if !bytes.is_empty() && net::send(socket, bytes, SendFlags::DONTWAIT)? != bytes.len() {
        return Err(io::ErrorKind::WriteZero.into());
    }
    Ok(())
}

fn complete(made: &OwnedFd, socket: &Socket) -> io::Result<()> {
    if let Address::Internet(_) = socket.address {
        sockopt::set_socket_reuseaddr(made, false)?;
    }
    let mut late =
        socket.options.iter().filter(|option| !SET_BEFORE_BINDING.contains(&(option.level, option.name)));
    late.try_for_each(|option| set(made, option))?;
    for (bit, direction) in [(1, Shutdown::Read), (2, Shutdown::Write)] {
        if socket.shutdown & bit != 0 {
            net::shutdown(made, direction)?;
        }
    }
    Ok(())
}

fn set(socket: &OwnedFd, SocketOption { level, name, value }: &SocketOption) -> io::Result<()> {
    sys::set_socket_option(socket, *level, *name, value)
        .map_err(|error| io::Error::other(format!("option {name} of level {level}: {error}")))
}
