//! The options of a socket. Every one that differs from a new socket's is saved.

use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, SOL_NETLINK, SOL_SOCKET};

use crate::error::refuse;
use crate::image::SocketOption;
use crate::{Result, sys};

/// Says which of the two buffer sizes the program has set. The kernel tunes the others.
const BUFFER_LOCKS: i32 = 72;
const LIST_NETLINK_GROUPS: i32 = 9;

/// For each level, its options and those among them that show the socket's state and cannot be set.
const LEVELS: [(i32, RangeInclusive<i32>, &[i32]); 6] = [
    // The error, the buffers' sizes, the filter, the peer, whether it listens, and statistics.
    (SOL_SOCKET, 1..=84, &[4, 7, 8, 17, 26, 28, 30, 31, 49, 55, 56, 57, 59, BUFFER_LOCKS, 77]),
    // The last packet's options, the path's MTU, multicast, which is refused, and the port.
    (IPPROTO_IP, 1..=52, &[9, 14, 32, 33, 41, 48, 52]),
    (IPPROTO_IPV6, 2..=78, &[6, 17, 18, 24, 32, 48, 61]),
    // Sizes that the kernel tunes, statistics, and what only repair or zero-copy reading use.
    (IPPROTO_TCP, 1..=37, &[2, 10, 11, 12, 24, 26, 28, 35]),
    (IPPROTO_UDP, 1..=104, &[]),
    (SOL_NETLINK, 3..=12, &[LIST_NETLINK_GROUPS]),
];

/// `new` is a socket of the same kind on which nothing has been done.
pub(super) fn save(socket: &OwnedFd, new: &OwnedFd) -> Result<Vec<SocketOption>> {
    if sys::has_filter(socket) {
        refuse!("has a socket with a packet filter");
    }
    // Its address has only the first 32 groups.
    let groups = sys::socket_option(socket, SOL_NETLINK, LIST_NETLINK_GROUPS).unwrap_or_default();
    if groups.iter().skip(4).any(|&bits| bits != 0) {
        refuse!("has a netlink socket in an unusual group");
    }
    let mut options = Vec::new();
    for (level, names, skipped) in LEVELS {
        for name in names.filter(|name| !skipped.contains(name)) {
            if let Ok(value) = sys::socket_option(socket, level, name)
                && sys::socket_option(new, level, name).is_ok_and(|usual| usual != value)
            {
                options.push(SocketOption { level, name, value });
            }
        }
    }
    let number =
        |name| Some(i32::from_ne_bytes(*sys::socket_option(socket, SOL_SOCKET, name).ok()?.first_chunk()?));
    for (name, lock) in [(libc::SO_SNDBUF, 1), (libc::SO_RCVBUF, 2)] {
        if let Some((locks, size)) = number(BUFFER_LOCKS).zip(number(name))
            && locks & lock != 0
        {
            // The kernel doubles the size that it is given.
            options.push(SocketOption { level: SOL_SOCKET, name, value: (size / 2).to_ne_bytes().into() });
        }
    }
    Ok(options)
}
