//! Connects to ports inside a stack.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sandtest_sandbox::Destination;
use sandtest_stack::{Routes, Stack};
use url::{Host, Url};

use sandtest_http::{Client, Dial, Transport, start_tls_unverified};
use sandtest_spec::config::Scheme;

/// A client for the ports inside `stack`, with an empty cookie jar.
pub(crate) fn client(stack: &Stack) -> Client {
    Client::new(Arc::new(StackDialer(stack.clone())))
}

struct StackDialer(Stack);

impl Dial for StackDialer {
    fn dial<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        connect(&self.0, url, "http/1.1").boxed()
    }

    fn is_http2(&self, url: &Url) -> bool {
        let routes = &self.0.info().routes;
        local_port(routes, url).is_ok_and(|port| routes.scheme(port) == Scheme::H2c)
    }
}

/// Connects to the server of `url`. If that takes TLS, `protocol` is offered.
pub(crate) async fn connect(stack: &Stack, url: &Url, protocol: &str) -> io::Result<Box<dyn Transport>> {
    let routes = &stack.info().routes;
    let port = match local_port(routes, url) {
        Ok(port) => port,
        Err(_) if is_provider(stack, url).await.map_err(io::Error::other)? => {
            return connect_to_stub(stack, url, protocol).await;
        }
        Err(reason) => return Err(io::Error::other(reason)),
    };
    let stream = stack.sandbox().dial(port).await.map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => io::Error::new(error.kind(), "nothing listens there"),
        _ => error.into(),
    })?;
    // A name that leads to another port than its URL's stands for a proxy, which ends TLS.
    let is_direct = url.port_or_known_default() == Some(port);
    if routes.scheme(port) == Scheme::Https || (is_direct && url.scheme() == "https") {
        start_tls_unverified(stream, url.host_str().unwrap_or_default(), protocol).await
    } else {
        Ok(Box::new(stream))
    }
}

/// A login sends the browser to its provider, and a test follows there.
async fn is_provider(stack: &Stack, url: &Url) -> sandtest_stack::Result<bool> {
    let mut routes = stack.oidc_stubs().await?.into_iter().filter_map(|stub| stub.request);
    Ok(routes.any(|route| route.matches_host(url.host_str().unwrap_or_default())))
}

async fn connect_to_stub(stack: &Stack, url: &Url, protocol: &str) -> io::Result<Box<dyn Transport>> {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let stream = stack.sandbox().connect(Destination { host: host.into(), port }).await?;
    if url.scheme() == "https" {
        start_tls_unverified(stream, host, protocol).await
    } else {
        Ok(Box::new(stream))
    }
}

/// The port that a request for `url` goes to. A name of the stack's own needs no port, since it leads to one server.
pub(crate) fn local_port(routes: &Routes, url: &Url) -> Result<u16, &'static str> {
    let (name, port) = (url.domain().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    if let Some(port) = routes.stand_in(name, port) {
        return Ok(port);
    }
    let own = routes.local.iter().filter(|host| host.pattern.matches(name, port));
    let own = own.max_by_key(|host| (!host.pattern.subdomains, host.pattern.host.len()));
    let is_local = match url.host() {
        Some(Host::Domain(name)) => own.is_some() || name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    };
    if !is_local {
        return Err(
            "it is outside the sandbox, and requests only go to localhost and to the names of the stack's own servers",
        );
    }
    Ok(url.port().or(own.and_then(|host| host.port)).unwrap_or(port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_hosts_url_never_reaches_a_local_port() {
        let port = |url| local_port(&Routes::default(), &Url::parse(url).unwrap()).ok();
        assert_eq!(
            ["http://localhost", "http://a.localhost:1", "http://[::1]:2"].map(port),
            [80, 1, 2].map(Some)
        );
        assert_eq!(
            ["http://example.com:8080", "http://notlocalhost", "https://example.com"].map(port),
            [None; 3]
        );
    }
}
