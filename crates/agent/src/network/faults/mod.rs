//! Latency, outages and resets on the connections to a port, including those that are open already.
//!
//! A proxy could not take over an open connection, and many kernels have neither netem nor a packet queue. So a rule
//! drops the port's packets, a packet socket gets a copy of each before that, and the [router](router) sends them
//! again when it sees fit. There is no rule and no socket while there is no fault.

mod loopback;
mod router;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_wire::agent::{Context, Fault, NetworkFault};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::loopback::Loopback;
use self::router::Router;
use super::netlink::Netlink;
use super::nftables::{self, Chain, IPV4, IPV6};
use super::sockets;

/// The time to live that marks the packets of a connection which no fault applies to.
pub(super) const EXEMPT: u8 = 254;
/// The one that marks the packets which the router sends. The rule lets both kinds through.
const ROUTED: u8 = 255;
const ACTION: &str = "apply a fault";
const RESET_TIMEOUT: Duration = Duration::from_secs(5);
const RESET_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Faults {
    /// It stays open, because closing it blocks until the kernel has cleaned up after the last change of rules.
    filter: Result<Mutex<Netlink>, Fault>,
    active: Mutex<Option<Active>>,
}

struct Active {
    router: Arc<Mutex<Router>>,
    _task: AbortOnDropHandle<()>,
}

impl Faults {
    /// `filter` is the socket of the sandbox's packet filter, or why there is none.
    pub(super) fn new(filter: Result<Netlink, Fault>) -> Self {
        Self { filter: filter.map(Mutex::new), active: Mutex::default() }
    }

    pub(crate) fn set(&self, port: u16, fault: Option<NetworkFault>) -> Result<(), Fault> {
        self.change(|router| router.set_fault(port, fault))
    }

    /// Returns once both ends of each connection have been reset.
    pub(crate) async fn reset_connections(&self, port: u16) -> Result<(), Fault> {
        let (mut open, began) = (sockets::connections_to(port)?, Instant::now());
        self.change(|router| router.begin_reset(&open))?;
        while !open.is_empty() && began.elapsed() < RESET_TIMEOUT {
            let still_open = sockets::connections_to(port)?;
            open.retain(|connection| still_open.contains(connection));
            if let Some(Active { router, .. }) = &*self.active.lock() {
                open.retain(|connection| router.lock().probe(connection));
            }
            tokio::time::sleep(RESET_PAUSE).await;
        }
        self.change(|router| router.end_reset(port))?;
        match open.first() {
            Some(connection) => {
                Err(Fault::new(ACTION, format!("the client at {} does not respond", connection.client)))
            }
            None => Ok(()),
        }
    }

    /// Whether data is on its way that will arrive by itself.
    pub(crate) fn is_delaying(&self) -> bool {
        self.active.lock().as_ref().is_some_and(|active| active.router.lock().next_release().is_some())
    }

    /// Makes a change to the router, and brings the rules into line with it.
    fn change(&self, change: impl FnOnce(&mut Router)) -> Result<(), Fault> {
        let no_filter = |cause| Fault::new(ACTION, format!("it needs the sandbox's packet filter ({cause})"));
        let filter = self.filter.as_ref().map_err(no_filter)?;
        let active = &mut *self.active.lock();
        let started = active.take().map_or_else(Active::start, Ok).context(ACTION)?;
        let shared = active.insert(started).router.clone();
        let router = &mut *shared.lock();
        router.catch_up();
        change(router);
        let ports = router.ports();
        let families = if router.has_ipv6() { &[IPV4, IPV6][..] } else { &[IPV4] };
        let messages = families.iter().flat_map(|family| {
            const CHAIN: Chain = Chain { table: "sandtest-faults", kind: "filter", hook: nftables::INPUT };
            let is_unmarked =
                [nftables::is_tcp(), family.is_from_the_loopback(), family.has_time_to_live_below(EXEMPT)];
            let matches = ports.iter().flat_map(|&port| nftables::has_port(port));
            CHAIN.replace(
                family,
                matches.map(|port| [is_unmarked.concat(), port, nftables::drop_packet()].concat()),
            )
        });
        filter.lock().send(&nftables::batch(messages.collect())).context(ACTION)?;
        if ports.is_empty() {
            *active = None;
        }
        Ok(())
    }
}

impl Active {
    fn start() -> io::Result<Self> {
        let loopback = Arc::new(Loopback::open()?);
        let router = Arc::new(Mutex::new(Router::new(loopback.clone())));
        let shared = router.clone();
        let task = tokio::spawn(async move {
            loop {
                let next_release = shared.lock().next_release();
                tokio::select! {
                    () = loopback.readable() => {}
                    () = tokio::time::sleep_until(next_release.unwrap_or_else(Instant::now)), if next_release.is_some() => {}
                }
                shared.lock().catch_up();
            }
        });
        Ok(Self { router, _task: AbortOnDropHandle::new(task) })
    }
}
