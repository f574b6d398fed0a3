//! The network and secret arguments of a new sandbox.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use sandtest_spec::config::{self, Allow};
use sandtest_stack::{Plan, Published};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Opaque;
use crate::failure::{Failure, Result};

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Network {
    /// Leave it only its own loopback
    disabled: Option<bool>,
    ports: Option<Vec<Port>>,
    max_connections: Option<u64>,
    trust_host_cas: Option<bool>,
    ipv4_pool: Option<String>,
    ipv6_pool: Option<String>,
    dns: Option<Opaque>,
    tls: Option<Opaque>,
}

impl Network {
    pub fn take_into(&mut self, plan: &mut Plan) -> Result<()> {
        if self.tls.is_some() {
            return Err(Failure::unsupported("`network.tls`", "leave it out"));
        }
        if self.max_connections.is_some() {
            return Err(Failure::unsupported(
                "`network.maxConnections`",
                "leave it out, or disable the network",
            ));
        }
        if self.disabled.take() != Some(true) {
            plan.config.network.allow.push(Allow::Public);
        }
        plan.options.ports = publish(self.ports.take().unwrap_or_default())?;
        Ok(())
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Port {
    #[schemars(range(min = 1))]
    host_port: u16,
    #[schemars(range(min = 1))]
    guest_port: u16,
    bind_address: Option<String>,
    protocol: Option<Protocol>,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
}

pub(super) fn publish(ports: Vec<Port>) -> Result<Vec<Published>> {
    let convert = |Port { host_port, guest_port, bind_address, protocol }| {
        if protocol == Some(Protocol::Udp) {
            return Err(Failure::unsupported("publishing a `udp` port", "use `tcp`"));
        }
        let address = match bind_address {
            None => IpAddr::from(Ipv4Addr::LOCALHOST),
            Some(text) => text
                .parse()
                .map_err(|_| Failure::invalid(format!("`bindAddress` must be an address, not `{text}`")))?,
        };
        Ok(Published { host: SocketAddr::new(address, host_port), port: guest_port })
    };
    ports.into_iter().map(convert).collect()
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Secret {
    /// A variable of the server's. The sandbox gets a placeholder
    env_var: String,
    allowed_host: String,
    value: Option<String>,
    value_env: Option<String>,
}

impl Secret {
    pub fn add_to(self, plan: &mut Plan) -> Result<()> {
        if self.value.is_some() || self.value_env.is_some_and(|name| name != self.env_var) {
            let option = "`secrets` with a `value`, or with a `valueEnv` that is not their `envVar`";
            return Err(Failure::unsupported(option, "name a variable of the server's as `envVar`"));
        }
        let secret = plan.config.secrets.entry(self.env_var).or_insert(config::Secret { hosts: Vec::new() });
        secret.hosts.push(self.allowed_host.parse()?);
        Ok(())
    }
}
