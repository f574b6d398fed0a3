//! The names by which services and resources are reached.

use super::{Config, HostPattern};
use crate::Diagnostic;
use crate::node::{Node, Result};
use crate::schema::{Key, key, strings};

pub(super) const KEY: Key = key("hosts", "More names that lead to it, such as db or *.shop.test", strings);

/// A name that leads to the sandbox's own loopback.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LocalHost {
    /// It has no port.
    pub pattern: HostPattern,
    /// Where the service or resource of that name listens.
    pub port: Option<u16>,
}

pub(super) fn read(node: &Node) -> Result<Vec<HostPattern>> {
    node.each(|node| match node.parse(str::parse::<HostPattern>)? {
        pattern if pattern.port.is_none() && pattern.address().is_none() => Ok(pattern),
        _ => Err(node.expected("a name with no port, such as `db` or `*.shop.test`")),
    })
}

impl Config {
    /// The names of its services and resources, and their `hosts`.
    pub fn local_hosts(&self) -> Vec<LocalHost> {
        self.hosts_by_table().into_iter().map(|(_, host)| host).collect()
    }

    /// Fails if a name in `hosts` would lead to two things.
    pub(super) fn check_hosts(&self) -> Result<()> {
        let all = self.hosts_by_table();
        for (index, (table, host)) in all.iter().enumerate() {
            let is_rival =
                |(other, its): &&(String, LocalHost)| other != table && its.pattern == host.pattern;
            if let Some((other, _)) = all[..index].iter().find(is_rival) {
                let message = format!("the name `{}` already leads to `[{other}]`", host.pattern);
                return Err(Diagnostic::new(message, self.locate(&format!("{table}.hosts"))));
            }
        }
        Ok(())
    }

    fn hosts_by_table(&self) -> Vec<(String, LocalHost)> {
        let services = self.services.iter();
        let services =
            services.map(|(name, it)| (format!("services.{name}"), name.as_str(), &it.hosts[..], it.port));
        let resources = self.resources().map(|it| (it.name.to_owned(), it.name, it.hosts, Some(it.port)));
        let (mut own, mut more) = (Vec::<(String, LocalHost)>::new(), Vec::new());
        for (table, name, hosts, port) in services.chain(resources) {
            let host = |pattern| (table.clone(), LocalHost { pattern, port });
            // A service may have a resource's name, or one that no host can have, such as `1`.
            let is_free = |pattern: &HostPattern| own.iter().all(|(_, other)| other.pattern != *pattern);
            let pattern = name.parse().ok().filter(is_free);
            own.extend(pattern.map(host));
            more.extend(hosts.iter().cloned().map(host));
        }
        [own, more].concat()
    }
}
