//! Ports of the sandbox that the host can connect to.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{HostListener, Sandbox};
use sandtest_wire::{Abort, join};
use tokio::task::JoinSet;

use crate::{Error, Plan, Published, Result};

/// How long to wait after `accept` has failed, for example for lack of file descriptors.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Host ports that are bound but not served yet. Binding them early makes a conflict fail the start at once.
pub(crate) struct Ports(Vec<(HostListener, Published)>);

impl Ports {
    /// `publish` in `sandtest.toml` applies only to a long-lived stack, so that test runs never compete for a
    /// port.
    pub async fn bind(plan: &Plan, long_lived: bool) -> Result<Self> {
        let configured = plan.config.network.publish.iter();
        let wanted = configured
            .filter(|publish| long_lived || plan.publishes_from_command_line(publish.port))
            .map(|publish| {
                let host = SocketAddr::from((Ipv4Addr::LOCALHOST, publish.host_port.unwrap_or(0)));
                Published { host, port: publish.port }
            });
        let mut ports = Vec::new();
        for wanted in wanted.chain(plan.options.ports.iter().copied()).collect::<Vec<_>>() {
            let failed = |cause| Error::Publish { wanted, cause };
            let listener = HostListener::bind(wanted.host).await.map_err(failed)?;
            let host = listener.address();
            ports.push((listener, Published { host, ..wanted }));
        }
        Ok(Self(ports))
    }

    pub fn serve(self, sandbox: &Sandbox, tasks: &mut JoinSet<()>) -> Vec<Published> {
        let serve = |(listener, published): (_, Published)| {
            tasks.spawn(forward(listener, sandbox.clone(), published.port));
            published
        };
        self.0.into_iter().map(serve).collect()
    }
}

async fn forward(listener: HostListener, sandbox: Sandbox, port: u16) {
    loop {
        let Ok(outer) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let sandbox = sandbox.clone();
        tokio::spawn(async move {
            outer.set_nodelay(true).log_ignored();
            match sandbox.dial(port).await {
                Ok(inner) => join(outer, inner).await,
                Err(_) => outer.abort(),
            }
        });
    }
}
