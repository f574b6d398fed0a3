//! Decides what becomes of each segment of a port that has a fault.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use sandtest_wire::agent::NetworkFault;
use tokio::time::Instant;

use super::loopback::{Loopback, Segment};
use super::{EXEMPT, ROUTED};
use crate::network::sockets::Connection;

/// Further segments are dropped, and TCP sends them again.
const MAX_HELD_SEGMENTS: usize = 4096;
/// How many segments are routed before the agent's other work gets a turn.
const BATCH: usize = 256;

pub(super) struct Router {
    loopback: Arc<Loopback>,
    faults: HashMap<u16, NetworkFault>,
    /// The connections that are to be reset at their client's next segment.
    resetting: HashSet<Connection>,
    /// The connections whose client marks its segments as exempt. Their server's segments have no mark.
    exempt: HashSet<Connection>,
    /// Oldest first.
    held: Vec<Held>,
}

struct Held {
    segment: Segment,
    connection: Connection,
    /// `None` means at the end of the fault.
    release: Option<Instant>,
}

impl Router {
    pub(super) fn new(loopback: Arc<Loopback>) -> Self {
        let (faults, resetting, exempt, held) = Default::default();
        Self { loopback, faults, resetting, exempt, held }
    }

    pub(super) fn has_ipv6(&self) -> bool {
        self.loopback.has_ipv6()
    }

    /// The ports whose segments must come through here.
    pub(super) fn ports(&self) -> BTreeSet<u16> {
        self.faults.keys().copied().chain(self.resetting.iter().map(|it| it.server.port())).collect()
    }

    /// What the port's last fault has held back meets the new one.
    pub(super) fn set_fault(&mut self, port: u16, fault: Option<NetworkFault>) {
        match fault {
            Some(fault) => self.faults.insert(port, fault),
            None => self.faults.remove(&port),
        };
        let held = Vec::from_iter(self.held.extract_if(.., |held| held.connection.server.port() == port));
        held.into_iter().for_each(|held| self.apply_fault(held.segment, held.connection));
    }

    pub(super) fn begin_reset(&mut self, connections: &[Connection]) {
        self.resetting.extend(connections);
    }

    /// Makes the client of a connection send a segment, unless it has since the reset began, and returns whether it
    /// had to. A reset needs the connection's sequence numbers, which a client gives in reply to a stray SYN (RFC 5961).
    pub(super) fn probe(&self, connection: &Connection) -> bool {
        let is_waiting = self.resetting.contains(connection);
        if is_waiting {
            let mut probe = Segment::empty(connection.server, connection.client, 0);
            probe.header.syn = true;
            self.loopback.send(&probe);
        }
        is_waiting
    }

    pub(super) fn end_reset(&mut self, port: u16) {
        self.resetting.retain(|connection| connection.server.port() != port);
    }

    pub(super) fn next_release(&self) -> Option<Instant> {
        self.held.iter().filter_map(|held| held.release).min()
    }

    /// Routes the segments that have come, and sends those whose time it is.
    pub(super) fn catch_up(&mut self) {
        let (ports, loopback, now) = (self.ports(), self.loopback.clone(), Instant::now());
        for segment in std::iter::from_fn(|| loopback.receive()).take(BATCH) {
            let source = SocketAddr::new(segment.source, segment.header.source_port);
            let destination = SocketAddr::new(segment.destination, segment.header.destination_port);
            if segment.time_to_live == ROUTED || !source.ip().is_loopback() {
                continue;
            } else if ports.contains(&destination.port()) {
                self.route_to_server(segment, Connection { client: source, server: destination });
            } else if ports.contains(&source.port()) {
                self.apply_fault(segment, Connection { client: destination, server: source });
            }
        }
        let due = self.held.extract_if(.., |held| held.release.is_some_and(|release| release <= now));
        due.for_each(|held| loopback.send(&held.segment));
    }

    fn route_to_server(&mut self, segment: Segment, connection: Connection) {
        let is_to_be_reset = self.resetting.remove(&connection);
        if segment.time_to_live == EXEMPT {
            self.exempt.insert(connection);
            return;
        }
        self.exempt.remove(&connection);
        if is_to_be_reset && !segment.header.rst {
            self.reset(&segment, connection);
        } else {
            self.apply_fault(segment, connection);
        }
    }

    fn apply_fault(&mut self, segment: Segment, connection: Connection) {
        let is_to_server = segment.header.destination_port == connection.server.port();
        // Handshakes and acknowledgements are a kernel's work, which goes on while its server hangs.
        let is_data = !segment.payload.is_empty() || segment.header.fin;
        let release = match self.faults.get(&connection.server.port()) {
            _ if segment.header.rst || self.exempt.contains(&connection) => {
                return self.loopback.send(&segment);
            }
            Some(NetworkFault::Down) if is_to_server => return self.reset(&segment, connection),
            Some(NetworkFault::Down) if is_data => return,
            Some(NetworkFault::Latency(delay)) if is_data && is_to_server => Some(Instant::now() + *delay),
            Some(NetworkFault::Hang) if is_data => None,
            _ => return self.loopback.send(&segment),
        };
        if self.held.len() < MAX_HELD_SEGMENTS {
            self.held.push(Held { segment, connection, release });
        }
    }

    /// Resets both ends of the connection of a client's `segment`, or refuses it if it is new.
    fn reset(&mut self, Segment { header, .. }: &Segment, connection: Connection) {
        let Connection { client, server } = connection;
        self.held.retain(|held| held.connection != connection);
        let mut to_client = Segment::empty(server, client, header.acknowledgment_number);
        to_client.header.rst = true;
        if header.syn {
            (to_client.header.ack, to_client.header.acknowledgment_number) =
                (true, header.sequence_number.wrapping_add(1));
        }
        self.loopback.send(&to_client);
        if !header.syn {
            // If the server has missed data, it asks the client to confirm, whose kernel then resets it exactly.
            let mut to_server = Segment::empty(client, server, header.sequence_number);
            to_server.header.rst = true;
            self.loopback.send(&to_server);
        }
    }
}
