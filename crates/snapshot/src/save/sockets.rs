//! Sockets, and which of them are the two ends of one connection.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::event::PollFlags;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};

use super::open_files::{is_readable, poll};
use super::tcp_info::TcpInfo;
use super::{socket_options, unix_sockets};
use crate::error::{Context, busy, refuse};
use crate::image::{Address, FileKind, OpenFile, Socket, SocketState};
use crate::{Confinement, Error, Result, proc, sys};

const ESTABLISHED: u8 = 1;
const CLOSED: u8 = 7;
const CLOSED_BY_PEER: u8 = 8;
const LISTENING: u8 = 10;
/// A restore writes unread data back in one call, which must not block.
const MAX_UNREAD_BYTES: u64 = 32 << 10;

/// The connected sockets, whose other ends are looked for once all are known.
#[derive(Default)]
pub(super) struct Sockets(Vec<Connection>);

struct Connection {
    open_file: usize,
    pid: i32,
    local: End,
    remote: End,
    traffic: (u64, u64),
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Inode(u64),
    /// In its canonical form, since Java's IPv6 sockets talk to IPv4 ones.
    Address(SocketAddr),
}

impl End {
    fn address(address: SocketAddr) -> Self {
        Self::Address((address.ip().to_canonical(), address.port()).into())
    }
}

impl Sockets {
    /// The state of a connected socket is not final until [`Self::pair`].
    pub fn add(
        &mut self,
        open_file: usize,
        socket: &OwnedFd,
        inode: u64,
        pid: i32,
        confinement: &Confinement,
    ) -> Result<Socket> {
        let family = sockopt::socket_domain(socket).context("show a socket")?;
        let kind = sockopt::socket_type(socket).context("show a socket")?;
        let protocol = sockopt::socket_protocol(socket).context("show a socket")?;
        let new = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)
            .context("have its socket copied")?;
        let mut saved = Socket {
            family: family.as_raw(),
            kind: kind.as_raw(),
            protocol: protocol.map_or(0, |protocol| protocol.as_raw().get()),
            address: Address::Unbound,
            state: SocketState::Unconnected,
            options: socket_options::save(socket, &new)?,
            unread: Vec::new(),
            traffic: (0, 0),
            shutdown: 0,
        };
        let ends = match (family, kind, saved.protocol.cast_signed()) {
            (AddressFamily::UNIX, ..) => unix(socket, inode, pid, confinement, &mut saved)?,
            (AddressFamily::INET | AddressFamily::INET6, SocketType::STREAM, _) => tcp(socket, &mut saved)?,
            (AddressFamily::INET | AddressFamily::INET6, _, libc::IPPROTO_UDP) => {
                let (local, remote) = addresses(socket)?;
                saved.address = Address::Internet(local);
                saved.state = remote.map_or(SocketState::Unconnected, SocketState::Directed);
                None
            }
            (AddressFamily::NETLINK, ..) => {
                let bytes = sys::socket_address(socket).context("show a socket")?;
                if bytes[2..].iter().any(|&byte| byte != 0) {
                    saved.address = Address::Local { bytes, file_mode: None };
                }
                None
            }
            (_, _, protocol) => refuse!("has a socket of family {}, protocol {protocol}", saved.family),
        };
        if kind != SocketType::STREAM && saved.shutdown == 0 && is_readable(socket)? {
            busy!("has not read a datagram");
        }
        if kind == SocketType::STREAM && (ends.is_some() || matches!(saved.state, SocketState::Ended { .. }))
        {
            saved.unread = unread(socket)?;
        }
        let traffic = saved.traffic;
        self.0.extend(ends.map(|(local, remote)| Connection { open_file, pid, local, remote, traffic }));
        Ok(saved)
    }

    pub fn pair(&self, open_files: &mut [OpenFile]) -> Result<()> {
        for Connection { open_file, pid, local, remote, traffic } in &self.0 {
            let FileKind::Socket(socket) = &mut open_files[*open_file].kind else { continue };
            let peer = self.0.iter().find(|other| other.local == *remote && other.remote == *local);
            let busy = |cause: &str| Err(Error::Busy(cause.into()).about(&proc::name(*pid), *pid));
            socket.state = match (peer, remote) {
                (Some(peer), _) if peer.traffic.1 == traffic.0 => SocketState::Paired(peer.open_file),
                (Some(_), _) => return busy("has sent data that has not arrived"),
                (None, End::Address(remote)) if !remote.ip().is_loopback() && socket.unread.is_empty() => {
                    socket.state
                }
                _ => return busy("has a connection that no process in the sandbox has accepted"),
            };
        }
        Ok(())
    }
}

