//! The one place where names are resolved and real hosts are dialled.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::select_ok;
use sandtest_spec::config::HOST_LOOPBACK;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::address::Scope;
use crate::call::Outcome;
use crate::destination::Destination;

const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay before a connection to the next address is tried in parallel.
const HEAD_START: Duration = Duration::from_millis(100);

/// Permission to resolve a destination, and to dial its addresses in the `nearest` scope or a more public
/// one.
#[derive(Debug, Clone)]
pub struct Permit {
    destination: Destination,
    nearest: Scope,
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0} is a loopback, link-local or metadata address, which is never let through")]
    Local(IpAddr),
    #[error("{0} is a private address, and only public ones are allowed for this host")]
    Private(IpAddr),
    #[error("the host cannot reach it: {0}")]
    Unreachable(#[from] io::Error),
}

impl From<DialError> for Outcome {
    fn from(error: DialError) -> Self {
        match error {
            DialError::Unreachable(_) => Self::Failed { stub: None, reason: error.to_string() },
            DialError::Local(_) => Self::refused(error.to_string()),
            DialError::Private(_) => Self::Refused { reason: error.to_string(), is_private_address: true },
        }
    }
}

impl Permit {
    pub(super) fn new(destination: Destination, nearest: Scope) -> Self {
        Self { destination, nearest }
    }

    pub(super) fn admits(&self, address: IpAddr) -> bool {
        match Scope::of(address) {
            Scope::Public => true,
            Scope::Private => self.nearest != Scope::Public,
            Scope::Local => self.nearest == Scope::Local,
        }
    }

    pub async fn dial(&self) -> Result<TcpStream, DialError> {
        let dial = async {
            let addresses = self.admitted(self.resolve().await?)?;
            let attempts = addresses.into_iter().zip(0..).map(|(address, turn)| {
                Box::pin(async move {
                    if turn > 0 {
                        sleep(HEAD_START * turn).await;
                    }
                    sandtest_wire::host::connect(SocketAddr::new(address, self.destination.port)).await
                })
            });
            let (stream, _) = select_ok(attempts).await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        };
        timeout(DIAL_TIMEOUT, dial).await.map_err(io::Error::from)?
    }

    async fn resolve(&self) -> io::Result<Vec<IpAddr>> {
        if self.destination.host == HOST_LOOPBACK {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        let found = lookup_host((self.destination.host.as_str(), self.destination.port)).await?;
        Ok(found.map(|address| address.ip()).collect())
    }

    /// The addresses that may be dialled. It is an error if there are none.
    fn admitted(&self, addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, DialError> {
        let (admitted, barred): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|&ip| self.admits(ip));
        match barred.first() {
            _ if !admitted.is_empty() => Ok(admitted),
            Some(&address) if Scope::of(address) == Scope::Local => Err(DialError::Local(address)),
            Some(&address) => Err(DialError::Private(address)),
            None => Err(io::Error::other("the name has no address").into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_address_does_not_bring_in_the_others_of_its_name() {
        let permit = Permit::new(Destination::new("example.com", 443), Scope::Public);
        let [loopback, private, public] =
            ["::ffff:127.0.0.1", "10.0.0.1", "1.1.1.1"].map(|ip| ip.parse().unwrap());
        assert_eq!(permit.admitted(vec![loopback, public, private]).unwrap(), [public]);
        assert!(matches!(permit.admitted(vec![loopback]), Err(DialError::Local(_))));
        assert!(matches!(permit.admitted(vec![private]), Err(DialError::Private(_))));
    }
}
