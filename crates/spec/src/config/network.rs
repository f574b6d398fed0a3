//! `[network]` and `[secrets]`.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use url::Host;

use super::Env;
use crate::Invalid;
use crate::node::{Entry, Node, Result};
use crate::schema::{Key, integer, key, list, required, string, strings};

pub(super) const KEYS: &[Key] = &[
    key("allow", "host, *.domain, host:port, public or host.sandtest.internal:PORT", strings),
    key("stubs", "A YAML file of stubs that hold for the stack's whole life", string),
    key("publish", "PORT or HOST_PORT:PORT, to offer on the host's loopback", || list(integer())),
];
pub(super) const SECRET_KEYS: &[Key] =
    &[required("hosts", "The hosts that the real value is sent to", strings)];

/// The name under which a sandbox reaches the host's loopback, where that is allowed.
pub const HOST_LOOPBACK: &str = "host.sandtest.internal";

/// What may leave the sandbox, and what may come in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// Where connections may go.
    pub allow: Vec<Allow>,
    /// A YAML file of stubs for the stack's whole life, for [`Loader::stubs`](crate::Loader::stubs).
    pub stubs: Option<PathBuf>,
    /// Ports to offer on the host's loopback.
    pub publish: Vec<Publish>,
}

impl Network {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        Ok(Self {
            allow: table.or_default("allow", |node| node.each(|node| node.parse(str::parse)))?,
            stubs: table.optional("stubs", Node::path)?,
            publish: table.or_default("publish", |node| node.each(|node| node.parse(str::parse)))?,
        })
    }
}

/// A variable whose real value is inserted only into requests to its hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// The hosts that may receive it; never empty.
    pub hosts: Vec<HostPattern>,
}

impl Secret {
    pub(super) fn read(entry: &Entry) -> Result<(String, Self)> {
        let name = entry.key_node().parse(Env::check_name)?;
        // `Node::expected` is not used here, because it would print a value that may be the secret.
        if !entry.value.is_map() {
            return Err(entry
                .error("a secret's value comes from the caller's variable of that name")
                .help(format!("write `[secrets.{name}]`, and under it `hosts = [\"api.example.com\"]`")));
        }
        let node = entry.value.table(SECRET_KEYS)?.required("hosts")?;
        let host = |node: &Node| match node.scalar()? {
            "public" | "*" => Err(node.error("a secret needs the names of its hosts")),
            _ => node.parse(str::parse),
        };
        match node.each(host)? {
            hosts if hosts.is_empty() => Err(node.error("a secret needs at least one host to be sent to")),
            hosts => Ok((name, Self { hosts })),
        }
    }
}

/// One entry of `allow`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Allow {
    /// `public`: any public address.
    Public,
    /// `host.sandtest.internal:PORT`: one port of the host's loopback.
    HostLoopback(u16),
    /// `host`, `*.domain` or an address, with or without a port.
    Host(HostPattern),
}

impl FromStr for Allow {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "public" => return Ok(Self::Public),
            "*" => return Err(Invalid::new("`*` is not a host").help("write `public`")),
            _ => {}
        }
        let pattern: HostPattern = text.parse()?;
        let help = format!("write `{HOST_LOOPBACK}:PORT` to reach a port of the host's loopback");
        match (pattern.host.as_str(), pattern.port) {
            (HOST_LOOPBACK, Some(port)) if !pattern.subdomains => Ok(Self::HostLoopback(port)),
            (HOST_LOOPBACK, _) => Err(Invalid::new(format!("`{text}` needs a port")).help(help)),
            ("localhost", _) => Err(Invalid::new("`localhost` is the sandbox itself").help(help)),
            _ => Ok(Self::Host(pattern)),
        }
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Public => f.write_str("public"),
            Self::HostLoopback(port) => write!(f, "{HOST_LOOPBACK}:{port}"),
            Self::Host(pattern) => pattern.fmt(f),
        }
    }
}

/// `host`, `*.domain` or an address, with or without a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    /// A lower-case ASCII name with no trailing dot, or an address with no brackets.
    pub host: String,
    /// Whether it stands for every name below `host`, and not for `host` itself.
    pub subdomains: bool,
    /// `None` means any port.
    pub port: Option<u16>,
}

impl HostPattern {
    /// Whether the pattern matches a connection to `host` (a name, or an address with no brackets) on `port`.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        self.port.is_none_or(|wanted| wanted == port)
            && match host.strip_suffix(&self.host) {
                Some(prefix) if self.subdomains => prefix.len() > 1 && prefix.ends_with('.'),
                Some(prefix) => prefix.is_empty(),
                None => false,
            }
    }

    /// The address, if it is one rather than a name.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl FromStr for HostPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::new(format!("`{text}` is not a host"))
                .help("write `host`, `*.domain` or `host:port`, with no scheme or path")
        };
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self { host: address.to_string(), subdomains: false, port: None });
        }
        if text.contains('/') {
            return Err(invalid());
        }
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, Some(parse_port(port)?)),
            _ => (text, None),
        };
        let (name, subdomains) = name.strip_prefix("*.").map_or((name, false), |rest| (rest, true));
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let host = match Host::parse(name.trim_end_matches('.')) {
            Ok(Host::Domain(name)) if name.split('.').all(is_label) => name,
            // The URL parser reads `8080` and `10.1` as addresses, which no user means here.
            Ok(Host::Ipv4(address)) if !subdomains && address.to_string() == name => name.into(),
            Ok(Host::Ipv6(address)) if !subdomains => address.to_string(),
            _ => return Err(invalid()),
        };
        Ok(Self { host, subdomains, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if self.subdomains => write!(f, "*.{host}")?,
            host if host.contains(':') => write!(f, "[{host}]")?,
            host => f.write_str(host)?,
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

/// `[HOST_PORT:]PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Publish {
    /// The port on the host's loopback; `None` means any free one.
    pub host_port: Option<u16>,
    /// The port inside.
    pub port: u16,
}

impl FromStr for Publish {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.split_once(':') {
            Some((host, port)) => Self { host_port: Some(parse_port(host)?), port: parse_port(port)? },
            None => Self { host_port: None, port: parse_port(text)? },
        })
    }
}

pub(super) fn parse_port(text: &str) -> Result<u16, Invalid> {
    text.parse()
        .ok()
        .filter(|&port| port != 0)
        .ok_or_else(|| Invalid::new(format!("`{text}` is not a port")).help("write a number from 1 to 65535"))
}