fn addresses(socket: &OwnedFd) -> Result<(SocketAddr, Option<SocketAddr>)> {
    let local = rustix::net::getsockname(socket).and_then(SocketAddr::try_from).context("show a socket")?;
    let remote = rustix::net::getpeername(socket).ok().flatten().and_then(|remote| remote.try_into().ok());
    Ok((local, remote))
}

/// Returns the two ends if it is connected.
fn tcp(socket: &OwnedFd, saved: &mut Socket) -> Result<Option<(End, End)>> {
    let (local, remote) = addresses(socket)?;
    saved.address = Address::Internet(local);
    let info = TcpInfo::read(socket).context("show a socket")?;
    saved.traffic = (info.bytes_sent, info.bytes_received);
    // Data that has arrived may stay unacknowledged until there is a reply, so on a connection that is never idle
    // there always is some. The two ends' counts show instead that nothing is on its way.
    let is_sending = info.unsent_bytes > 0;
    if info.state != CLOSED || info.round_trip != 0 {
        // This matters only to a `connect`, and cannot be set afterwards.
        saved.options.retain(|it| (it.level, it.name) != (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT));
    }
    saved.state = match (info.state, remote) {
        (LISTENING, _) if info.unacknowledged == 0 => SocketState::Listening { backlog: info.backlog },
        (CLOSED, _) if info.round_trip == 0 => SocketState::Unconnected,
        (CLOSED, _) if poll(socket, PollFlags::empty())?.contains(PollFlags::ERR) => {
            busy!("has not noticed that its connection on port {} was reset", local.port())
        }
        (CLOSED, _) => SocketState::Ended { is_shut_for_writing: true },
        (CLOSED_BY_PEER, _) if !is_sending && info.unacknowledged == 0 => {
            SocketState::Ended { is_shut_for_writing: false }
        }
        // Go listens with MPTCP, but its connections from plain TCP clients are plain too.
        (ESTABLISHED, Some(remote)) if !is_sending && saved.protocol.cast_signed() == libc::IPPROTO_TCP => {
            saved.state = SocketState::Outbound(remote);
            return Ok(Some((End::address(local), End::address(remote))));
        }
        _ => busy!("has a connection on port {} that is opening, sending or closing", local.port()),
    };
    Ok(None)
}

/// Returns the two ends if it is connected.
fn unix(
    socket: &OwnedFd,
    inode: u64,
    pid: i32,
    confinement: &Confinement,
    saved: &mut Socket,
) -> Result<Option<(End, End)>> {
    let found = unix_sockets::inspect(inode).context("show a Unix socket")?;
    saved.shutdown = found.shutdown;
    saved.state = match (found.state, found.peer, found.queues) {
        (_, Some(0) | None, _) if found.shutdown == 3 => SocketState::Ended { is_shut_for_writing: true },
        (_, Some(peer), _) => return Ok(Some((End::Inode(inode), End::Inode(peer)))),
        (LISTENING, _, [0, backlog]) => SocketState::Listening { backlog: backlog.cast_signed() },
        (LISTENING, ..) => busy!("has not accepted a connection"),
        _ => SocketState::Unconnected,
    };
    let bytes = sys::socket_address(socket).context("show a socket")?;
    if matches!(saved.state, SocketState::Ended { .. }) || bytes.len() <= size_of::<libc::sa_family_t>() {
        return Ok(None);
    }
    // An abstract name starts with a NUL, and has no file.
    let path = bytes[2..].split(|&byte| byte == 0).next().unwrap_or_default();
    let mut file_mode = None;
    if !path.is_empty() {
        let path = proc::link(format_args!("{pid}/cwd"))?.join(OsStr::from_bytes(path));
        file_mode =
            Some(rustix::fs::fstat(confinement.follow(&path)?).context("show a socket")?.st_mode & 0o7777);
    }
    saved.address = Address::Local { bytes, file_mode };
    Ok(None)
}

fn unread(socket: &OwnedFd) -> Result<Vec<u8>> {
    let size = rustix::io::ioctl_fionread(socket).context("show a socket")?;
    let mut bytes = vec![0; usize::try_from(size.min(MAX_UNREAD_BYTES)).unwrap_or(0)];
    if size > 0 {
        let peeked = rustix::net::recv(socket, &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT);
        if peeked.map(|(length, _)| length as u64) != Ok(size) {
            busy!("has not read {size} bytes from a connection");
        }
    }
    Ok(bytes)
}
