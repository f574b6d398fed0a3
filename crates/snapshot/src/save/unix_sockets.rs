//! Asking the kernel about a Unix socket, through `sock_diag`. Numbers are those of `unix_diag.h`.

use std::io;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const BY_FAMILY: u32 = 20;
const SHOW_PEER_AND_QUEUES: u32 = 0x04 | 0x10;
const PEER: u32 = 2;
const QUEUES: u32 = 4;
const SHUTDOWN: u32 = 6;
/// The words of the message's header and of `unix_diag_msg`.
const HEADER_WORDS: usize = 8;

#[derive(Default)]
pub(super) struct UnixSocket {
    /// Numbered like TCP's states.
    pub state: u8,
    /// The inode of the other end, or 0 if that is closed or has not been accepted.
    pub peer: Option<u64>,
    /// For a listener, the connections that wait and the backlog.
    pub queues: [u32; 2],
    pub shutdown: u8,
}

pub(super) fn inspect(inode: u64) -> io::Result<UnixSocket> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let kernel = rustix::net::socket_with(family, SocketType::RAW, flags, Some(netlink::SOCK_DIAG))?;
    let inode = u32::try_from(inode).map_err(io::Error::other)?;
    let header = [40, BY_FAMILY | libc::NLM_F_REQUEST.cast_unsigned() << 16, 0, 0];
    let request = [libc::AF_UNIX.cast_unsigned(), 0, inode, SHOW_PEER_AND_QUEUES, u32::MAX, u32::MAX];
    let message: Vec<_> = header.into_iter().chain(request).flat_map(u32::to_ne_bytes).collect();
    rustix::net::send(&kernel, &message, SendFlags::empty())?;
    let mut reply = [0; 512];
    let (length, _) = rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
    let words: Vec<_> = reply[..length].as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
    if words.len() < HEADER_WORDS || words[1] & 0xffff != BY_FAMILY {
        return Err(io::Error::other("the kernel has no UNIX_DIAG"));
    }
    let mut socket = UnixSocket { state: words[4].to_ne_bytes()[2], ..UnixSocket::default() };
    let mut attributes = &words[HEADER_WORDS..];
    while let Some(head) = attributes.first()
        && let Some((attribute, rest)) =
            attributes.split_at_checked((head & 0xffff).div_ceil(4).max(1) as usize)
    {
        match (head >> 16, &attribute[1..]) {
            (PEER, &[peer]) => socket.peer = Some(peer.into()),
            (QUEUES, &[received, sent]) => socket.queues = [received, sent],
            (SHUTDOWN, &[bits]) => socket.shutdown = bits.to_ne_bytes()[0],
            _ => {}
        }
        attributes = rest;
    }
    Ok(socket)
}
