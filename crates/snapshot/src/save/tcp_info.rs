//! The fields of the kernel's `struct tcp_info` that a save needs. `libc` has only the older ones.

use std::io;
use std::os::fd::OwnedFd;

use crate::sys;

pub(super) struct TcpInfo {
    pub state: u8,
    /// Segments, or for a listener the connections that it has not accepted.
    pub unacknowledged: i32,
    /// It means something else unless the socket listens.
    pub backlog: i32,
    /// It is 0 for a socket that has never been connected.
    pub round_trip: i32,
    pub unsent_bytes: i32,
    /// Bytes that were sent again count once.
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl TcpInfo {
    pub fn read(socket: &OwnedFd) -> io::Result<Self> {
        let info = sys::socket_option(socket, libc::IPPROTO_TCP, libc::TCP_INFO)?;
        let Some(info) = info.first_chunk::<216>() else { return Err(io::ErrorKind::Unsupported.into()) };
        let (short, long) = (info.as_chunks::<4>().0, info.as_chunks::<8>().0);
        let i32_at = |offset: usize| i32::from_ne_bytes(short[offset / 4]);
        let u64_at = |offset: usize| u64::from_ne_bytes(long[offset / 8]);
        Ok(Self {
            state: info[0],
            unacknowledged: i32_at(24),
            backlog: i32_at(28),
            round_trip: i32_at(68),
            unsent_bytes: i32_at(144),
            bytes_sent: u64_at(200) - u64_at(208),
            bytes_received: u64_at(128),
        })
    }
}
