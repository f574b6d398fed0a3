//! A name server with no upstream. Each name gets an address of its own, which later identifies the name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

/// The size of a /15.
const ADDRESSES: u32 = 1 << 17;
/// Short, since a resumed sandbox assigns its addresses again.
const TIME_TO_LIVE: u32 = 60;

pub(super) struct Names {
    /// These lead to the loopback. One that starts with a dot stands for all that end so.
    pub(super) local: Vec<String>,
    first_address: Ipv4Addr,
    addresses: HashMap<String, Ipv4Addr>,
    names: HashMap<Ipv4Addr, String>,
}

pub(super) struct Response {
    pub(super) packet: Vec<u8>,
    /// The address that was assigned for this response, if the name was new.
    pub(super) new_address: Option<Ipv4Addr>,
}

impl Names {
    pub(super) fn new(first_address: Ipv4Addr) -> Self {
        Self { local: Vec::new(), first_address, addresses: HashMap::new(), names: HashMap::new() }
    }

    /// The names in the order in which they got their addresses.
    pub(super) fn in_order(&self) -> Vec<String> {
        let mut names: Vec<_> = self.names.iter().collect();
        names.sort_unstable();
        names.into_iter().map(|(_, name)| name.clone()).collect()
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(&address).map(String::as_str)
    }

    /// Names have an IPv4 address and no other record. A packet that is not a query gets no response.
    pub(super) fn respond(&mut self, query: &[u8]) -> Option<Response> {
        let query = Packet::parse(query).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut packet = Packet::new_reply(query.id());
        packet.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        packet.questions.push(question.clone());
        let mut new_address = None;
        if question.qtype == QTYPE::TYPE(TYPE::A) {
            if let Some((address, is_new)) = self.resolve(question.qname.to_string().to_ascii_lowercase()) {
                let record = RData::A(address.into());
                packet.answers.push(ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    TIME_TO_LIVE,
                    record,
                ));
                new_address = is_new.then_some(address);
            } else {
                *packet.rcode_mut() = RCODE::ServerFailure;
            }
        }
        Some(Response { packet: packet.build_bytes_vec_compressed().ok()?, new_address })
    }

    /// The address of a lower-case name, and whether this call assigned it.
    pub(super) fn resolve(&mut self, name: String) -> Option<(Ipv4Addr, bool)> {
        let known = self.addresses.len();
        self.address_of(name).map(|address| (address, self.addresses.len() > known))
    }

    fn address_of(&mut self, name: String) -> Option<Ipv4Addr> {
        let matches = |local: &str| name == local || (local.starts_with('.') && name.ends_with(local));
        // `/etc/hosts` lacks the host name if a container has kept the sandbox from setting its own.
        let own = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
        if self.local.iter().map(String::as_str).chain(["localhost", ".localhost", &own]).any(matches) {
            return Some(Ipv4Addr::LOCALHOST);
        }
        if let Some(&address) = self.addresses.get(&name) {
            return Some(address);
        }
        let offset = u32::try_from(self.addresses.len() + 1).ok().filter(|&offset| offset < ADDRESSES)?;
        let address = Ipv4Addr::from_bits(self.first_address.to_bits() + offset);
        self.names.insert(address, name.clone());
        self.addresses.insert(name, address);
        Some(address)
    }
}

/// How far `address` is into the range that starts at `first`, if it is in it.
pub(super) fn offset(first: Ipv4Addr, address: Ipv4Addr) -> Option<u32> {
    address.to_bits().checked_sub(first.to_bits()).filter(|&offset| offset < ADDRESSES)
}

#[cfg(test)]
mod tests {
    use simple_dns::{Name, Question};

    use super::*;

    fn ask(names: &mut Names, name: &str, kind: TYPE) -> Option<IpAddr> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
        let response = names.respond(&query.build_bytes_vec().unwrap()).unwrap();
        let packet = Packet::parse(&response.packet).unwrap();
        assert_eq!((packet.id(), packet.rcode()), (7, RCODE::NoError));
        let RData::A(record) = &packet.answers.first()?.rdata else { panic!("not an address") };
        Some(Ipv4Addr::from_bits(record.address).into())
    }

    #[test]
    fn an_address_leads_back_to_its_name() {
        let mut names = Names::new(Ipv4Addr::new(198, 18, 0, 0));
        let address = ask(&mut names, "API.example.test", TYPE::A).unwrap();
        assert_eq!(names.name_of(address), Some("api.example.test"));
        assert_eq!(ask(&mut names, "api.example.test", TYPE::A), Some(address));
        assert_ne!(ask(&mut names, "other.example.test", TYPE::A), Some(address));
        assert_eq!(ask(&mut names, "api.example.test", TYPE::AAAA), None);
        assert_eq!(ask(&mut names, "tenant.localhost", TYPE::A), Some(Ipv4Addr::LOCALHOST.into()));
        assert!(names.respond(b"junk").is_none());
    }
}
