//! The sandbox's network: a loopback, and the way out through the host.
//!
//! Every name resolves to a made-up address. One packet-filter rule redirects each outbound TCP connection to
//! the agent, which asks the kernel for its original destination and hands it to the host.

mod faults;
mod listeners;
mod names;
mod netlink;
mod nftables;
mod redirect;
mod sockets;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_wire::Abort;
use sandtest_wire::agent::{Context, Destination, Fault, Interception, NAME_SERVER};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::mpsc;

use self::faults::Faults;
use self::listeners::Listeners;
use self::names::Names;
use self::netlink::Netlink;
pub(crate) use self::sockets::{callers, connected_unix_sockets, listening_ports};

/// Above the kernel's range of ephemeral ports, and not a port that apps commonly use.
const REDIRECT_PORT: u16 = 61053;
/// An app's guard against SSRF refuses every reserved range. 28.0.0.0/8 counts as public, and yet it belongs to the
/// US Department of Defense, which offers no service there that an app could mean.
const REDIRECTED_ADDRESSES: Ipv4Addr = Ipv4Addr::new(28, 18, 0, 0);
/// Without the redirect rule, the agent listens on the made-up addresses, so they must be loopback ones.
const LISTENED_ADDRESSES: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

type Outbound = (Destination, TcpStream);

pub(crate) struct Network {
    interception: Interception,
    interceptor: Interceptor,
    outbound: tokio::sync::Mutex<mpsc::Receiver<Outbound>>,
    faults: Faults,
}

impl Network {
    pub(crate) fn start(declared_ports_only: bool, declared_ports: Vec<u16>) -> Result<Self, Fault> {
        let mut routing = Netlink::routing().context("bring up the loopback")?;
        redirect::raise_loopback(&mut routing).context("bring up the loopback")?;
        let filter = if declared_ports_only {
            Err(Fault::new("redirect connections", "SANDTEST_INTERCEPT is set to `ports`"))
        } else {
            redirect::install(&mut routing, REDIRECT_PORT)
        };
        Self::serve(filter, declared_ports)
    }

    /// A pod's network already exists, and the agent has no privilege to change it.
    pub(crate) fn in_pod(declared_ports: Vec<u16>) -> Result<Self, Fault> {
        Self::serve(Err(Fault::new("redirect connections", "this is a pod")), declared_ports)
    }

