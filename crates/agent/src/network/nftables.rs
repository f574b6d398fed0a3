//! The few parts of nftables that the agent uses. Numbers are those of the kernel's `nf_tables.h`.

use std::net::Ipv6Addr;

use super::netlink::{Attribute, Message};

pub(super) const INPUT: u32 = 1;
pub(super) const OUTPUT: u32 = 3;

const SUBSYSTEM: u8 = 10;
const CHAIN_NAME: &str = "rules";
const REGISTER: u32 = 1;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
const EQUAL: u32 = 0;
const NOT_EQUAL: u32 = 1;
const LESS: u32 = 2;

/// Some of the expressions of a rule.
pub(super) type Expressions = Vec<Attribute>;

/// A version of IP, with the offsets of the fields in its header.
pub(super) struct Family {
    pub number: u8,
    time_to_live: u32,
    source: u32,
    destination: u32,
    /// What every loopback address starts with.
    loopback: &'static [u8],
}

pub(super) const IPV4: Family =
    Family { number: 2, time_to_live: 8, source: 12, destination: 16, loopback: &[127] };
pub(super) const IPV6: Family = Family {
    number: 10,
    time_to_live: 7,
    source: 8,
    destination: 24,
    loopback: &Ipv6Addr::LOCALHOST.octets(),
};

impl Family {
    pub(super) fn is_to_the_outside(&self) -> Expressions {
        field(NETWORK_HEADER, self.destination, NOT_EQUAL, self.loopback)
    }

    pub(super) fn is_from_the_loopback(&self) -> Expressions {
        field(NETWORK_HEADER, self.source, EQUAL, self.loopback)
    }

    pub(super) fn has_time_to_live_below(&self, limit: u8) -> Expressions {
        field(NETWORK_HEADER, self.time_to_live, LESS, &[limit])
    }
}

pub(super) fn is_tcp() -> Expressions {
    const META_PROTOCOL: u32 = 16;
    const TCP: u8 = 6;
    let protocol = expression("meta", &[Attribute::number(1, REGISTER), Attribute::number(2, META_PROTOCOL)]);
    vec![protocol, compare(EQUAL, &[TCP])]
}

/// A match for packets from `port`, and one for those to it.
pub(super) fn has_port(port: u16) -> [Expressions; 2] {
    [0, 2].map(|offset| field(TRANSPORT_HEADER, offset, EQUAL, &port.to_be_bytes()))
}

pub(super) fn redirect_to(port: u16) -> Expressions {
    let load_port = expression("immediate", &[Attribute::number(1, REGISTER), value(2, &port.to_be_bytes())]);
    vec![load_port, expression("redir", &[Attribute::number(1, REGISTER)])]
}

pub(super) fn drop_packet() -> Expressions {
    const VERDICT_REGISTER: u32 = 0;
    const DROP: u32 = 0;
    let verdict = Attribute::nested(2, &[Attribute::nested(2, &[Attribute::number(1, DROP)])]);
    vec![expression("immediate", &[Attribute::number(1, VERDICT_REGISTER), verdict])]
}

/// The only chain of a table.
pub(super) struct Chain {
    pub table: &'static str,
    /// `nat` or `filter`.
    pub kind: &'static str,
    pub hook: u32,
}

impl Chain {
    pub(super) fn create(
        &self,
        family: &Family,
        rules: impl IntoIterator<Item = Expressions>,
    ) -> Vec<Message> {
        const NEW_TABLE: u16 = 0;
        const NEW_CHAIN: u16 = 3;
        const NEW_RULE: u16 = 6;
        let hook = Attribute::nested(4, &[Attribute::number(1, self.hook), Attribute::number(2, 0)]);
        let chain = [Attribute::text(3, CHAIN_NAME), hook, Attribute::text(7, self.kind)];
        let rule = |rule: Expressions| {
            self.request(family, NEW_RULE, &[Attribute::text(2, CHAIN_NAME), Attribute::nested(4, &rule)])
        };
        let start = [self.request(family, NEW_TABLE, &[]), self.request(family, NEW_CHAIN, &chain)];
        start.into_iter().chain(rules.into_iter().map(rule)).collect()
    }

    /// Like [`create`](Self::create), and the rules that the chain had are removed.
    pub(super) fn replace(
        &self,
        family: &Family,
        rules: impl IntoIterator<Item = Expressions>,
    ) -> Vec<Message> {
        const DELETE_RULES: u16 = 8;
        let mut messages = self.create(family, rules);
        messages.insert(
            2,
            self.request(family, DELETE_RULES, &[Attribute::text(2, CHAIN_NAME)]).without_creation(),
        );
        messages
    }

    fn request(&self, family: &Family, kind: u16, attributes: &[Attribute]) -> Message {
        let attributes = [&[Attribute::text(1, self.table)], attributes].concat();
        Message::new(u16::from(SUBSYSTEM) << 8 | kind, &[family.number, 0, 0, 0], &attributes)
    }
}

/// Has the kernel apply all of the `messages` or none.
pub(super) fn batch(messages: Vec<Message>) -> Vec<Message> {
    const BEGIN: u16 = 0x10;
    const END: u16 = 0x11;
    let marker = |kind| [Message::marker(kind, &[0, 0, 0, SUBSYSTEM])];
    marker(BEGIN).into_iter().chain(messages).chain(marker(END)).collect()
}

fn field(header: u32, offset: u32, operator: u32, bytes: &[u8]) -> Expressions {
    let length = u32::try_from(bytes.len()).expect("a field has at most 16 bytes");
    let load =
        [(1, REGISTER), (2, header), (3, offset), (4, length)].map(|(kind, it)| Attribute::number(kind, it));
    vec![expression("payload", &load), compare(operator, bytes)]
}

fn compare(operator: u32, bytes: &[u8]) -> Attribute {
    expression("cmp", &[Attribute::number(1, REGISTER), Attribute::number(2, operator), value(3, bytes)])
}

fn expression(name: &str, data: &[Attribute]) -> Attribute {
    Attribute::nested(1, &[Attribute::text(1, name), Attribute::nested(2, data)])
}

fn value(kind: u16, bytes: &[u8]) -> Attribute {
    Attribute::nested(kind, &[Attribute::bytes(1, bytes)])
}
