//! HTTP to a registry, and to the hosts that it sends us on to.

use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{Client, Method, NoProxy, Proxy, RequestBuilder, Response, redirect};
use url::{Host, Url};

use crate::network::{self, setting, with_causes};

const MAX_REDIRECTS: usize = 10;

/// Follows redirects by hand, because reqwest would send the login again on a second hop within another host.
pub(super) async fn send(request: RequestBuilder) -> reqwest::Result<Response> {
    let (client, request) = request.build_split();
    let mut request = request?;
    for _ in 0..MAX_REDIRECTS {
        let Some(mut next) = request.try_clone() else { break };
        let response = client.execute(request).await?;
        let Some(target) = redirect_target(&response) else { return Ok(response) };
        if target.origin() != next.url().origin() {
            // The body of a POST holds a credential too, so it must not go to another origin.
            if next.method() == Method::POST {
                return Ok(response);
            }
            next.headers_mut().remove(AUTHORIZATION);
        }
        *next.url_mut() = target;
        request = next;
    }
    client.execute(request).await
}

fn redirect_target(response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION)?;
    response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

/// As with Docker, a registry on this machine may do without TLS.
pub(super) async fn is_plain(client: &Client, url: &str) -> bool {
    is_loopback(url) && client.get(url).send().await.is_err_and(|error| lacks_tls(&error))
}

pub(super) fn client() -> reqwest::Result<Client> {
    let either_case = |name: &str| setting(name).or_else(|| setting(&name.to_lowercase()));
    let address = |name| either_case(name).or_else(|| either_case("ALL_PROXY"));
    // Loopback addresses bypass the proxy, where they would mean the proxy's own machine.
    let direct = format!("localhost,127.0.0.0/8,::1,{}", either_case("NO_PROXY").unwrap_or_default());
    let mut builder = network::builder().redirect(redirect::Policy::none());
    for proxy in [address("HTTPS_PROXY").map(Proxy::https), address("HTTP_PROXY").map(Proxy::http)]
        .into_iter()
        .flatten()
    {
        builder = builder.proxy(proxy?.no_proxy(NoProxy::from_string(&direct)));
    }
    builder.build()
}

/// A server that showed a certificate does speak TLS, so a rejected certificate must not fall back to HTTP.
fn lacks_tls(error: &reqwest::Error) -> bool {
    !with_causes(error).contains("peer certificate")
}

fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    })
}
