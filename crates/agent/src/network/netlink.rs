//! Just enough netlink to send a few fixed requests. The crates for nftables all need a C library.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;
const REQUEST: u16 = 0x1;
const ACKNOWLEDGE: u16 = 0x4;
const CREATE: u16 = 0x400;
const APPEND: u16 = 0x800;
const NESTED: u16 = 0x8000;

pub(super) struct Netlink(OwnedFd);

impl Netlink {
    pub(super) fn routing() -> io::Result<Self> {
        Self::open(None)
    }

    pub(super) fn filtering() -> io::Result<Self> {
        Self::open(Some(rustix::net::netlink::NETFILTER))
    }

    fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?))
    }

    /// Sends the messages together, and returns the first error among the replies.
    pub(super) fn send(&mut self, messages: &[Message]) -> io::Result<()> {
        let bytes: Vec<u8> = messages.iter().flat_map(Message::encode).collect();
        rustix::net::send(&self.0, &bytes, SendFlags::empty())?;
        // The kernel has replied by the time that `send` returns.
        let (mut reply, mut outcome) = ([0; HEADER_BYTES + 4], Ok(()));
        loop {
            match rustix::net::recv(&self.0, &mut reply, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return outcome,
                received => drop(received?),
            }
            if let [.., a, b, c, d] = reply
                && let error @ ..0 = i32::from_ne_bytes([a, b, c, d])
                && outcome.is_ok()
            {
                outcome = Err(io::Error::from_raw_os_error(-error));
            }
        }
    }
}

pub(super) struct Message {
    kind: u16,
    flags: u16,
    body: Vec<u8>,
}

impl Message {
    /// A request that creates or changes something.
    pub(super) fn new(kind: u16, header: &[u8], attributes: &[Attribute]) -> Self {
        let body =
            header.iter().chain(attributes.iter().flat_map(|attribute| &attribute.0)).copied().collect();
        Self { kind, flags: REQUEST | ACKNOWLEDGE | CREATE | APPEND, body }
    }

    /// The same as a request that deletes, for which the other flags have other meanings.
    pub(super) fn without_creation(self) -> Self {
        Self { flags: REQUEST | ACKNOWLEDGE, ..self }
    }

    /// A message that marks the start or end of a batch, and gets no reply.
    pub(super) fn marker(kind: u16, header: &[u8]) -> Self {
        Self { kind, flags: REQUEST, body: header.to_vec() }
    }

    fn encode(&self) -> Vec<u8> {
        let length = u32::from(length(HEADER_BYTES, &self.body));
        [&length.to_ne_bytes()[..], &self.kind.to_ne_bytes(), &self.flags.to_ne_bytes(), &[0; 8], &self.body]
            .concat()
    }
}

#[derive(Clone)]
pub(super) struct Attribute(Vec<u8>);

impl Attribute {
    pub(super) fn bytes(kind: u16, value: &[u8]) -> Self {
        let mut encoded = [&length(4, value).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
        encoded.resize(encoded.len().next_multiple_of(4), 0);
        Self(encoded)
    }

    pub(super) fn text(kind: u16, value: &str) -> Self {
        Self::bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    /// A number in network order, as nftables wants them.
    pub(super) fn number(kind: u16, value: u32) -> Self {
        Self::bytes(kind, &value.to_be_bytes())
    }

    pub(super) fn nested(kind: u16, inner: &[Self]) -> Self {
        Self::bytes(
            kind | NESTED,
            &inner.iter().flat_map(|attribute| &attribute.0).copied().collect::<Vec<_>>(),
        )
    }
}

fn length(header: usize, body: &[u8]) -> u16 {
    u16::try_from(header + body.len()).expect("our fixed requests are a few hundred bytes")
}
