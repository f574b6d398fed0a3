//! Reading the TCP segments that cross the loopback, and sending others.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TcpHeader, TransportSlice};
use futures_util::future::select_all;
use rustix::net::{AddressFamily, Protocol, SendFlags, SocketFlags, SocketType, ipproto, sockopt};
use sandtest_logging::LogIgnored;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::ROUTED;
use crate::sys;

const MAX_PACKET_BYTES: usize = 66 << 10;
/// The kernel lowers this to its own limit. A segment that does not fit is lost, and TCP sends it again.
const QUEUE_BYTES: usize = 16 << 20;

pub(super) struct Segment {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub time_to_live: u8,
    pub header: TcpHeader,
    pub payload: Vec<u8>,
}

impl Segment {
    /// A segment with no data and no flag.
    pub(super) fn empty(source: SocketAddr, destination: SocketAddr, sequence_number: u32) -> Self {
        let header = TcpHeader::new(source.port(), destination.port(), sequence_number, 0);
        Self {
            source: source.ip(),
            destination: destination.ip(),
            time_to_live: ROUTED,
            header,
            payload: Vec::new(),
        }
    }

    fn parse(packet: &[u8]) -> Option<Self> {
        let SlicedPacket { net, transport, .. } = SlicedPacket::from_ip(packet).ok()?;
        let TransportSlice::Tcp(tcp) = transport? else { return None };
        let (source, destination, time_to_live) = match net? {
            NetSlice::Ipv4(ip) => {
                (ip.header().source().into(), ip.header().destination().into(), ip.header().ttl())
            }
            NetSlice::Ipv6(ip) => {
                (ip.header().source().into(), ip.header().destination().into(), ip.header().hop_limit())
            }
            NetSlice::Arp(_) => return None,
        };
        Some(Self {
            source,
            destination,
            time_to_live,
            header: tcp.to_header(),
            payload: tcp.payload().to_vec(),
        })
    }
}

/// The sockets of one version of IP.
struct Sockets {
    receiver: AsyncFd<OwnedFd>,
    sender: OwnedFd,
}

impl Sockets {
    fn open(family: AddressFamily, ether_type: u16) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let protocol = NonZeroU32::new(ether_type.to_be().into()).map(Protocol::from_raw);
        let sender = rustix::net::socket_with(family, SocketType::RAW, flags, Some(ipproto::RAW))?;
        let receiver = rustix::net::socket_with(AddressFamily::PACKET, SocketType::DGRAM, flags, protocol)?;
        sockopt::set_socket_recv_buffer_size(&receiver, QUEUE_BYTES)?;
        Ok(Self { receiver: sys::watch(receiver)?, sender })
    }
}

pub(super) struct Loopback {
    ipv4: Sockets,
    /// A kernel may lack IPv6.
    ipv6: Option<Sockets>,
}

impl Loopback {
    pub(super) fn open() -> io::Result<Self> {
        let ipv4 = Sockets::open(AddressFamily::INET, 0x0800)?;
        Ok(Self { ipv4, ipv6: Sockets::open(AddressFamily::INET6, 0x86dd).ok() })
    }

    pub(super) fn has_ipv6(&self) -> bool {
        self.ipv6.is_some()
    }

    pub(super) async fn readable(&self) {
        let (ready, ..) = select_all(self.receivers().map(|receiver| Box::pin(receiver.readable()))).await;
        ready.map(drop).log_ignored();
    }

    /// The next segment, if one is waiting.
    pub(super) fn receive(&self) -> Option<Segment> {
        let mut packet = Vec::with_capacity(MAX_PACKET_BYTES);
        self.receivers().find_map(|receiver| {
            let read = |socket: &OwnedFd, packet: &mut Vec<u8>| {
                packet.clear();
                Ok(rustix::io::read(socket, rustix::buffer::spare_capacity(packet))?)
            };
            loop {
                receiver.try_io(Interest::READABLE, |socket| read(socket, &mut packet)).ok()?;
                if let Some(segment) = Segment::parse(&packet) {
                    return Some(segment);
                }
            }
        })
    }

    /// The checksums are computed anew, because the loopback leaves them out. A failure only loses the segment.
    pub(super) fn send(&self, segment: &Segment) {
        let (builder, sockets) = match (segment.source, segment.destination, &self.ipv6) {
            (IpAddr::V4(from), IpAddr::V4(to), _) => {
                (PacketBuilder::ipv4(from.octets(), to.octets(), ROUTED), &self.ipv4)
            }
            (IpAddr::V6(from), IpAddr::V6(to), Some(ipv6)) => {
                (PacketBuilder::ipv6(from.octets(), to.octets(), ROUTED), ipv6)
            }
            _ => return,
        };
        let (mut packet, address) = (Vec::new(), SocketAddr::new(segment.destination, 0));
        let built = builder.tcp_header(segment.header.clone()).write(&mut packet, &segment.payload);
        let send = |()| Ok(rustix::net::sendto(&sockets.sender, &packet, SendFlags::empty(), &address)?);
        built.map_err(io::Error::other).and_then(send).log_ignored();
    }

    fn receivers(&self) -> impl Iterator<Item = &AsyncFd<OwnedFd>> {
        [&self.ipv4].into_iter().chain(&self.ipv6).map(|sockets| &sockets.receiver)
    }
}