    fn serve(filter: Result<Netlink, Fault>, declared_ports: Vec<u16>) -> Result<Self, Fault> {
        let first_address = if filter.is_ok() { REDIRECTED_ADDRESSES } else { LISTENED_ADDRESSES };
        let (sender, outbound) = mpsc::channel(1);
        let ports_per_name = if filter.is_ok() { Arc::default() } else { declared_ports.into() };
        let (names, listeners) = (Mutex::new(Names::new(first_address)).into(), Listeners::new().into());
        let interceptor = Interceptor { names, ports_per_name, sender, listeners };
        let interception = match &filter {
            Ok(_) => {
                interceptor
                    .listen((Ipv4Addr::LOCALHOST, REDIRECT_PORT).into())
                    .context("listen for outgoing connections")?;
                // This fails on a kernel without IPv6, where no process can connect over IPv6 either.
                interceptor.listen((Ipv6Addr::LOCALHOST, REDIRECT_PORT).into()).log_ignored();
                Interception::Everything
            }
            Err(fault) => Interception::DeclaredPorts { reason: fault.to_string() },
        };
        let name_server = std::net::UdpSocket::bind((NAME_SERVER, 53))
            .and_then(|socket| socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket)));
        tokio::spawn(interceptor.clone().serve_names(name_server.context("start the name server")?));
        Ok(Self { interception, interceptor, outbound: outbound.into(), faults: Faults::new(filter) })
    }

    pub(crate) fn interception(&self) -> &Interception {
        &self.interception
    }

    pub(crate) fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Has the connections to a loopback port go to the host, unless somebody listens there already.
    pub(crate) fn intercept(&self, port: u16) {
        if listening_ports().is_ok_and(|ports| !ports.contains(&port)) {
            self.interceptor.listen((Ipv4Addr::LOCALHOST, port).into()).log_ignored();
            self.interceptor.listen((Ipv6Addr::LOCALHOST, port).into()).log_ignored();
        }
    }

    pub(crate) fn listeners(&self) -> &Listeners {
        &self.interceptor.listeners
    }

    /// Connects as a process would: to the loopback, or to an address that is caught on its way out.
    pub(crate) async fn connect(&self, Destination { host, port }: &Destination) -> Result<TcpStream, Fault> {
        let action = format!("connect to {host} on port {port}");
        let is_own = rustix::system::uname().nodename().to_bytes().eq_ignore_ascii_case(host.as_bytes());
        let address = match host.parse::<IpAddr>() {
            Ok(literal) => literal,
            Err(_) if is_own => return dial(*port).await,
            Err(_) => match self.interceptor.resolve(host) {
                Some(Ipv4Addr::LOCALHOST) => return dial(*port).await,
                Some(address) => address.into(),
                None => return Err(Fault::new(action, "the sandbox has looked up too many names")),
            },
        };
        connect((address, *port).into(), None).await.context(action)
    }

    pub(crate) fn set_local_names(&self, names: Vec<String>) {
        self.interceptor.names.lock().local = names;
    }

    /// The names that have been looked up. Processes may remember their addresses.
    pub(crate) fn export_names(&self) -> Vec<String> {
        self.interceptor.names.lock().in_order()
    }

    /// Gives the names of a saved sandbox the addresses that they had there.
    pub(crate) fn import_names(&self, names: &[String]) {
        for name in names {
            self.interceptor.resolve(name);
        }
    }

    pub(crate) async fn next_outbound(&self) -> io::Result<Outbound> {
        self.outbound.lock().await.recv().await.ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

#[derive(Clone)]
struct Interceptor {
    names: Arc<Mutex<Names>>,
    /// Where to listen on each name's address, when no rule catches connections.
    ports_per_name: Arc<[u16]>,
    sender: mpsc::Sender<Outbound>,
    listeners: Arc<Listeners>,
}

impl Interceptor {
    async fn serve_names(self, socket: UdpSocket) {
        let mut query = [0; 1500];
        loop {
            // An error concerns one datagram, whose sender will ask again.
            let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
            let Some(response) = self.names.lock().respond(&query[..length]) else { continue };
            if let Some(address) = response.new_address {
                self.listen_on_ports(address);
            }
            socket.send_to(&response.packet, client).await.log_ignored();
        }
    }

    fn resolve(&self, name: &str) -> Option<Ipv4Addr> {
        let (address, is_new) = self.names.lock().resolve(name.trim_end_matches('.').to_ascii_lowercase())?;
        if is_new {
            self.listen_on_ports(address);
        }
        Some(address)
    }

    fn listen_on_ports(&self, address: Ipv4Addr) {
        for &port in &*self.ports_per_name {
            // This fails if the app listens on this port on every address. The app then gets the connections.
            self.listen((address, port).into()).log_ignored();
        }
    }

    fn listen(&self, address: SocketAddr) -> io::Result<()> {
        let listener = std::net::TcpListener::bind(address)?;
        rustix::net::listen(&listener, 4096)?;
        listener.set_nonblocking(true)?;
        tokio::spawn(self.clone().accept(TcpListener::from_std(listener)?));
        Ok(())
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            let connection = next_connection(&listener).await;
            let sender = self.listeners.diversion().unwrap_or(&self.sender);
            if let Some(destination) = self.destination(&connection)
                && connection.set_nodelay(true).is_ok()
                && sender.send((destination, connection)).await.is_err()
            {
                return;
            }
        }
    }

    /// Where a connection was going, unless it was aimed at our listener itself.
    fn destination(&self, connection: &TcpStream) -> Option<Destination> {
        let address = match connection.local_addr().ok()? {
            local if local.port() != REDIRECT_PORT => local,
            SocketAddr::V4(_) => rustix::net::sockopt::ip_original_dst(connection).ok()?.into(),
            SocketAddr::V6(_) => rustix::net::sockopt::ipv6_original_dst(connection).ok()?.into(),
        };
        let literal = || match (address.ip().is_loopback(), address.port()) {
            (true, REDIRECT_PORT) => None,
            (true, _) => Some(Destination::LOOPBACK.to_owned()),
            (false, _) => Some(address.ip().to_string()),
        };
        let host = self.names.lock().name_of(address.ip()).map(str::to_owned).or_else(literal)?;
        Some(Destination { host, port: address.port() })
    }
}

async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((connection, _)) => return connection,
            // Out of descriptors, most likely. The connection waits in the backlog until one is free.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Connects to a port on the loopback, whichever IP version it listens on.
pub(crate) async fn dial(port: u16) -> Result<TcpStream, Fault> {
    dial_with(port, None).await
}

/// Like [`dial`], for a connection that no fault applies to.
pub(crate) async fn dial_past_faults(port: u16) -> Result<TcpStream, Fault> {
    dial_with(port, Some(faults::EXEMPT)).await
}

async fn dial_with(port: u16, time_to_live: Option<u8>) -> Result<TcpStream, Fault> {
    let connection = match connect((Ipv4Addr::LOCALHOST, port).into(), time_to_live).await {
        Err(error) => connect((Ipv6Addr::LOCALHOST, port).into(), time_to_live).await.or(Err(error)),
        connected => connected,
    };
    connection.context(format_args!("connect to port {port}"))
}

async fn connect(address: SocketAddr, time_to_live: Option<u8>) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    match time_to_live {
        Some(hops) if address.is_ipv4() => rustix::net::sockopt::set_ip_ttl(&socket, hops.into())?,
        Some(_) => rustix::net::sockopt::set_ipv6_unicast_hops(&socket, time_to_live)?,
        None => {}
    }
    let connection = tokio::time::timeout(DIAL_TIMEOUT, socket.connect(address)).await??;
    // When a closed ephemeral port is dialled, the kernel can pick it as the source port too, which connects
    // the socket to itself.
    if connection.local_addr()? == connection.peer_addr().unwrap_or(address) {
        connection.abort();
        return Err(rustix::io::Errno::CONNREFUSED.into());
    }
    connection.set_nodelay(true).map(|()| connection)
}
