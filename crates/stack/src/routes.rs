//! The names that lead to a stack's own servers.

use sandtest_spec::config::{Config, HostPattern, LocalHost, Scheme};
use serde::{Deserialize, Serialize};

/// The names that lead to a stack's own servers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Routes {
    /// Those that resolve to the loopback.
    pub local: Vec<LocalHost>,
    /// Real hosts whose requests on the usual ports go to a resource, with that resource's port.
    pub stand_ins: Vec<(HostPattern, u16)>,
    /// What each service's port speaks.
    pub schemes: Vec<(u16, Scheme)>,
}

impl Routes {
    pub(crate) fn of(config: &Config) -> Self {
        let stand_ins =
            config.resources().flat_map(|it| it.stands_in_for.into_iter().map(move |host| (host, it.port)));
        let schemes = config.services.values().filter_map(|service| Some((service.port?, service.scheme)));
        Self { local: config.local_hosts(), stand_ins: stand_ins.collect(), schemes: schemes.collect() }
    }

    /// What the server on `port` speaks.
    pub fn scheme(&self, port: u16) -> Scheme {
        self.schemes.iter().find(|(own, _)| *own == port).map(|(_, scheme)| *scheme).unwrap_or_default()
    }

    /// The port of the resource that gets the requests for a real host.
    pub fn stand_in(&self, host: &str, port: u16) -> Option<u16> {
        let (_, own_port) = self.stand_ins.iter().find(|(pattern, _)| pattern.matches(host, port))?;
        [80, 443].contains(&port).then_some(*own_port)
    }
}
