//! The destination of an outbound connection.

use std::fmt;
use std::net::IpAddr;

use sandtest_spec::config::HostPattern;
use serde::{Deserialize, Serialize};

/// The host and port that a program in the sandbox asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// A name in lower case without a final dot, or an address without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Destination {
    /// A destination with `host`, a name or a literal address, in its canonical form.
    pub fn new(host: impl AsRef<str>, port: u16) -> Self {
        Self { host: canonical(host.as_ref()), port }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub(crate) fn is_among(&self, hosts: &HostPattern) -> bool {
        hosts.matches(&self.host, self.port)
    }

    /// Whether the name exists only in sandboxes. Such a name must never be sent to a DNS resolver.
    pub(crate) fn is_internal(&self) -> bool {
        self.host.ends_with(".sandtest.internal")
    }

    /// The URL origin of this destination, such as `https://example.com`.
    pub(crate) fn origin(&self, secure: bool) -> String {
        let (scheme, usual_port) = if secure { ("https", 443) } else { ("http", 80) };
        if self.port == usual_port {
            format!("{scheme}://{}", self.url_host())
        } else {
            format!("{scheme}://{self}")
        }
    }

    fn url_host(&self) -> String {
        if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.url_host(), self.port)
    }
}

/// One spelling for each host, so that hosts can be compared as text.
pub(crate) fn canonical(host: &str) -> String {
    let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        assert_eq!(Destination::new("API.Example.COM.", 443).origin(true), "https://api.example.com");
        assert_eq!(Destination::new("::ffff:192.0.2.1", 443).origin(false), "http://192.0.2.1:443");
        assert_eq!(Destination::new("[2001:DB8:0::1]", 80).to_string(), "[2001:db8::1]:80");
    }
}
