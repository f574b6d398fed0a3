//! The transports: WebSocket and pipes.

mod listener;
mod pipes;
mod secret;
mod websocket;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use url::{Host, Url};

pub use self::listener::Listener;
pub(crate) use self::pipes::serve_pipes;
pub use self::secret::Secret;

/// Where to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// A WebSocket. Port 0 means a free one.
    Socket(SocketAddr),
    /// Standard input and output.
    Stdio,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "stdio" | "stdio://") {
            return Ok(Self::Stdio);
        }
        let socket = Url::parse(text).ok().filter(|url| url.scheme() == "ws").and_then(|url| {
            let address: IpAddr = match url.host()? {
                Host::Ipv4(address) => address.into(),
                Host::Ipv6(address) => address.into(),
                Host::Domain("localhost") => Ipv4Addr::LOCALHOST.into(),
                Host::Domain(_) => return None,
            };
            let is_plain = url.authority() == &url[url::Position::BeforeHost..url::Position::AfterPort]
                && &url[url::Position::BeforePath..] == "/";
            is_plain.then_some(SocketAddr::new(address, url.port_or_known_default()?))
        });
        socket.map(Self::Socket).ok_or("expected ws://IP:PORT or stdio")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_nothing_that_would_be_ignored() {
        assert_eq!("ws://[::1]:0/".parse(), Ok(Address::Socket("[::1]:0".parse().unwrap())));
        assert_eq!("ws://localhost:9".parse(), Ok(Address::Socket("127.0.0.1:9".parse().unwrap())));
        for text in [
            "127.0.0.1:9",
            "wss://[::1]:9",
            "ws://name:9",
            "ws://[::1]:9/a",
            "ws://[::1]:9?a",
            "ws://a@[::1]",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
