//! The requests that set up the sandbox's network. Numbers are those of the kernel's `rtnetlink.h`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Context, Fault, NAME_SERVER};

use super::netlink::{Attribute, Message, Netlink};
use super::nftables::{self, Chain, Family, IPV4, IPV6};

const LOOPBACK_INDEX: u32 = 1;
const SCOPE_HOST: u8 = 254;

/// `ip link set lo up; ip address add 127.0.0.53/32 dev lo`
///
/// With no address but 127.0.0.1, glibc takes a machine to have no IPv4, and resolves no name for it.
pub(super) fn raise_loopback(routing: &mut Netlink) -> io::Result<()> {
    const UP: u32 = 1;
    const LOCAL_ADDRESS: u16 = 2;
    let link = [0, LOOPBACK_INDEX, UP, UP].map(u32::to_ne_bytes).concat();
    let address = [[IPV4.number, 32, 0, SCOPE_HOST], LOOPBACK_INDEX.to_ne_bytes()].concat();
    routing.send(&[
        Message::new(libc::RTM_SETLINK, &link, &[]),
        Message::new(libc::RTM_NEWADDR, &address, &[Attribute::bytes(LOCAL_ADDRESS, &NAME_SERVER.octets())]),
    ])
}

/// Sends every TCP connection that is not for the loopback to `port` there. Returns the filter's socket.
pub(super) fn install(routing: &mut Netlink, port: u16) -> Result<Netlink, Fault> {
    let action = "add the nftables rule that redirects connections";
    let mut filter = Netlink::filtering().context(action)?;
    filter.send(&rules(&IPV4, port)).context(action)?;
    routing
        .send(&[default_route(IPV4.number, &Ipv4Addr::LOCALHOST.octets())])
        .context("add a default route")?;
    // Without a route, IPv6 addresses are refused inside the sandbox, which is right for a kernel that lacks IPv6.
    if filter.send(&rules(&IPV6, port)).is_ok() {
        routing.send(&[default_route(IPV6.number, &Ipv6Addr::LOCALHOST.octets())]).log_ignored();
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
fn rules(family: &Family, port: u16) -> Vec<Message> {
    const CHAIN: Chain = Chain { table: "sandtest", kind: "nat", hook: nftables::OUTPUT };
    let rule = [family.is_to_the_outside(), nftables::is_tcp(), nftables::redirect_to(port)];
    nftables::batch(CHAIN.create(family, [rule.concat()]))
}
