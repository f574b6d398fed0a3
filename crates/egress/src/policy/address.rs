//! Classifies IP addresses as local, private or public.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

/// How near to the host an address is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The host itself, a link-local, multicast or broadcast address, or a cloud's metadata service.
    Local,
    /// A network that the internet does not route to.
    Private,
    Public,
}

const LOCAL_V4: [Ipv4Net; 8] = [
    v4([0, 0, 0, 0], 8), // Linux takes 0.0.0.0 for the host itself
    v4([127, 0, 0, 0], 8),
    v4([169, 254, 0, 0], 16),
    v4([224, 0, 0, 0], 4),
    v4([255, 255, 255, 255], 32),
    // Metadata services outside the link-local range: Alibaba, Azure, Oracle.
    v4([100, 100, 100, 200], 32),
    v4([168, 63, 129, 16], 32),
    v4([192, 0, 0, 192], 32),
];

const PRIVATE_V4: [Ipv4Net; 10] = [
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([240, 0, 0, 0], 4),
];

const LOCAL_V6: [Ipv6Net; 5] = [
    v6([0xfe80, 0], 10),
    v6([0xff00, 0], 8),
    // Metadata services: Amazon, Google, Oracle.
    v6([0xfd00, 0xec2], 32),
    v6([0xfd20, 0xce], 32),
    v6([0xfd00, 0xc1], 32),
];

const GLOBAL_V6: Ipv6Net = v6([0x2000, 0], 3);

/// The parts of the global range that are not public: protocol assignments (including Teredo) and
/// documentation.
const PRIVATE_V6: [Ipv6Net; 3] = [v6([0x2001, 0], 23), v6([0x2001, 0xdb8], 32), v6([0x3fff, 0], 20)];

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix)
}

const fn v6([first, second]: [u16; 2], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

impl Scope {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => embedded_v4(address).map_or_else(|| Self::of_v6(address), Self::of_v4),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        let within = |nets: &[Ipv4Net]| nets.iter().any(|net| net.contains(&address));
        if within(&LOCAL_V4) {
            Self::Local
        } else if within(&PRIVATE_V4) {
            Self::Private
        } else {
            Self::Public
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let within = |nets: &[Ipv6Net]| nets.iter().any(|net| net.contains(&address));
        if within(&LOCAL_V6) {
            Self::Local
        } else if within(&PRIVATE_V6) || !GLOBAL_V6.contains(&address) {
            Self::Private
        } else {
            Self::Public
        }
    }
}

/// The IPv4 address that a mapped, compatible, translated, NAT64 or 6to4 address stands for.
/// `::` and `::1` come out inside 0.0.0.0/8, which is local too.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASES: [(Scope, &str); 3] = [
        (
            Scope::Local,
            "0.0.0.0 127.0.0.1 127.255.0.9 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 \
             255.255.255.255 :: ::1 fe80::1 febf::1 ff02::1 fd00:ec2::254 fd20:ce::254",
        ),
        (
            Scope::Private,
            "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1 100.127.255.255 198.19.0.1 192.0.2.1 \
             240.0.0.1 fc00::1 fd12::1 fec0::1 2001::1 2001:db8::1 64:ff9b:1::1",
        ),
        (Scope::Public, "1.1.1.1 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.128.0.0 2606:4700::1"),
    ];

    #[test]
    fn every_form_of_an_address_has_its_scope() {
        for (scope, addresses) in CASES {
            for text in addresses.split_whitespace() {
                let mut forms = vec![text.to_owned()];
                if let Ok(v4) = text.parse::<Ipv4Addr>() {
                    forms.extend(
                        ["::", "::ffff:", "::ffff:0:", "64:ff9b::"].map(|start| format!("{start}{v4}")),
                    );
                    forms.push(format!("2002:{:x}:{:x}::1", v4.to_bits() >> 16, v4.to_bits() & 0xffff));
                }
                for form in forms {
                    assert_eq!(Scope::of(form.parse().unwrap()), scope, "{form}");
                }
            }
        }
    }
}
