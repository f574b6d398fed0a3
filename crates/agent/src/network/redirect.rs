//! The requests that set up the sandbox's network. Numbers are those of the kernel's `rtnetlink.h`
//! and `nf_tables.h`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Context, Fault, NAME_SERVER};

use super::netlink::{Attribute, Message, Netlink};

const LOOPBACK_INDEX: u32 = 1;
const IPV4: u8 = 2;
const IPV6: u8 = 10;
const SCOPE_HOST: u8 = 254;
const TABLE: &str = "sandtest";
const CHAIN: &str = "output";
const REGISTER: u32 = 1;

/// `ip link set lo up; ip address add 127.0.0.53/32 dev lo`
///
/// With no address but 127.0.0.1, glibc takes a machine to have no IPv4, and resolves no name for it.
pub(super) fn raise_loopback(routing: &mut Netlink) -> io::Result<()> {
    const UP: u32 = 1;
    const LOCAL_ADDRESS: u16 = 2;
    let link = [0, LOOPBACK_INDEX, UP, UP].map(u32::to_ne_bytes).concat();
    let address = [[IPV4, 32, 0, SCOPE_HOST], LOOPBACK_INDEX.to_ne_bytes()].concat();
    routing.send(&[
        Message::new(libc::RTM_SETLINK, &link, &[]),
        Message::new(libc::RTM_NEWADDR, &address, &[Attribute::bytes(LOCAL_ADDRESS, &NAME_SERVER.octets())]),
    ])
}

/// Sends every TCP connection that is not for the loopback to `port` there. Returns the filter's socket.
pub(super) fn install(routing: &mut Netlink, port: u16) -> Result<Netlink, Fault> {
    let action = "add the nftables rule that redirects connections";
    let mut filter = Netlink::filtering().context(action)?;
    // 127.0.0.0/8 is known by the first byte of the destination, which is at offset 16.
    filter.send(&rules(IPV4, 16, &[127], port)).context(action)?;
    routing.send(&[default_route(IPV4, &Ipv4Addr::LOCALHOST.octets())]).context("add a default route")?;
    // Without a route, IPv6 addresses are refused inside the sandbox, which is right for a kernel that lacks IPv6.
    let ipv6_loopback = Ipv6Addr::LOCALHOST.octets();
    if filter.send(&rules(IPV6, 24, &ipv6_loopback, port)).is_ok() {
        routing.send(&[default_route(IPV6, &ipv6_loopback)]).log_ignored();
    }
    Ok(filter)
}

/// `ip route add local default dev lo src SOURCE`
///
/// A local route also makes the kernel refuse UDP at once.
fn default_route(family: u8, source: &[u8]) -> Message {
    let header =
        [family, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, SCOPE_HOST, libc::RTN_LOCAL, 0, 0, 0, 0];
    let attributes = [
        Attribute::bytes(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()),
        Attribute::bytes(libc::RTA_PREFSRC, source),
    ];
    Message::new(libc::RTM_NEWROUTE, &header, &attributes)
}

/// ```text
/// table FAMILY sandtest { chain output {
///     type nat hook output priority 0
///     daddr != LOOPBACK meta l4proto tcp redirect to :PORT
/// } }
/// ```
fn rules(family: u8, destination_offset: u32, loopback: &[u8], port: u16) -> [Message; 5] {
    use Attribute as A;
    const NFTABLES: u8 = 10;
    const BATCH_BEGIN: u16 = 0x10;
    const BATCH_END: u16 = 0x11;
    const NEW_TABLE: u16 = 0;
    const NEW_CHAIN: u16 = 3;
    const NEW_RULE: u16 = 6;
    const HOOK_OUTPUT: u32 = 3;
    const NETWORK_HEADER: u32 = 1;
    const META_PROTOCOL: u32 = 16;
    const EQUAL: u32 = 0;
    const NOT_EQUAL: u32 = 1;
    const TCP: u8 = 6;

    let request = |kind, attributes: &[A]| {
        Message::new(u16::from(NFTABLES) << 8 | kind, &[family, 0, 0, 0], attributes)
    };
    let expression = |name, data: &[A]| A::nested(1, &[A::text(1, name), A::nested(2, data)]);
    let value = |kind, bytes: &[u8]| A::nested(kind, &[A::bytes(1, bytes)]);
    let compare = |operator, bytes| {
        expression("cmp", &[A::number(1, REGISTER), A::number(2, operator), value(3, bytes)])
    };
    let length = u32::try_from(loopback.len()).expect("an address has at most 16 bytes");
    let load_destination = [
        A::number(1, REGISTER),
        A::number(2, NETWORK_HEADER),
        A::number(3, destination_offset),
        A::number(4, length),
    ];
    let expressions = [
        expression("payload", &load_destination),
        compare(NOT_EQUAL, loopback),
        expression("meta", &[A::number(1, REGISTER), A::number(2, META_PROTOCOL)]),
        compare(EQUAL, &[TCP]),
        expression("immediate", &[A::number(1, REGISTER), value(2, &port.to_be_bytes())]),
        expression("redir", &[A::number(1, REGISTER)]),
    ];
    let hook = A::nested(4, &[A::number(1, HOOK_OUTPUT), A::number(2, 0)]);
    [
        Message::marker(BATCH_BEGIN, &[0, 0, 0, NFTABLES]),
        request(NEW_TABLE, &[A::text(1, TABLE)]),
        request(NEW_CHAIN, &[A::text(1, TABLE), A::text(3, CHAIN), hook, A::text(7, "nat")]),
        request(NEW_RULE, &[A::text(1, TABLE), A::text(2, CHAIN), A::nested(4, &expressions)]),
        Message::marker(BATCH_END, &[0, 0, 0, NFTABLES]),
    ]
}
